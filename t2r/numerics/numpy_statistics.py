"""Running statistics outside a graph."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from t2r import files
from t2r.compat import tf
from t2r.errors import CheckpointError, SpecError, did_you_mean
from t2r.manifest.spec import sizes_of
from t2r.numerics.moments import (
    Moments,
    center_and_scale,
    check_normalization,
    check_shape,
    combine,
)


class NumpyRunningStatistics:
    """The count, mean, variance and range of a stream of values, kept in NumPy.

    It has the methods of `RunningStatistics`, but they act at once instead of returning ops.

    Args:
        shape: The shape of one value. Each element has its own statistics.
    """

    def __init__(self, shape: Sequence[int] = ()) -> None:
        self.shape = sizes_of(shape)
        zeros = np.zeros(self.shape)
        self._moments = Moments(zeros, zeros, zeros, zeros, count=np.float64(0))

    count = property(lambda self: self._moments.count)
    mean = property(lambda self: self._moments.mean)
    variance = property(lambda self: self._moments.variance)
    minimum = property(lambda self: self._moments.minimum)
    maximum = property(lambda self: self._moments.maximum)

    @classmethod
    def from_checkpoint(cls, checkpoint: files.PathLike, name: str) -> Self:
        """Reads the `RunningStatistics` called `name` from a checkpoint, or a run's newest one."""
        path = files.normalize(checkpoint)
        try:
            reader = tf.train.load_checkpoint(path)
        except (ValueError, tf.errors.OpError) as error:
            raise CheckpointError(
                f"No checkpoint can be read at {path}. Check the path."
            ) from error
        saved = reader.get_variable_to_shape_map()
        scopes = sorted({variable.rpartition("/")[0] for variable in saved})
        names = [s for s in scopes if all(f"{s}/{field}" in saved for field in Moments._fields)]
        if name not in names:
            raise CheckpointError(
                f"{path} has no statistics '{name}'; it has {names}.{did_you_mean(name, names)}"
            )
        return cls._of(Moments(*(reader.get_tensor(f"{name}/{f}") for f in Moments._fields)))

    @classmethod
    def _of(cls, moments: Moments) -> Self:
        statistics = cls(np.shape(moments.mean))
        statistics._moments = moments
        return statistics

    def push(self, values: ArrayLike) -> None:
        """Adds values to the statistics. Their shape is `shape`, after any leading dimensions."""
        values = np.asarray(values, np.float64)
        check_shape(values, self.shape)
        rows = values.reshape(-1, *self.shape)
        if len(rows):
            batch = Moments(rows.mean(0), rows.var(0), rows.min(0), rows.max(0), len(rows))
            self._moments = combine(np, self._moments, batch)

    def merge(self, other: "NumpyRunningStatistics") -> None:
        """Adds all the values that `other` has seen."""
        self._moments = combine(np, self._moments, moments_of(other, self.shape))

    def normalize(
        self,
        values: ArrayLike,
        method: str = "standard",
        clip: float | None = None,
        min_scale: float = 0.0,
    ) -> np.ndarray:
        """Centres and scales `values`. The arguments are as in `RunningStatistics.normalize`."""
        check_normalization(method, clip)
        values, center, scale = self._prepare(values, method, min_scale)
        normalized = ((values - center) / scale).astype(values.dtype)
        return normalized if clip is None else np.clip(normalized, -clip, clip)

    def denormalize(
        self, values: ArrayLike, method: str = "standard", min_scale: float = 0.0
    ) -> np.ndarray:
        """Undoes `normalize`. Values that were clipped are not recovered."""
        check_normalization(method)
        values, center, scale = self._prepare(values, method, min_scale)
        return (values * scale + center).astype(values.dtype)

    def _prepare(
        self, values: ArrayLike, method: str, min_scale: float
    ) -> tuple[np.ndarray, np.ndarray | float, np.ndarray | float]:
        values = np.asarray(values)
        check_shape(values, self.shape)
        values = values if values.dtype == np.float64 else values.astype(np.float32)
        if method == "none":
            return values, 0.0, 1.0
        return values, *center_and_scale(np, self._moments, method, min_scale)


def moments_of(statistics: NumpyRunningStatistics, shape: tuple[int, ...]) -> Moments:
    if statistics.shape != shape:
        raise SpecError(f"Statistics of shape {statistics.shape} do not fit the shape {shape}.")
    return statistics._moments
