"""From an episode's arrays to its `tf.Example`."""

import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from t2r.compat import tf
from t2r.data.episodes.schema import METADATA, STEPS, Feature, Schema
from t2r.data.images import EncodedFrames, encode_frames, fits_png
from t2r.data.records.examples import VALUE_LISTS
from t2r.errors import DataError

MAX_EPISODE_BYTES = 2**31 - 2**20  # A protocol buffer holds 2 GiB.
MAX_KEYS = 1024
MAX_NESTING = 16

_COMPRESSED_FROM = 4096  # Values in one step; a depth map, say.
_VALUES_AT_ONCE = 1 << 16  # As Python objects they take eight times the memory.

ColumnValues = np.ndarray | EncodedFrames


class EpisodeColumns:
    """One episode, checked, in the dtypes that a store holds. Time is each column's first axis.

    Attributes:
        steps: Columns by key, with RLDS's three flags.
        metadata: Columns of one row.
        rounded: The keys whose float64 values changed on the way to float32.
    """

    def __init__(self, steps: Mapping[str, object], metadata: Mapping[str, object]) -> None:
        self.rounded: list[str] = []
        _check_keys(steps)
        _check_keys(metadata)
        self.steps = {key: self._column(key, value) for key, value in steps.items()}
        self.metadata = {key: self._column(key, [value]) for key, value in metadata.items()}
        position = np.arange(common_length({key: len(rows) for key, rows in self.steps.items()}))
        flags = {
            "is_first": position == 0,
            "is_last": position == position[-1],
            "is_terminal": np.zeros(len(position), bool),
        }
        for key, expected in flags.items():
            given = np.asarray(self.steps.get(key, expected)).astype(bool)
            if given.ndim != 1 or (key != "is_terminal" and (given != expected).any()):
                raise DataError(
                    f"'{key}' must have one flag for each step, and is_first and is_last must "
                    "mark the episode's two ends. Give one episode at a time, or leave it out."
                )
            self.steps[key] = given

    def _column(self, key: str, value: object) -> ColumnValues:
        if isinstance(value, EncodedFrames):
            return value
        try:
            array = np.asarray(value)
        except ValueError:
            raise DataError(f"'{key}' changes shape from step to step. Pad it to one.") from None
        if array.ndim == 0 or 0 in array.shape[1:]:
            raise DataError(f"'{key}' has shape {array.shape}; expected values for each step.")
        if array.dtype.kind in "OSU":
            return _text(key, np.asarray(value, object))
        if array.dtype.kind not in "biuf":
            raise DataError(f"'{key}' is {array.dtype}. Convert it to numbers, flags or text.")
        if array.dtype.kind != "f":
            return array.astype(array.dtype.name, copy=False)  # In this machine's byte order.
        with np.errstate(over="ignore"):
            narrow = array.astype(np.float32, copy=False)
        if array.itemsize > 4 and not np.array_equal(narrow, array, equal_nan=True):
            if (np.isinf(narrow) & np.isfinite(array)).any():
                raise DataError(f"'{key}' has values too large for float32. Rescale it.")
            self.rounded.append(key)
        return narrow

    def schema(self) -> Schema:
        """The schema of a store that starts with this episode."""
        steps, metadata = (
            {key: _feature(prefix + key, columns[key]) for key in sorted(columns)}
            for prefix, columns in ((STEPS, self.steps), (METADATA, self.metadata))
        )
        return Schema(steps, metadata)

    def serialize(self, schema: Schema) -> bytes:
        example = tf.train.Example()
        size = 0
        for features, columns in ((schema.steps, self.steps), (schema.metadata, self.metadata)):
            _check_same_keys(features, columns)
            for key, feature in features.items():
                values = _stored_values(feature, _fitted(key, feature, columns[key]))
                size += _most_bytes(values)
                if size > MAX_EPISODE_BYTES:
                    raise DataError(
                        f"With '{key}' the episode passes 2 GiB, the most that a record holds. "
                        "Store its images as JPEG, or cut it into shorter episodes."
                    )
                stored = value_list(example.features.feature[feature.field], feature)
                for start in range(0, len(values), _VALUES_AT_ONCE):
                    stored.extend(values[start : start + _VALUES_AT_ONCE].tolist())
        return example.SerializeToString(deterministic=True)


