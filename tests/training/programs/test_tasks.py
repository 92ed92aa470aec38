import gin
import numpy as np
import pytest

from t2r.checkpoints import KeepBest
from t2r.compat import tf, tf1
from t2r.data import DefaultConstantInputGenerator, DefaultRandomInputGenerator
from t2r.errors import ConfigError, NonFiniteError
from t2r.experiment import load_config
from t2r.manifest.metrics import read_metrics
from t2r.models import ConstantScheduler, MultiTaskModel, Task, create_gradient_descent_optimizer
from t2r.training import train_eval_model
from tests import support
from tests.support import Linear, values

SHARE_W = {"^[^/]+/linear/w": "trunk/w"}


def sgd(rate):
    return lambda: tf1.train.GradientDescentOptimizer(rate)


def constant(value):
    return DefaultConstantInputGenerator(constant_value=value, batch_size=2)


def random_task(model=None, **kwargs):
    return Task(model or Linear(), DefaultRandomInputGenerator(batch_size=4), **kwargs)


def train(folder, steps, tasks, loop=False, every=None, export=False, run=None, **kwargs):
    model = MultiTaskModel(tasks, kwargs.pop("rename", SHARE_W), **kwargs)
    run = (run or {}) | ({} if export else {"create_exporters_fn": support.no_exports})
    return support.train(folder, steps, model, every, loop=loop, input_generator_train=None, **run)


def by_hand(turns, decay=None):
    """Linear's descent on constant data, where `turns` lists (task, x and y, learning rate)."""
    w, b = np.ones(3), {"a": 0.0, "b": 0.0}
    average = w
    for step, (task, value, rate) in enumerate(turns, 1):
        error = w.sum() * value + b[task] - value
        w, b[task] = w - rate * 2 * error * value, b[task] - rate * 2 * error
        if decay:
            kept = min(decay, (1 + step) / (10 + step))
            average = kept * average + (1 - kept) * w
    return w, b, average


@pytest.mark.parametrize("loop", [False, True])
def test_each_step_is_one_tasks_with_its_own_data_and_optimizer(tmp_path, loop):
    tasks = {
        "b": Task(Linear(create_optimizer_fn=sgd(0.01)), constant(1.0), steps_per_turn=2),
        "a": Task(Linear(create_optimizer_fn=sgd(0.002)), constant(2.0), steps_per_turn=3),
    }
    found = values(train(tmp_path, 8, tasks, loop, use_avg_model_params=True).checkpoint)
    a, b = ("a", 2, 0.002), ("b", 1, 0.01)
    w, biases, average = by_hand([b, b, a, a, a, b, b, a], decay=0.999)
    np.testing.assert_allclose(found["trunk/w"][:, 0], w, rtol=1e-5)
    np.testing.assert_allclose(found["trunk/w/ExponentialMovingAverage"][:, 0], average, rtol=1e-5)
    for task, bias in biases.items():
        np.testing.assert_allclose(found[f"{task}/linear/b"], [bias], rtol=1e-5)
    assert [found[name] for name in ("global_step", "a/task_step", "b/task_step")] == [8, 4, 4]


@pytest.mark.parametrize("loop", [False, True])
def test_a_run_that_stops_within_a_turn_resumes_bit_for_bit(tmp_path, loop):
    def run(folder, steps):
        tasks = {"a": random_task(steps_per_turn=3), "b-2": random_task(steps_per_turn=2)}
        scheduler = ConstantScheduler({"a": 1, "b-2": 2})
        return train(tmp_path / folder, steps, tasks, loop, scheduler=scheduler).checkpoint

    whole = run("whole", 25)
    run("parts", 1)
    support.assert_same_bits(whole, run("parts", 25))
    found = values(whole)
    assert min(found["a/task_step"], found["b-2/task_step"]) > 0
    assert {name for name in found if name.startswith("trunk/")} == {
        f"trunk/w{slot}" for slot in ("", "/Adam_a", "/Adam_1_a", "/Adam_b-2", "/Adam_1_b-2")
    }


