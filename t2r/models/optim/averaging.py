"""An optimizer for a device that adds up the gradients of its replicas."""

from typing import Any

from t2r.compat import tf
from t2r.models.optim.wrapping import WrappingOptimizer


class AveragingOptimizer(WrappingOptimizer):
    """Makes that sum a mean, also for gradients that came from `tf.gradients`.

    TensorFlow's optimizers divide by the number of replicas in `compute_gradients` alone.
    """

    def __init__(self, optimizer: Any, replicas: int) -> None:
        super().__init__(optimizer, optimizer.get_name())
        self._replicas, self._has_divided = replicas, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def compute_gradients(self, *args: Any, **kwargs: Any) -> Any:
        self._has_divided = True
        return super().compute_gradients(*args, **kwargs)

    def apply_gradients(self, grads_and_vars: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._has_divided:
            grads_and_vars = [
                (
                    None if gradient is None else tf.scalar_mul(1 / self._replicas, gradient),
                    variable,
                )
                for gradient, variable in grads_and_vars
            ]
        return self._inner.apply_gradients(grads_and_vars, *args, **kwargs)
