"""Specs describe a model's tensors. Parsing, checks, serving inputs and test data follow them."""

from t2r.specs.make import make_constant_numpy, make_placeholders, make_random_numpy
from t2r.specs.spec import ExtendedTensorSpec
from t2r.specs.struct import TensorSpecStruct, flatten_spec_structure
from t2r.specs.transform import cast_bfloat16_to_float32, cast_float32_to_bfloat16, copy_tensorspec
from t2r.specs.validate import (
    assert_equal,
    assert_required,
    validate_and_flatten,
    validate_and_pack,
)

__all__ = [
    "ExtendedTensorSpec",
    "TensorSpecStruct",
    "assert_equal",
    "assert_required",
    "cast_bfloat16_to_float32",
    "cast_float32_to_bfloat16",
    "copy_tensorspec",
    "flatten_spec_structure",
    "make_constant_numpy",
    "make_placeholders",
    "make_random_numpy",
    "validate_and_flatten",
    "validate_and_pack",
]
