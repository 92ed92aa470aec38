"""Parses hyperparameters written as `name=value,name=[value,value]`."""

import re
from collections.abc import Mapping

_TARGET = re.compile(r"([a-zA-Z][\w.]*)(?:\[\s*(\d+)\s*\])?\s*=\s*")
_VALUE = re.compile(r"(?:([^,\[]*)|\[([^\]]*)\])(?:$|,\s*)")
_BOOLEANS = {"true": True, "True": True, "false": False, "False": False}


def parse_values(
    values: str, type_map: Mapping[str, type], ignore_unknown: bool = False
) -> dict[str, object]:
    """The value for each name in `values`. `name[2]=x` gives a dict by index, `{2: x}`.

    The errors start with the same words as TensorFlow 1's, since programs' tests match those.
    """
    whole: dict[str, object] = {}
    indexed: dict[str, dict[int, object]] = {}
    rest = values
    while rest:
        target = _TARGET.match(rest)
        value = target and _VALUE.match(rest, target.end())
        if not target or not value:
            raise ValueError(
                f"Malformed hyperparameter value: {rest}. Write name=value,name=[value,value]."
            )
        rest = rest[value.end() :]
        (name, index), (single, several) = target.groups(), value.groups()
        if name not in type_map:
            if ignore_unknown:
                continue
            raise ValueError(
                f"Unknown hyperparameter type for {name}. The names are {sorted(type_map)}."
            )
        if index and several is not None:
            raise ValueError(f"Assignment of a list to a list index. Give {name}[{index}] a value.")
        if name in whole or (name in indexed and (not index or int(index) in indexed[name])):
            place = f"{name}[{index}]" if index and name in indexed else name
            raise ValueError(f"Multiple assignments to variable '{place}' in {values}")
        kind = type_map[name]
        try:
            if several is not None:
                whole[name] = [_convert(kind, word) for word in re.findall("[^ ,]+", several)]
            elif index:
                indexed.setdefault(name, {})[int(index)] = _convert(kind, single)
            else:
                whole[name] = _convert(kind, single)
        except ValueError:
            raise ValueError(
                f"Could not parse hparam '{name}' of type '{kind.__name__}' with value "
                f"'{single or several or ''}' in {values}"
            ) from None
    return {**whole, **indexed}


def _convert(kind: type, text: str) -> object:
    if kind is bool:
        return _BOOLEANS[text] if text in _BOOLEANS else int(text) != 0
    return kind(text)
