"""Copies of a structure with other names, shapes or dtypes."""

from t2r.compat import tf
from t2r.errors import SpecError
from t2r.specs.spec import ExtendedTensorSpec, batch_dimensions
from t2r.specs.struct import Structure, TensorSpecStruct, flatten_spec_structure


def as_specs(spec_structure: Structure) -> TensorSpecStruct:
    """A flat copy in which every entry is an `ExtendedTensorSpec`."""
    flat = flatten_spec_structure(spec_structure)
    for key, value in flat.items():
        if not (isinstance(value, tf.TensorSpec) or hasattr(value, "dtype")):
            raise SpecError(f"'{key}' is {value!r}; expected a spec, a tensor or an array.")
        flat[key] = ExtendedTensorSpec.to_spec(value)
    return flat


def required(spec_structure: Structure) -> TensorSpecStruct:
    """A flat copy without the optional specs."""
    specs = as_specs(spec_structure)
    return TensorSpecStruct((key, spec) for key, spec in specs.items() if not spec.is_optional)


def copy_tensorspec(
    spec_structure: Structure, prefix: str = "", batch_size: int | None = None
) -> TensorSpecStruct:
    """Copies specs, optionally with other names and shapes.

    Args:
        spec_structure: The specs to copy.
        prefix: If given, each spec's name becomes 'prefix/name'. The keys stay the same.
        batch_size: If given, the size of a new leading dimension; -1 for any size.
    """
    copies = TensorSpecStruct()
    for key, spec in as_specs(spec_structure).items():
        copies[key] = ExtendedTensorSpec.from_spec(
            spec,
            shape=tf.TensorShape(batch_dimensions(batch_size)).concatenate(spec.shape),
            name=f"{prefix}/{spec.name or key}" if prefix else spec.name,
        )
    return copies


def _cast(value: tf.TensorSpec | tf.Tensor, dtype: tf.DType) -> tf.TensorSpec | tf.Tensor:
    if isinstance(value, tf.TensorSpec):
        return ExtendedTensorSpec.from_spec(value, dtype=dtype)
    return tf.cast(value, dtype) if tf.is_tensor(value) else value.astype(dtype.as_numpy_dtype)


def _cast_all(
    structure: Structure, source: tf.DType, target: tf.DType, wanted: Structure
) -> TensorSpecStruct:
    flat = flatten_spec_structure(structure)
    specs = as_specs(wanted)
    for key, actual in as_specs(flat).items():
        is_wanted = wanted is None or (key in specs and specs[key].dtype == target)
        if actual.dtype == source and is_wanted:
            flat[key] = _cast(flat[key], target)
    return flat


def cast_bfloat16_to_float32(
    tensor_spec_struct: Structure, output_spec: Structure = None
) -> TensorSpecStruct:
    """Returns a copy with the bfloat16 specs, tensors and arrays cast to float32.

    If `output_spec` is given, only the entries that it declares as float32 are cast.
    """
    return _cast_all(tensor_spec_struct, tf.bfloat16, tf.float32, output_spec)


def cast_float32_to_bfloat16(
    tensor_spec_struct: Structure, output_spec: Structure = None
) -> TensorSpecStruct:
    """Returns a copy with the float32 specs, tensors and arrays cast to bfloat16.

    If `output_spec` is given, only the entries that it declares as bfloat16 are cast.
    """
    return _cast_all(tensor_spec_struct, tf.float32, tf.bfloat16, output_spec)
