"""Copies of a structure with other names, shapes or dtypes."""

from typing import Any

from t2r.compat import tf
from t2r.errors import SpecError
from t2r.specs.spec import ExtendedTensorSpec
from t2r.specs.struct import TensorSpecStruct, flatten_spec_structure


def as_specs(spec_structure: Any) -> TensorSpecStruct:
    """A flat copy in which every entry is an `ExtendedTensorSpec`."""
    flat = flatten_spec_structure(spec_structure)
    for key, value in flat.items():
        if not (isinstance(value, tf.TensorSpec) or hasattr(value, "dtype")):
            raise SpecError(f"'{key}' is {value!r}; expected a spec, a tensor or an array.")
        flat[key] = ExtendedTensorSpec.to_spec(value)
    return flat


def required(spec_structure: Any) -> TensorSpecStruct:
    """A flat copy without the optional specs."""
    specs = as_specs(spec_structure)
    return TensorSpecStruct((key, spec) for key, spec in specs.items() if not spec.is_optional)


def batch_dimensions(batch_size: int | None) -> list[int | None]:
    """No dimension for None, an unknown one for -1, and otherwise one of that size."""
    return [] if batch_size is None else [batch_size if batch_size > 0 else None]


def copy_tensorspec(
    spec_structure: Any, prefix: str = "", batch_size: int | None = None
) -> TensorSpecStruct:
    """Copies specs, with `prefix/` before each name and a batch dimension (-1 for any size)."""
    copies = TensorSpecStruct()
    for key, spec in as_specs(spec_structure).items():
        copies[key] = ExtendedTensorSpec.from_spec(
            spec,
            shape=tf.TensorShape(batch_dimensions(batch_size)).concatenate(spec.shape),
            name=f"{prefix}/{spec.name or key}" if prefix else spec.name,
        )
    return copies


def _cast(value: Any, dtype: tf.DType) -> Any:
    if isinstance(value, tf.TensorSpec):
        return ExtendedTensorSpec.from_spec(value, dtype=dtype)
    return tf.cast(value, dtype) if tf.is_tensor(value) else value.astype(dtype.as_numpy_dtype)


def _cast_all(structure: Any, source: tf.DType, target: tf.DType, wanted: Any) -> TensorSpecStruct:
    flat = flatten_spec_structure(structure)
    specs = as_specs(wanted)
    for key, actual in as_specs(flat).items():
        is_wanted = wanted is None or (key in specs and specs[key].dtype == target)
        if actual.dtype == source and is_wanted:
            flat[key] = _cast(flat[key], target)
    return flat


def cast_bfloat16_to_float32(tensor_spec_struct: Any, output_spec: Any = None) -> TensorSpecStruct:
    """Casts the bfloat16 entries; with `output_spec`, only those that it declares float32."""
    return _cast_all(tensor_spec_struct, tf.bfloat16, tf.float32, output_spec)


def cast_float32_to_bfloat16(tensor_spec_struct: Any, output_spec: Any = None) -> TensorSpecStruct:
    """Casts the float32 entries; with `output_spec`, only those that it declares bfloat16."""
    return _cast_all(tensor_spec_struct, tf.float32, tf.bfloat16, output_spec)
