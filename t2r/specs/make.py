"""Placeholders and arrays made from specs."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from t2r.compat import tf, tf1
from t2r.specs.spec import ExtendedTensorSpec, example_shape
from t2r.specs.struct import TensorSpecStruct
from t2r.specs.transform import as_specs, batch_dimensions


def op_name(key: str) -> str:
    """A key as a name that TensorFlow accepts for an op."""
    return re.sub(r"[^A-Za-z0-9_./-]", "_", key).lstrip("_/-") or "input"


def make_placeholders(spec_structure: Any, batch_size: int | None = None) -> TensorSpecStruct:
    """A placeholder for each spec, with a batch dimension: of any size for None, none for -1."""
    batch = [None] if batch_size is None else [batch_size] * (batch_size > 0)
    placeholders = TensorSpecStruct()
    for key, spec in as_specs(spec_structure).items():
        shape = tf.TensorShape(batch).concatenate(example_shape(spec))
        placeholders[key] = tf1.placeholder(spec.dtype, shape, name=op_name(key))
    return placeholders


def _make_arrays(
    spec_structure: Any,
    batch_size: int | None,
    sequence_length: int,
    fill: Callable[[ExtendedTensorSpec, list[int]], np.ndarray],
) -> TensorSpecStruct:
    arrays = TensorSpecStruct()
    specs = as_specs(spec_structure)
    for key, spec in specs.items():
        dimensions = [*batch_dimensions(batch_size), *example_shape(spec).as_list()]
        values = fill(spec, [sequence_length if size is None else size for size in dimensions])
        if sequence_of(key, specs):
            values = np.full_like(values, sequence_length)
        if spec.dtype == tf.string:
            arrays[key] = values.astype(np.bytes_).astype(object)
        else:
            arrays[key] = values.astype(spec.dtype.as_numpy_dtype)
    return arrays


def sequence_of(key: str, specs: TensorSpecStruct) -> str | None:
    """The key `K` if `key` is `K_length` and `K` is a sequence, whose lengths it then holds."""
    stem = key.removesuffix("_length")
    spec = specs.get(stem) if stem != key else None
    return stem if isinstance(spec, ExtendedTensorSpec) and spec.is_sequence else None


def integer_limit(spec: ExtendedTensorSpec) -> int:
    """What random integers for `spec` stay below."""
    return spec.dtype.max + 1 if spec.dtype in (tf.uint8, tf.uint16) else 2


def make_random_numpy(
    spec_structure: Any,
    batch_size: int | None = 2,
    sequence_length: int = 3,
    seed: int | None = None,
) -> TensorSpecStruct:
    """A random array for each spec. Unknown dimensions get `sequence_length`.

    Floats lie in [0, 1) and pixels span their dtype. Other integers are 0 or 1, so that they
    are valid as classes and indices. A `batch_size` of None makes one example.
    """
    rng = np.random.default_rng(seed)

    def fill(spec: ExtendedTensorSpec, shape: list[int]) -> np.ndarray:
        if spec.dtype.is_floating:
            return rng.random(shape)
        return rng.integers(integer_limit(spec), size=shape)

    return _make_arrays(spec_structure, batch_size, sequence_length, fill)


def make_constant_numpy(
    spec_structure: Any, constant_value: Any, batch_size: int | None = 2, sequence_length: int = 3
) -> TensorSpecStruct:
    """An array full of `constant_value` for each spec, shaped as by `make_random_numpy`."""
    return _make_arrays(
        spec_structure, batch_size, sequence_length, lambda _, shape: np.full(shape, constant_value)
    )
