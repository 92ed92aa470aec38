"""Finds the record and the key that a parser op fails on; the op itself names neither."""

import itertools
from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError

from t2r.compat import tf
from t2r.compat.graphs import eagerly
from t2r.data.records.parsing import Field
from t2r.data.records.tfrecord import read_records
from t2r.errors import DataError, did_you_mean

_LISTS = {tf.float32: "float_list", tf.int64: "int64_list", tf.string: "bytes_list"}


def _parse(path: str, number: int, record: bytes) -> Any:
    try:
        # An Example has the wire format of a SequenceExample that has only a context.
        return tf.train.SequenceExample.FromString(record)
    except DecodeError as error:
        raise DataError(
            f"{path}: record {number} is not a tf.Example or a SequenceExample. "
            "Check that these are the files you meant."
        ) from error


def stored_names(path: str) -> set[str]:
    """The fields that the first record of a file has."""
    example = _parse(path, 0, next(read_records(path)))
    return {*example.context.feature, *example.feature_lists.feature_list}


def check_records(path: str, fields: Sequence[Field], limit: int | None = None) -> None:
    """Raises a `DataError` for the first of a file's records that does not fit `fields`."""
    for number, record in enumerate(itertools.islice(read_records(path), limit)):
        example = _parse(path, number, record)
        lines = [
            f"  {_label(field)}: {problem}"
            for field in fields
            if (problem := _field_problem(field, example))
        ]
        if lines:
            heading = f"{path}: record {number} (counting from 0) does not match the specs."
            raise DataError("\n".join([heading, *lines, "Correct the spec or the data."]))


def _label(field: Field) -> str:
    key = field.key.partition("/")[2]  # Without the leading 'features/' or 'labels/'.
    return key if key == field.name else f"{key} (field '{field.name}')"


def _field_problem(field: Field, example: Any) -> str | None:
    context, lists = example.context.feature, example.feature_lists.feature_list
    if field.name in (lists if field.spec.is_sequence else context):
        features = lists[field.name].feature if field.spec.is_sequence else [context[field.name]]
        return next(filter(None, (_value_problem(field, feature) for feature in features)), None)
    if field.name in context or field.name in lists:
        return f"it is stored the other way; set is_sequence={not field.spec.is_sequence}."
    if field.is_varlen:
        return None
    if field.spec.is_optional:
        return "missing here, but in other records. An optional field is in all or in none."
    names = sorted([*context, *lists])
    return f"missing. The record has {names}.{did_you_mean(field.name, names)}"


def _value_problem(field: Field, feature: Any) -> str | None:
    expected, kind = _LISTS[field.stored_dtype], feature.WhichOneof("kind")
    if kind not in (expected, None):
        return f"expected {field.spec.dtype.name} (stored as {expected}), found {kind}."
    values = getattr(feature, expected).value
    if field.is_varlen:
        row = field.stored_shape[1:].num_elements()
        if len(values) % row:
            return f"expected a multiple of {row} values, found {len(values)}."
    elif len(values) != (count := field.stored_shape.num_elements()):
        return f"expected {count} values for shape {field.spec.shape}, found {len(values)}."
    if field.is_image:
        is_padded = field.is_varlen or field.spec.is_sequence
        images = (data for data in values if data or not is_padded)
        return next(filter(None, (_image_problem(field, data) for data in images)), None)
    if expected == "int64_list" and values:
        dtype = field.spec.dtype
        low, high = (0, 1) if dtype == tf.bool else (dtype.min, dtype.max)
        if min(values) < low or max(values) > high:
            return f"values from {min(values)} to {max(values)} do not fit {dtype.name}."
    return None


def _image_problem(field: Field, data: bytes) -> str | None:
    # The decoder would rescale the values. A PNG's bit depth is its byte 24.
    is_deep = data.startswith(b"\x89PNG") and data[24:25] == b"\x10"
    if is_deep != (field.spec.dtype == tf.uint16):
        return f"expected {field.spec.dtype.name}, found a{' 16' if is_deep else 'n 8'}-bit image."
    try:
        with eagerly():
            shape = field.decode_image(data).shape
    except tf.errors.InvalidArgumentError:
        return (
            f"its {len(data)} bytes are not a {field.spec.data_format} image that can be decoded."
        )
    wanted = field.spec.shape[-3:]
    return (
        None if wanted.is_compatible_with(shape) else f"expected a {wanted} image, found {shape}."
    )
