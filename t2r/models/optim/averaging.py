"""An optimizer for a device that adds up the gradients of its replicas."""

from t2r.compat import tf
from t2r.compat.types import Optimizer, Runnable
from t2r.compat.variables import Gradients
from t2r.models.optim.wrapping import WrappingOptimizer


class AveragingOptimizer(WrappingOptimizer):
    """Turns the sum over replicas into a mean, also for gradients that came from `tf.gradients`.

    TensorFlow's optimizers divide by the number of replicas in `compute_gradients` alone.
    """

    def __init__(self, optimizer: Optimizer, replicas: int) -> None:
        super().__init__(optimizer, optimizer.get_name())
        self._replicas, self._has_divided = replicas, False

    def __getattr__(self, name: str) -> object:
        return getattr(self.inner, name)

    def compute_gradients(self, *args: object, **kwargs: object) -> Gradients:
        self._has_divided = True
        return super().compute_gradients(*args, **kwargs)

    def apply_gradients(
        self, grads_and_vars: Gradients, *args: object, **kwargs: object
    ) -> Runnable:
        if not self._has_divided:
            share = 1 / self._replicas
            grads_and_vars = [
                (None if gradient is None else tf.scalar_mul(share, gradient), variable)
                for gradient, variable in grads_and_vars
            ]
        return self.inner.apply_gradients(grads_and_vars, *args, **kwargs)