def value_list(entry: tf.train.Feature, feature: Feature) -> Any:
    """The list in a `tf.train.Feature` that holds `feature`."""
    return getattr(entry, VALUE_LISTS[feature.stored_dtype]).value


def _check_keys(values: Mapping[str, object]) -> None:
    if len(values) > MAX_KEYS:
        raise DataError(f"There are {len(values)} keys; the limit is {MAX_KEYS}.")
    for key, value in values.items():
        if not isinstance(key, str) or not all(key.split("/")) or isinstance(value, Mapping):
            raise DataError(f"{key!r} is not a flat key, such as 'observation/state'. Rename it.")
        parts = key.split("/")
        if len(parts) > MAX_NESTING:
            raise DataError(f"'{key}' is nested {len(parts)} deep; the limit is {MAX_NESTING}.")
        for end in range(1, len(parts)):
            if (parent := "/".join(parts[:end])) in values:
                raise DataError(
                    f"'{parent}' is both a value and the parent of '{key}'. Rename one."
                )


def _text(key: str, array: np.ndarray) -> np.ndarray:
    if not all(isinstance(item, str | bytes) for item in array.flat):
        raise DataError(f"'{key}' holds objects, or changes shape. Give numbers, flags or text.")
    items = [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
    return np.array(items, object).reshape(array.shape)


def common_length(by_key: Mapping[str, int]) -> int:
    lengths = {length: key for key, length in reversed(list(by_key.items()))}
    if len(lengths) > 1:
        found = ", ".join(f"'{key}' has {length}" for length, key in sorted(lengths.items()))
        raise DataError(
            f"The keys have unequal numbers of steps: {found}. Each needs a row for every step."
        )
    if not any(lengths):
        raise DataError("The episode has no steps.")
    return next(iter(lengths))


def _feature(field: str, column: ColumnValues) -> Feature:
    if isinstance(column, EncodedFrames):
        return Feature(field, column.dtype, column.shape, column.encoding)
    shape, dtype = column.shape[1:], column.dtype.name
    if dtype == "object":
        return Feature(field, "string", shape)
    if fits_png(shape, dtype):
        return Feature(field, dtype, shape, "png")
    return Feature(field, dtype, shape, "zlib" if math.prod(shape) >= _COMPRESSED_FROM else "none")


def _check_same_keys(features: Mapping[str, Feature], columns: Mapping[str, ColumnValues]) -> None:
    differences = [f"lacks '{key}'" for key in features if key not in columns]
    differences += [f"adds '{key}'" for key in columns if key not in features]
    if differences:
        raise DataError(
            f"Compared with the episodes before it, this one {' and '.join(differences)}. "
            "All episodes of a store have the same keys."
        )


def _fitted(key: str, feature: Feature, column: ColumnValues) -> ColumnValues:
    """`column` in the store's dtype, where that changes no value."""
    found = _feature(feature.field, column)
    if found.shape == feature.shape:
        if found.dtype == feature.dtype:
            return column
        if isinstance(column, np.ndarray) and "string" not in (found.dtype, feature.dtype):
            with np.errstate(invalid="ignore"):
                cast = column.astype(feature.dtype)
            if np.array_equal(cast, column):
                return cast
    raise DataError(
        f"'{key}' is {found}, but {feature} in the episodes before it. All episodes of a store "
        "have the same shapes and dtypes."
    )


def _stored_values(feature: Feature, column: ColumnValues) -> np.ndarray:
    if isinstance(column, EncodedFrames):
        return np.array(column.files, object)
    if feature.is_image:  # Readers go by content, so a PNG may stand among JPEGs.
        return np.array(encode_frames(column).files, object)
    if feature.encoding == "zlib":
        return np.array([zlib.compress(row.tobytes(), level=1) for row in column], object)
    if feature.stored_dtype == "int64":
        column = column.astype(np.int64)  # A large uint64 wraps round, as it does in TFDS.
    return column.ravel()


def _most_bytes(values: np.ndarray) -> int:
    if values.dtype == object:
        return sum(len(value) + 6 for value in values)
    return len(values) * (4 if values.dtype == np.float32 else 10)
