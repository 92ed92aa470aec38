"""The specs of plain TFRecords, which carry no description, inferred from their values."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from t2r.compat import tf
from t2r.compat.graphs import eagerly
from t2r.data.images import ImageKind, decode_frame, inspect_file
from t2r.data.records.examples import VALUE_LISTS, Example
from t2r.errors import DataError
from t2r.specs import ExtendedTensorSpec

_DTYPES = {value_list: dtype for dtype, value_list in VALUE_LISTS.items()}


class _EntryKind(NamedTuple):
    dtype: str  # Empty for an entry that has no list of values.
    length: int
    image: ImageKind | None


def infer_specs(examples: Iterable[Example]) -> dict[str, ExtendedTensorSpec]:
    """For each name, the narrowest spec that all of its values fit."""
    kinds: dict[str, set[_EntryKind]] = collections.defaultdict(set)
    presence: collections.Counter[str] = collections.Counter()
    sequences: set[str] = set()
    total = 0
    for example in examples:
        total += 1
        sequences.update(example.sequences)
        for name, entries in example.entries():
            presence[name] += 1
            kinds[name].update(map(_kind, entries))
            if len(dtypes := {dtype for dtype, _, _ in kinds[name] if dtype}) > 1:
                raise DataError(
                    f"{example.origin} makes '{name}' both {' and '.join(sorted(dtypes))}."
                )
    return {
        name: _spec(name, kinds[name], name in sequences, presence[name] < total)
        for name in sorted(kinds)
    }


def decode(entry: tf.train.Feature, spec: ExtendedTensorSpec) -> np.ndarray:
    values = _values(entry)
    if spec.data_format:
        with eagerly():
            return decode_frame(values[0], spec.dtype.name).numpy()
    return np.fromiter(values, spec.dtype.as_numpy_dtype, len(values))


def _values(entry: tf.train.Feature) -> Sequence[Any]:
    kind = entry.WhichOneof("kind")
    return getattr(entry, kind).value if kind else ()


def _kind(entry: tf.train.Feature) -> _EntryKind:
    dtype, values = _DTYPES.get(entry.WhichOneof("kind"), ""), _values(entry)
    is_one_string = dtype == "string" and len(values) == 1
    return _EntryKind(dtype, len(values), inspect_file(values[0]) if is_one_string else None)


def _spec(
    name: str, kinds: set[_EntryKind], is_sequence: bool, is_optional: bool
) -> ExtendedTensorSpec:
    dtype = max((dtype for dtype, _, _ in kinds), default="") or "float32"
    counts, images = {count for _, count, _ in kinds}, {image for _, _, image in kinds}
    options: dict[str, Any] = {"name": name, "is_sequence": is_sequence, "is_optional": is_optional}
    if len(images) == 1 and (image := images.pop()):
        shape, dtype, data_format = image
        return ExtendedTensorSpec(shape, dtype, data_format=data_format, **options)
    if len(counts) == 1:
        return ExtendedTensorSpec([counts.pop()], dtype, **options)
    padding = None if is_sequence else "" if dtype == "string" else 0
    return ExtendedTensorSpec([None], dtype, varlen_default_value=padding, **options)
