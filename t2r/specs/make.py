"""Placeholders and arrays made from specs."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from t2r.compat import tf, tf1
from t2r.specs.spec import ExtendedTensorSpec, batch_dimensions, example_shape
from t2r.specs.struct import Structure, TensorSpecStruct
from t2r.specs.transform import as_specs


def op_name(key: str) -> str:
    """A key as a name that TensorFlow accepts for an op."""
    return re.sub(r"[^A-Za-z0-9_./-]", "_", key).lstrip("_/-") or "input"


def make_placeholders(spec_structure: Structure, batch_size: int | None = None) -> TensorSpecStruct:
    """Makes a placeholder for each spec, with a leading batch dimension of `batch_size`.

    A `batch_size` of None accepts batches of any size, and -1 leaves the dimension out.
    """
    batch = [batch_size] if batch_size is None or batch_size > 0 else []
    placeholders = TensorSpecStruct()
    for key, spec in as_specs(spec_structure).items():
        shape = tf.TensorShape(batch).concatenate(example_shape(spec))
        placeholders[key] = tf1.placeholder(spec.dtype, shape, name=op_name(key))
    return placeholders


def _make_arrays(
    spec_structure: Structure,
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
    """If `key` is 'K_length' and holds the lengths of the sequence 'K', returns 'K'."""
    stem = key.removesuffix("_length")
    spec = specs.get(stem) if stem != key else None
    return stem if isinstance(spec, ExtendedTensorSpec) and spec.is_sequence else None


def integer_limit(spec: ExtendedTensorSpec) -> int:
    """The exclusive upper bound of random integers for `spec`."""
    return spec.dtype.max + 1 if spec.dtype in (tf.uint8, tf.uint16) else 2


def make_random_numpy(
    spec_structure: Structure,
    batch_size: int | None = 2,
    sequence_length: int = 3,
    seed: int | None = None,
) -> TensorSpecStruct:
    """Makes a random array for each spec. Unknown dimensions have the size `sequence_length`.

    Floats lie in [0, 1) and pixels span their dtype. Other integers are 0 or 1, so that they
    are valid as classes and indices. A `batch_size` of None leaves the batch dimension out.
    """
    rng = np.random.default_rng(seed)

    def fill(spec: ExtendedTensorSpec, shape: list[int]) -> np.ndarray:
        if spec.dtype.is_floating:
            return rng.random(shape)
        return rng.integers(integer_limit(spec), size=shape)

    return _make_arrays(spec_structure, batch_size, sequence_length, fill)


def make_constant_numpy(
    spec_structure: Structure,
    constant_value: ArrayLike,
    batch_size: int | None = 2,
    sequence_length: int = 3,
) -> TensorSpecStruct:
    """Makes an array full of `constant_value` for each spec, shaped as by `make_random_numpy`."""
    return _make_arrays(
        spec_structure, batch_size, sequence_length, lambda _, shape: np.full(shape, constant_value)
    )
