"""Steps that a cluster's trainers take together."""

from collections.abc import Callable

from t2r.compat import tf, tf1
from t2r.compat.types import Optimizer, Runnable
from t2r.compat.variables import Gradients
from t2r.errors import ModelError


class SynchronousOptimizer(tf1.train.SyncReplicasOptimizer):
    """Each trainer's train op hands in gradients, and a thread of the chief applies their mean.

    That thread must read no batch, and it alone can do something exactly once for each step.
    """

    def __init__(self, optimizer: Optimizer, trainers: int) -> None:
        self._applier = _KeepingUpdate(optimizer)
        super().__init__(self._applier, trainers, trainers)

    def apply_gradients(
        self,
        grads_and_vars: Gradients,
        global_step: tf.Variable | None = None,
        name: str | None = None,
    ) -> Runnable:
        # Only the gradients take on the caller's dependencies on the loss and the update ops.
        pairs = [(tf.identity(g), variable) for g, variable in grads_and_vars if g is not None]
        with tf.control_dependencies(None):
            return super().apply_gradients(pairs, global_step, name)

    def extend_update(self, extend: Callable[[tf.Operation], tf.Operation]) -> None:
        """Has that thread run `extend(update)` in place of the update, while the trainers wait."""
        if self._applier.update is None:
            raise ModelError(
                "use_sync_replicas_optimizer is set, and create_train_op does not use the "
                "optimizer that it is given. Call its minimize or apply_gradients."
            )
        self._applier.update = extend(self._applier.update)

    def get_chief_queue_runner(self) -> tf1.train.QueueRunner:
        tokens = super().get_chief_queue_runner().queue
        with tf.control_dependencies([self._applier.update]):
            release = self.get_init_tokens_op()
        # The queue lives on a parameter server, so it stays open for a chief that restarts.
        return tf1.train.QueueRunner(tokens, [release], cancel_op=tf.no_op())


class _KeepingUpdate:
    """An optimizer that keeps the op which `SyncReplicasOptimizer` gets from it and hides."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self.update: tf.Operation | None = None

    def __getattr__(self, name: str) -> object:
        return getattr(self._optimizer, name)

    def apply_gradients(self, *args: object, **kwargs: object) -> Runnable:
        self.update = self._optimizer.apply_gradients(*args, **kwargs)
        return self.update
