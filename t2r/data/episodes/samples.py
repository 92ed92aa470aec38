"""How a model's specs are cut out of episodes.

A spec with the stored shape takes one step. With one more leading dimension it takes a window:
for a feature, the steps up to the current one; for a label, the steps from the current one on.
A window that would leave its episode repeats the step at the edge, and `KEY_mask` marks the rest.
"""

import dataclasses
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from t2r.compat import tf
from t2r.data.episodes.columns import Column
from t2r.data.episodes.schema import STEPS, Feature, Schema
from t2r.errors import DataError, did_you_mean
from t2r.manifest.spec import sizes_of
from t2r.specs import ExtendedTensorSpec, TensorSpecStruct

MASK_SUFFIX = "_mask"


class HasSchema(Protocol):
    """All that sampling needs of a store: what its episodes hold, and its path for messages."""

    @property
    def path(self) -> str: ...

    @property
    def schema(self) -> Schema: ...


@dataclasses.dataclass(frozen=True)
class Cut:
    """What one spec reads: `column` at `offsets` from the current step. A mask has no column."""

    spec: ExtendedTensorSpec
    column: Column | None
    offsets: np.ndarray


class Sampler:
    """Cuts samples out of a store's episodes. `specs` has 'features' and 'labels'."""

    def __init__(self, store: HasSchema, specs: TensorSpecStruct) -> None:
        self._cuts: dict[str, Cut] = {}
        problems = []
        for key, spec in specs.items():
            try:
                self._cuts[key] = _cut(store, key, spec)
            except DataError as error:
                problems.append(f"  {key.partition('/')[2]}: {error.message}")
        if problems:
            heading = f"{store.path} does not match the model's specs."
            cure = f"To see what it holds, run: t2r data show {store.path}"
            raise DataError("\n".join([heading, *problems, cure]))
        self.columns = list(dict.fromkeys(cut.column for cut in self._cuts.values() if cut.column))

    @property
    def sample_bytes(self) -> int:
        return sum(
            cut.offsets.size * cut.column.decoded_bytes for cut in self._cuts.values() if cut.column
        )

    def gather(
        self, columns: tuple[tf.Tensor, ...], episodes: Mapping[str, tf.Tensor], numbers: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """The samples with some numbers, counted through episodes that lie end to end.

        Args:
            columns: The steps of those episodes for each of `self.columns`, decoded or not.
            episodes: For each episode, how many `steps` it has and how many `actions`.
            numbers: Each stands for one step with an action.
        """
        ends = tf.cumsum(episodes["actions"])
        episode = tf.searchsorted(ends, numbers, side="right")
        length = tf.gather(episodes["actions"], episode)
        first_row = tf.gather(tf.cumsum(episodes["steps"], exclusive=True), episode)
        step = numbers - tf.gather(ends, episode) + length
        samples = {}
        for key, cut in self._cuts.items():
            wanted = step[:, None] + cut.offsets.ravel()
            nearest = tf.clip_by_value(wanted, 0, length[:, None] - 1)
            shape = [-1, *cut.offsets.shape]
            if cut.column is None:
                samples[key] = tf.reshape(tf.equal(wanted, nearest), shape)
            else:
                rows = tf.reshape(first_row[:, None] + nearest, shape)
                samples[key] = tf.gather(columns[self.columns.index(cut.column)], rows)
        return samples

    def finish(self, samples: Mapping[str, tf.Tensor], decode: bool) -> dict[str, tf.Tensor]:
        """From what `gather` returns to the specs' dtypes and shapes."""
        finished = {}
        for key, cut in self._cuts.items():
            value = cut.column.decode(samples[key]) if decode and cut.column else samples[key]
            finished[key] = (
                value if value.dtype == cut.spec.dtype else tf.cast(value, cut.spec.dtype)
            )
        return finished


def stored_key(store: HasSchema, key: str, spec: ExtendedTensorSpec) -> str | None:
    """The step key that a spec reads, or is the mask of; None if the store lacks it."""
    name = _name(key, spec)
    candidates = name, name.removeprefix(STEPS), name.removesuffix(MASK_SUFFIX)
    return next((found for found in candidates if found in store.schema.steps), None)


def _name(key: str, spec: ExtendedTensorSpec) -> str:
    return spec.name or key.partition("/")[2]


def _cut(store: HasSchema, key: str, spec: ExtendedTensorSpec) -> Cut:
    name, source = _name(key, spec), stored_key(store, key, spec)
    if name in store.schema.unreadable:
        raise DataError(f"'{name}' is of a kind that t2r cannot decode. Leave it out.")
    if source is None:
        keys = list(store.schema.steps)
        raise DataError(f"no step key '{name}' among {keys}.{did_you_mean(name, keys)}")
    if spec.is_sequence or not spec.shape.is_fully_defined():
        raise DataError("its shape must be fixed. For a window, give its length as a dimension.")
    shape = sizes_of(spec.shape)
    if name == source + MASK_SUFFIX:
        if len(shape) != 1 or spec.dtype == tf.string:
            raise DataError(f"a mask has one flag for each step of its window; got {spec!r}.")
        return Cut(spec, None, _offsets(key, shape))
    feature = store.schema.steps[source]
    window = shape[: max(len(shape) - len(feature.shape), 0)]
    own = shape[len(window) :]
    if len(window) > 1 or not tf.TensorShape(feature.shape).is_compatible_with(own):
        raise DataError(
            f"'{source}' is {feature}, and the spec's shape {shape} is neither that nor a "
            "window of it."
        )
    if not _can_cast(feature, spec.dtype):
        raise DataError(f"'{source}' is {feature.dtype}, which {spec.dtype.name} cannot stand for.")
    if None in feature.shape and spec.varlen_default_value is None:
        raise DataError(f"'{source}' varies in length. Set varlen_default_value, to pad it with.")
    return Cut(spec, Column(feature, own, spec.varlen_default_value), _offsets(key, window))


def _offsets(key: str, window: tuple[int, ...]) -> np.ndarray:
    if not window:
        return np.zeros((), np.int64)
    offsets = np.arange(window[0], dtype=np.int64)
    return offsets if key.startswith("labels/") else offsets - offsets[-1]


def _can_cast(feature: Feature, dtype: tf.DType) -> bool:
    """Pixels stay as they are: a cast would hide whether they run to 1 or to 255."""
    stored = tf.as_dtype(feature.dtype)
    if feature.is_image or tf.string in (stored, dtype):
        return stored == dtype
    return dtype.is_floating or np.can_cast(stored.as_numpy_dtype, dtype.as_numpy_dtype)