def test_a_task_reads_no_batch_while_it_rests(tmp_path):
    class TwoBatches(DefaultRandomInputGenerator):
        def create_dataset(self, mode, params=None):
            return super().create_dataset(mode, params).take(2)

    tasks = {"a": random_task(steps_per_turn=9), "b": Task(Linear(), TwoBatches())}
    assert train(tmp_path, 25, tasks).step == 25


def test_a_task_sees_its_own_regularizers_and_updates_alone(tmp_path):
    def network(self, features, *rest):
        penalty = tf.keras.regularizers.L2(1.0)
        layer = tf.keras.layers.Dense(1, kernel_initializer="ones", kernel_regularizer=penalty)
        count = tf1.get_variable("count", initializer=0.0, trainable=False)
        tf1.add_to_collection(tf1.GraphKeys.UPDATE_OPS, count.assign_add(1.0))
        return {"y": layer(features.x)}

    def task():
        loss = lambda *_: tf1.losses.get_regularization_loss()  # noqa: E731
        arguments = {"create_optimizer_fn": sgd(0.0)}
        model = support.linear_with(arguments, inference_network_fn=network, model_train_fn=loss)
        return random_task(model, input_generator_eval=constant(1.0))

    outcome = train(tmp_path, 3, {"a": task(), "b": task()}, rename={"^./dense/k": "k"})
    found = values(outcome.checkpoint)
    assert (found["a/count"], found["b/count"]) == (2, 1)
    assert {"kernel", "a/dense/bias", "b/dense/bias"} <= found.keys()
    row = read_metrics(str(tmp_path))[-1]
    assert row["a/loss"] == row["b/loss"] == outcome.metrics["b/loss"] == 3


def test_a_task_uses_shared_v1_layers_scopes_and_collections_as_it_would_alone(tmp_path):
    def task(trains):
        def network(self, features, *rest):
            options = {"kernel_initializer": "ones", "kernel_regularizer": tf.nn.l2_loss}
            hidden = tf1.layers.dense(features.x, 1, name="trunk", trainable=trains, **options)
            return {"y": hidden + tf1.get_variable("head", initializer=0.0)}

        def loss(self, *_):
            found.append([each.op.name for each in tf1.global_variables("trunk/k|head")])
            tf1.add_to_collection("mine", tf1.losses.get_regularization_loss() + 1.0)
            return tf.add_n(tf1.get_collection("mine")) + 0 * tf1.trainable_variables("head")[0]

        arguments = {"create_optimizer_fn": sgd(0.5)}
        return random_task(
            support.linear_with(arguments, inference_network_fn=network, model_train_fn=loss)
        )

    found = []
    tasks = {"a": task(False), "b": task(True), "c": task(False)}
    outcome = train(tmp_path, 3, tasks, rename={"^./trunk/": "shared/"})
    assert found == [["shared/kernel", f"{name}/head"] for name in "abc"]
    # Only b's step decays the three weights, by half.
    row = read_metrics(str(tmp_path))[-1]
    assert [row[f"{name}/loss"] for name in "abc"] == [2.5, 2.5, 1.375]
    assert (values(outcome.checkpoint)["shared/kernel"] == 0.5).all()


def test_keep_best_goes_by_what_a_separate_evaluator_wrote_for_the_tasks(tmp_path):
    def run(steps, tasks):
        return train(tmp_path, steps, tasks, every=1, run={"keep_checkpoints": KeepBest()})

    support.configure(keep_checkpoint_max=1)
    run(2, {"a": random_task(), "b": random_task()})
    for step in (1, 2):
        pinned = scored_tasks(a=tmp_path / f"model.ckpt-{step}")
        train(tmp_path, 9, pinned, run={"eval_steps": 1})
    run(3, {"a": random_task(), "b": random_task()})
    assert len({1, 2} & set(support.saved_steps(tmp_path))) == 1


