"""A tensor spec as plain data."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np


def sizes_of(shape: Iterable[int | None]) -> tuple[Any, ...]:
    """Any shape as plain integers, with None for an unknown size.

    Read a `TensorShape`'s sizes through this. After `tf.disable_v2_behavior()` its items are
    `Dimension`s, which are never None, cannot be stored, and turn arithmetic into integers.
    """
    return tuple(getattr(size, "value", size) for size in shape)


@dataclasses.dataclass(frozen=True)
class StoredSpec:
    """The arguments of an `ExtendedTensorSpec`, with the dtype by name."""

    shape: tuple[int | None, ...]
    dtype: str
    name: str | None = None
    is_optional: bool = False
    is_sequence: bool = False
    is_extracted: bool = False
    data_format: str | None = None
    dataset_key: str = ""
    varlen_default_value: float | str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", sizes_of(self.shape))
        default = self.varlen_default_value
        if isinstance(default, bytes | np.generic):
            plain = default.decode() if isinstance(default, bytes) else default.item()
            object.__setattr__(self, "varlen_default_value", plain)

    @classmethod
    def of(cls, spec: Any) -> "StoredSpec":
        values = {field.name: getattr(spec, field.name) for field in dataclasses.fields(cls)}
        return cls(**values | {"shape": spec.shape, "dtype": spec.dtype.name})

    @property
    def example_shape(self) -> tuple[int | None, ...]:
        return (None, *self.shape) if self.is_sequence else self.shape


Specs = dict[str, StoredSpec]
