"""The base of the optimizers that change one thing about another."""

from t2r.compat import tf
from t2r.compat.types import Optimizer
from t2r.compat.variables import Gradients


class WrappingOptimizer(Optimizer):
    """Leaves the gradients and the state to `inner`. A subclass supplies `apply_gradients`."""

    def __init__(self, inner: Optimizer, name: str) -> None:
        self.inner = inner
        super().__init__(use_locking=False, name=name)

    def compute_gradients(self, *args: object, **kwargs: object) -> Gradients:
        return self.inner.compute_gradients(*args, **kwargs)

    def get_slot(self, var: tf.Variable, name: str) -> tf.Variable | None:
        return self.inner.get_slot(var, name)

    def get_slot_names(self) -> list[str]:
        return self.inner.get_slot_names()

    def variables(self) -> list[tf.Variable]:
        return self.inner.variables()