def test_every_tasks_summaries_are_written_whoever_has_the_turn(tmp_path):
    def summarize(self, features, *_):
        tf1.summary.scalar("x", features.x[0, 0])

    support.configure(save_summary_steps=4)
    model = support.linear_with(add_summaries=summarize)
    train(tmp_path, 6, {"a": Task(model, constant(1.0)), "b": Task(model, constant(2.0))})
    rows = [(row["step"], row.get("a/x"), row.get("b/x")) for row in read_metrics(str(tmp_path))]
    assert rows == [(4, None, 2), (5, 1, None), (6, None, 2)]


def scored_tasks(**pins):
    frozen = Linear(create_optimizer_fn=sgd(0.0))
    sets = {"near": constant(1.0), "far": constant(3.0)}
    return {
        "a": random_task(frozen, input_generator_eval=constant(2.0), eval_checkpoint=pins.get("a")),
        "b": random_task(frozen, input_generator_eval=sets, eval_checkpoint=pins.get("b")),
    }


def test_each_task_is_evaluated_on_its_sets_and_the_best_is_by_their_mean(tmp_path):
    outcome = train(tmp_path, 2, scored_tasks(), export=True, run={"eval_steps": 1})
    # On constant data c, the loss is (3c - c)^2.
    assert outcome.metrics == {"loss": 10, "a/loss": 16, "b_near/loss": 4, "b_far/loss": 36}
    assert read_metrics(str(tmp_path / "eval_b_far"))[-1]["loss"] == 36
    assert outcome.exports.keys() == {"latest", "best"}


def test_a_pinned_job_evaluates_that_checkpoint_and_does_nothing_else(tmp_path):
    train(tmp_path, 4, {"a": random_task(), "b": random_task()}, every=2)
    first, second = (tmp_path / f"model.ckpt-{step}" for step in (2, 4))
    tasks = scored_tasks(a=first, b=f"{first}.index")
    outcome = train(tmp_path, 9, tasks, export=True, run={"eval_steps": 1})
    found = values(first)
    expected = (2 * found["trunk/w"].sum() + found["a/linear/b"][0] - 2) ** 2
    assert outcome.metrics["a/loss"] == pytest.approx(expected, rel=1e-5)
    assert (outcome.step, outcome.exports, support.saved_steps(tmp_path)) == (2, {}, [0, 2, 4])
    with pytest.raises(ConfigError, match=r"several are named:\n  a: .*-2\n  b: .*-4"):
        train(tmp_path, 9, scored_tasks(a=first, b=second))


def test_a_warm_start_loads_the_trunk_and_leaves_training_state_fresh(tmp_path):
    source = support.train(tmp_path / "source", 3, create_exporters_fn=support.no_exports)
    gin.parse_config(f"""
        default_init_from_checkpoint_fn.checkpoint = {source.checkpoint!r}
        default_init_from_checkpoint_fn.rename = {{'linear/w': 'trunk/w'}}
        default_init_from_checkpoint_fn.filter_restorables_fn = 'trunk/'
    """)
    train(tmp_path / "run", 1, {"a": random_task(), "b": random_task()})
    start = values(tmp_path / "run/model.ckpt-0")
    np.testing.assert_array_equal(start["trunk/w"], values(source.checkpoint)["linear/w"])
    assert not start["trunk/w/Adam_a"].any()
    assert "task_step" not in (tmp_path / "run/warm_start.txt").read_text()


