"""The specs of plain TFRecords, which carry no description, inferred from their values."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from t2r.compat import tf
from t2r.compat.graphs import eagerly
from t2r.data.episodes.images import decode_frame, inspect_file
from t2r.data.records.tfrecord import read_records
from t2r.errors import DataError
from t2r.specs import ExtendedTensorSpec

_DTYPES = {"float_list": "float32", "int64_list": "int64", "bytes_list": "string"}


@dataclasses.dataclass(frozen=True)
class Example:
    """The `tf.train.Feature`s of one record, by name."""

    origin: str
    context: dict[str, Any]
    sequences: dict[str, Sequence[Any]]

    def entries(self) -> Iterator[tuple[str, Sequence[Any]]]:
        yield from ((name, [entry]) for name, entry in self.context.items())
        yield from self.sequences.items()


def read_examples(paths: Sequence[str]) -> Iterator[Example]:
    for path in paths:
        for number, record in enumerate(read_records(path)):
            origin = f"{path}: record {number} (counting from 0)"
            try:
                # An Example has the wire format of a SequenceExample that has only a context.
                example = tf.train.SequenceExample.FromString(record)
            except DecodeError as error:
                raise DataError(f"{origin} is not a tf.Example or a SequenceExample.") from error
            lists = example.feature_lists.feature_list
            sequences = {name: lists[name].feature for name in lists}
            yield Example(origin, dict(example.context.feature), sequences)


def infer_specs(examples: Iterable[Example]) -> dict[str, ExtendedTensorSpec]:
    """For each name, the narrowest spec that all of its values fit."""
    kinds: dict[str, set[tuple[str, int, Any]]] = collections.defaultdict(set)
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


def decode(entry: Any, spec: ExtendedTensorSpec) -> np.ndarray:
    values = _values(entry)
    if spec.data_format:
        with eagerly():
            return decode_frame(values[0], spec.dtype.name).numpy()
    return np.fromiter(values, spec.dtype.as_numpy_dtype, len(values))


def _values(entry: Any) -> Sequence[Any]:
    kind = entry.WhichOneof("kind")
    return getattr(entry, kind).value if kind else ()


def _kind(entry: Any) -> tuple[str, int, Any]:
    """The dtype, the number of values and, for one image file, what `inspect_file` says."""
    dtype, values = _DTYPES.get(entry.WhichOneof("kind"), ""), _values(entry)
    is_one_string = dtype == "string" and len(values) == 1
    return dtype, len(values), inspect_file(values[0]) if is_one_string else None


def _spec(
    name: str, kinds: set[tuple[str, int, Any]], is_sequence: bool, is_optional: bool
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
