"""An optimizer for a device that adds up the gradients of its replicas."""

from typing import Any

from t2r.compat import tf, tf1


class AveragingOptimizer(tf1.train.Optimizer):
    """Makes that sum a mean, also for gradients that came from `tf.gradients`.

    TensorFlow's optimizers divide by the number of replicas in `compute_gradients` alone.
    """

    def __init__(self, optimizer: Any, replicas: int) -> None:
        self._optimizer, self._replicas = optimizer, replicas
        self._has_divided = False
        super().__init__(use_locking=False, name=optimizer.get_name())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._optimizer, name)

    def compute_gradients(self, *args: Any, **kwargs: Any) -> Any:
        self._has_divided = True
        return self._optimizer.compute_gradients(*args, **kwargs)

    def apply_gradients(self, grads_and_vars: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._has_divided:
            grads_and_vars = [
                (
                    None if gradient is None else tf.scalar_mul(1 / self._replicas, gradient),
                    variable,
                )
                for gradient, variable in grads_and_vars
            ]
        return self._optimizer.apply_gradients(grads_and_vars, *args, **kwargs)

    def get_slot(self, var: tf.Variable, name: str) -> tf.Variable | None:
        return self._optimizer.get_slot(var, name)

    def get_slot_names(self) -> list[str]:
        return self._optimizer.get_slot_names()

    def variables(self) -> list[tf.Variable]:
        return self._optimizer.variables()
