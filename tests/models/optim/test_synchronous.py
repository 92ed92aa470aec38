"""One session stands for the trainers and the chief's thread. test_cluster.py has real ones."""

import pytest

from t2r.compat import tf, tf1
from t2r.errors import ModelError
from t2r.models.optim.synchronous import SynchronousOptimizer
from t2r.models.optim.train_op import create_train_op


@pytest.mark.parametrize("sparse", [False, True])
def test_the_chiefs_thread_applies_the_mean_once_and_needs_no_batch(sparse):
    with tf.Graph().as_default(), tf1.Session() as session:
        batch, weight = tf1.placeholder(tf.float32, []), tf.Variable([0.0])
        updates, seen = tf.Variable(0, trainable=False), tf.Variable([0.0], trainable=False)
        loss = batch * tf.reduce_sum(tf.gather(weight, [0]) if sparse else weight)
        optimizer = SynchronousOptimizer(tf1.train.GradientDescentOptimizer(1.0), 2)
        train_op = create_train_op(loss, optimizer, [updates.assign_add(1)])

        def add_the_weight(update):
            with tf.control_dependencies([update]):
                return seen.assign_add(weight.read_value())

        optimizer.extend_update(add_the_weight)
        session.run(tf1.global_variables_initializer())
        session.run(optimizer.chief_init_op)
        assert not len(session.run(optimizer.ready_for_local_init_op))
        session.run(optimizer.get_init_tokens_op())
        for value in (1.0, 5.0):
            session.run(train_op, {batch: value})
        runner = optimizer.get_chief_queue_runner()
        session.run(runner.enqueue_ops)
        assert session.run([weight[0], seen[0], updates]) == [-3, -3, 2]
        assert session.run(runner.queue.dequeue_many(2)).tolist() == [1, 1]
        # Stopping waits for no gradient, and leaves the queue open.
        session.run(runner.cancel_op, options=tf1.RunOptions(timeout_in_ms=10_000))
        assert not session.run(runner.queue.is_closed())


def test_a_train_op_that_ignores_the_optimizer_is_explained():
    optimizer = SynchronousOptimizer(tf1.train.GradientDescentOptimizer(1.0), 2)
    with pytest.raises(ModelError, match="does not use the optimizer that it is given"):
        optimizer.extend_update(tf.group)
