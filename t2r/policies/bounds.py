"""The values that an action may take."""

import numpy as np
from numpy.typing import ArrayLike

from t2r.errors import ConfigError


class Bounds:
    """The limits of an action, which also give its shape. Both ends are allowed values.

    Args:
        low: The lowest value of each element. It is broadcast against `high`.
        high: The highest value of each element.
        discrete: Whether the action takes whole numbers only.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike, discrete: bool = False) -> None:
        self.discrete = discrete
        ends = (np.asarray(end, np.int64 if discrete else np.float32) for end in (low, high))
        try:
            self.low, self.high = np.broadcast_arrays(*ends)
        except ValueError:
            raise ConfigError(f"The bounds {low!r} and {high!r} differ in shape.") from None
        if not (self.low <= self.high).all():
            raise ConfigError(f"The low bound {low!r} must not lie above the high, {high!r}.")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    def clip(self, actions: np.ndarray) -> np.ndarray:
        """Returns the allowed values nearest to `actions`."""
        nearest = np.rint(actions) if self.discrete else actions
        return np.minimum(np.maximum(nearest, self.low), self.high).astype(self.low.dtype)

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Returns `count` actions, drawn uniformly within the bounds."""
        size = (count, *self.shape)
        if self.discrete:
            return rng.integers(self.low, self.high, size, endpoint=True)
        return self.clip(rng.uniform(self.low, self.high, size))

    def require_finite(self, purpose: str) -> None:
        """Raises a `ConfigError` if a bound is infinite. `purpose` names what needs them finite."""
        if not np.isfinite([self.low, self.high]).all():
            raise ConfigError(
                f"{purpose} needs finite action bounds; got {self.low} to {self.high}. Limit the "
                "action space."
            )
