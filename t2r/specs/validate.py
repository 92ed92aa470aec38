"""Checks of tensors, arrays or specs against specs. An error lists every offending key."""

import re

from t2r.compat import tf
from t2r.errors import SpecError, did_you_mean
from t2r.specs.spec import ExtendedTensorSpec, example_shape
from t2r.specs.struct import Structure, TensorSpecStruct, flatten_spec_structure
from t2r.specs.transform import as_specs


def _compared_shape(spec: ExtendedTensorSpec, ignore_batch: bool) -> tf.TensorShape:
    """A declared spec lacks the batch dimension; one read off a tensor has it."""
    if not ignore_batch:
        return example_shape(spec)
    own = spec.shape[1:] if spec.is_extracted and spec.shape.rank else example_shape(spec)
    return tf.TensorShape([None]).concatenate(own)


def _mismatch(expected: ExtendedTensorSpec, actual: ExtendedTensorSpec, ignore_batch: bool) -> str:
    wanted = _compared_shape(expected, ignore_batch)
    if actual.is_extracted or not ignore_batch:
        shapes = [example_shape(actual)]
    else:  # A spec may stand for a batch, as in a dataset's `element_spec`, or for an example.
        shapes = [example_shape(actual), _compared_shape(actual, ignore_batch)]
    if expected.dtype == actual.dtype and any(map(wanted.is_compatible_with, shapes)):
        return ""
    shown = re.sub(r"None|\?", "batch", str(wanted), count=1) if ignore_batch else str(wanted)
    return f"expected {expected.dtype.name} {shown}, got {actual.dtype.name} {shapes[0]}"


def _check(
    expected: Structure, actual: Structure, ignore_batch: bool, exact: bool, subject: str
) -> None:
    wanted, found = as_specs(expected), as_specs(actual).to_dict()
    extra = [key for key in found if key not in set(wanted)]
    problems = {}
    for key, spec in wanted.items():
        if key in found:
            problems[key] = _mismatch(spec, found[key], ignore_batch)
        elif exact or not spec.is_optional:
            problems[key] = (
                f"expected {spec.dtype.name} {example_shape(spec)}, but it is missing."
                + did_you_mean(key, extra)
            )
    if exact:
        problems |= {
            key: f"not expected, got {found[key].dtype.name} {found[key].shape}" for key in extra
        }
    if lines := [f"  {key}: {problem}" for key, problem in problems.items() if problem]:
        raise SpecError("\n".join([f"{subject} do not match their specs:", *lines]))


def pack(
    expected: Structure, actual: Structure, subject: str, ignore_batch: bool = True
) -> TensorSpecStruct:
    """`validate_and_pack`, with an error that calls the tensors `subject`."""
    _check(expected, actual, ignore_batch, exact=False, subject=subject)
    found = flatten_spec_structure(actual).to_dict()
    packed = TensorSpecStruct()
    for key, spec in as_specs(expected).items():
        if key not in found:
            continue
        packed[key] = value = found[key]
        shape = _compared_shape(spec, ignore_batch)
        # What the graph does not know yet is checked when it runs.
        if tf.is_symbolic_tensor(value) and not value.shape.is_subtype_of(shape):
            packed[key] = tf.ensure_shape(value, shape)
    return packed


def assert_equal(
    expected_tensors_or_spec: Structure,
    actual_tensors_or_spec: Structure,
    ignore_batch: bool = False,
) -> None:
    """Raises a `SpecError` unless both structures have the same keys, dtypes and shapes.

    With `ignore_batch`, the tensors have a leading batch dimension, of any size, that specs lack.
    """
    _check(expected_tensors_or_spec, actual_tensors_or_spec, ignore_batch, True, "The tensors")


def assert_required(
    expected_spec: Structure, actual_tensors_or_spec: Structure, ignore_batch: bool = False
) -> None:
    """Like `assert_equal`, but optional keys may be absent and further keys may be present."""
    _check(expected_spec, actual_tensors_or_spec, ignore_batch, False, "The tensors")


def validate_and_pack(
    expected_spec: Structure, actual_tensors_or_spec: Structure, ignore_batch: bool = False
) -> TensorSpecStruct:
    """Checks as `assert_required` does, and returns only the entries that have a spec."""
    return pack(expected_spec, actual_tensors_or_spec, "The tensors", ignore_batch)


def validate_and_flatten(
    expected_spec: Structure, actual_tensors_or_spec: Structure, ignore_batch: bool = False
) -> TensorSpecStruct:
    """The same as `validate_and_pack`, since a `TensorSpecStruct` is both flat and nested."""
    return validate_and_pack(expected_spec, actual_tensors_or_spec, ignore_batch)
