"""`tf.contrib.training.HParams`, as in TensorFlow 1.15."""

import json
import numbers
from collections.abc import Mapping
from typing import Self

from google.protobuf.message import Message
from tensorflow.python.framework import ops

from t2r.legacy.contrib.hparam_proto import HParamDef, from_message, to_message
from t2r.legacy.contrib.hparam_text import parse_values


class HParams:
    """Named settings, held as attributes. Each keeps the type of its first value.

    The errors start with the same words as TensorFlow 1's, since programs' tests match those.
    """

    def __init__(
        self, hparam_def: Message | None = None, model_structure: object = None, **kwargs: object
    ) -> None:
        # Programs read this one: the type of each value or its items, and whether it is a list.
        self._hparam_types: dict[str, tuple[type, bool]] = {}
        self._model_structure = model_structure
        if hparam_def and kwargs:
            raise ValueError("hparam_def and initialization values are mutually exclusive")
        if hparam_def and not isinstance(hparam_def, HParamDef):
            raise AssertionError(f"Expected an HParamDef, not {hparam_def!r}. Write HParams(**d).")
        for name, value in (from_message(hparam_def) if hparam_def else kwargs).items():
            self.add_hparam(name, value)

    def add_hparam(self, name: str, value: object) -> None:
        if getattr(self, name, None) is not None:
            raise ValueError(f"Hyperparameter name is reserved: {name}. To change it, set_hparam.")
        items = value if isinstance(value, list | tuple) else [value]
        if not items:
            raise ValueError(f"Multi-valued hyperparameters cannot be empty: {name}")
        self._hparam_types[name] = type(items[0]), items is value
        setattr(self, name, value)

    def set_hparam(self, name: str, value: object) -> None:
        setattr(self, name, self._fitted(name, value))

    def del_hparam(self, name: str) -> None:
        if hasattr(self, name):
            delattr(self, name)
            self._hparam_types.pop(name)

    def get(self, key: str, default: object = None) -> object:
        """A setting's value, or `default` if there is none. `default` must have its type."""
        if key not in self:
            return default
        try:
            if default is not None:
                self._fitted(key, default)
        except ValueError as error:
            kind, is_list = self._hparam_types[key]
            described = f"list<{kind}>" if is_list else kind
            raise ValueError(
                f"Hparam '{key}' of type '{described}' is incompatible with default={default}. "
                f"{error}"
            ) from None
        return getattr(self, key)

    def values(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self._hparam_types}

    def override_from_dict(self, values_dict: Mapping[str, object]) -> Self:
        for name in values_dict:
            self.set_hparam(name, values_dict[name])
        return self

    def set_from_map(self, values_map: Mapping[str, object]) -> Self:
        return self.override_from_dict(values_map)

    def parse(self, values: str) -> Self:
        """Overrides settings from a text such as `rate=0.1,sizes=[8,4]`."""
        kinds = {name: kind for name, (kind, _) in self._hparam_types.items()}
        return self.override_from_dict(parse_values(values, kinds))

    def parse_json(self, values_json: str) -> Self:
        return self.override_from_dict(json.loads(values_json))

    def to_json(
        self,
        indent: int | None = None,
        separators: tuple[str, str] | None = None,
        sort_keys: bool = False,
    ) -> str:
        return json.dumps(self.values(), indent=indent, separators=separators, sort_keys=sort_keys)

    def to_proto(self, export_scope: str | None = None) -> Message:
        return to_message(self.values(), self._hparam_types)

    @staticmethod
    def from_proto(hparam_def: Message, import_scope: str | None = None) -> "HParams":
        return HParams(hparam_def)

    def get_model_structure(self) -> object:
        return self._model_structure

    def set_model_structure(self, model_structure: object) -> None:
        self._model_structure = model_structure

    def __contains__(self, key: object) -> bool:
        return key in self._hparam_types

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.values().items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({sorted(self.values().items())})"

    def _fitted(self, name: str, value: object) -> object:
        """`value` in the type of the setting `name`."""
        kind, is_list = self._hparam_types[name]
        if is_list and isinstance(value, list):
            return [_cast(name, kind, item) for item in value]
        if is_list:
            raise ValueError(f"Must pass a list for multi-valued parameter: {name}.")
        if isinstance(value, list):
            raise ValueError(f"Must not pass a list for single-valued parameter: {name}")
        return _cast(name, kind, value)


def _cast(name: str, kind: type, value: object) -> object:
    """Converts only where the meaning is kept: an int may become a float, but not the reverse."""
    if kind in (type(value), type(None)):
        return value
    leaves_family = any(
        issubclass(kind, family) and not isinstance(value, family)
        for family in ((str, bytes), bool, numbers.Integral, numbers.Number)
    )
    if leaves_family or isinstance(value, bool):
        raise ValueError(f"Could not cast hparam '{name}' of type '{kind}' from value {value!r}")
    return kind(value)


ops.register_proto_function("hparams", HParamDef, HParams.to_proto, HParams.from_proto)