def test_a_tasks_gin_scope_holds_while_its_graph_is_built(tmp_path):
    load_config(
        gin_bindings=f"""
import tests.support
train_eval_model.t2r_model = @MultiTaskModel()
train_eval_model.max_train_steps = 2
MultiTaskModel.tasks = {{'a': @a/Task(), 'b': @b/Task()}}
Task.model = @tests.Linear()
Task.input_generator_train = @DefaultConstantInputGenerator()
DefaultConstantInputGenerator.constant_value = 1.0
tests.Linear.create_optimizer_fn = @{create_gradient_descent_optimizer.__name__}
create_gradient_descent_optimizer.learning_rate = 0.1
b/create_train_op.frozen_variables = 'linear/w'
"""
    )
    found = values(train_eval_model(model_dir=tmp_path).checkpoint)
    np.testing.assert_allclose([found["a/linear/w"][0], found["b/linear/w"][0]], [[0.6], [1]])


@pytest.mark.parametrize(
    ("rename", "width", "words"),
    [
        ({"trunc": "x"}, 3, "'trunc' matches no variable of any task.* a/linear/w"),
        (SHARE_W, 5, r"'trunk/w', of two that differ:\n  a/linear/w: float32 \(3, 1\)\n.*\(5, 1\)"),
        ({"^a": ""}, 3, "turns 'a/linear/w' into '/linear/w', which is no valid name"),
        ("trunk", 3, "expected rules"),
    ],
)
def test_a_wrong_rule_is_explained(tmp_path, rename, width, words):
    with pytest.raises(ConfigError, match=words):
        train(
            tmp_path, 1, {"a": random_task(), "b": random_task(Linear(width=width))}, rename=rename
        )
    assert not support.saved_steps(tmp_path)


@pytest.mark.parametrize(
    ("tasks", "options", "words"),
    [
        (lambda: {"a/b": random_task()}, {}, "cannot be called 'a/b'"),
        (lambda: {"a": Linear()}, {}, "expected an instance of Task"),
        (lambda: {"a": random_task(steps_per_turn=0)}, {}, "steps_per_turn is 0"),
        (lambda: {"a": random_task(), "b": Task(Linear())}, {}, "train of the task 'b' is None"),
        (lambda: {"a": random_task(Linear(use_avg_model_params=True))}, {}, "Move that to the"),
        (lambda: {"a": random_task(Linear(device_type="tpu"))}, {}, "cannot train on a TPU"),
        (lambda: {"a": random_task()}, {"create_optimizer_fn": sgd(1)}, "each task has its own"),
        (lambda: {"a": random_task()}, {"run": {"evaluate": True}}, "Task.input_generator_eval"),
    ],
)
def test_what_would_not_apply_is_refused(tmp_path, tasks, options, words):
    with pytest.raises(ConfigError, match=words):
        train(tmp_path, 1, tasks(), **options)


def test_a_warm_start_in_one_tasks_scope_is_refused():
    gin.parse_config("a/default_init_from_checkpoint_fn.checkpoint = 'source'")
    with gin.config_scope("a"):
        task = random_task()
    with pytest.raises(ConfigError, match="its own default_init_from_checkpoint_fn"):
        MultiTaskModel({"a": task})


def test_a_cluster_and_a_strategy_are_refused(tmp_path, monkeypatch):
    support.configure(train_distribute=tf.distribute.MirroredStrategy(["/cpu:0"]))
    with pytest.raises(ConfigError, match="trains in one process"):
        train(tmp_path, 1, {"a": random_task()})
    gin.clear_config()
    cluster = '{"chief": ["localhost:1"], "ps": ["localhost:2"]}'
    monkeypatch.setenv(
        "TF_CONFIG", f'{{"cluster": {cluster}, "task": {{"type": "ps", "index": 0}}}}'
    )
    monkeypatch.setattr("t2r.training.distributed.cluster.start_server", pytest.fail)
    with pytest.raises(ConfigError, match="trains in one process"):
        train(tmp_path, 1, {"a": random_task()})


def test_a_loss_that_is_not_finite_names_its_task(tmp_path):
    with pytest.raises(NonFiniteError, match="The loss of the task 'b' is nan at step 1"):
        train(tmp_path, 4, {"a": random_task(), "b": Task(Linear(), constant(float("nan")))})
