"""The base of the optimizers that change one thing about another."""

from typing import Any

from t2r.compat import tf, tf1


class WrappingOptimizer(tf1.train.Optimizer):
    """Leaves the gradients and the state to `inner`. A subclass supplies `apply_gradients`."""

    def __init__(self, inner: Any, name: str) -> None:
        self._inner = inner
        super().__init__(use_locking=False, name=name)

    def compute_gradients(self, *args: Any, **kwargs: Any) -> Any:
        return self._inner.compute_gradients(*args, **kwargs)

    def get_slot(self, var: tf.Variable, name: str) -> tf.Variable | None:
        return self._inner.get_slot(var, name)

    def get_slot_names(self) -> list[str]:
        return self._inner.get_slot_names()

    def variables(self) -> list[tf.Variable]:
        return self._inner.variables()
