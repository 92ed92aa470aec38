"""A nested structure of specs or tensors, held as one flat mapping."""

import copy
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from t2r.errors import SpecError, did_you_mean

# Mappings, named tuples and lists, nested in any way, of specs, tensors or arrays. None is empty.
Structure = Mapping[str, object] | Sequence[object] | None


def _named_tuple_as_dict(value: object) -> object:
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else value


class _NoSuchKey(KeyError, AttributeError):
    """Code written for Tensor2Robot catches the second."""


class TensorSpecStruct(MutableMapping[str, Any]):
    """An ordered mapping of specs, tensors or arrays that is both flat and nested.

    `struct.state.image`, `struct["state"]["image"]` and `struct["state/image"]` are the same entry.
    Iteration gives the flat keys. `struct.state` is a view: changing it changes `struct`. Use
    brackets for a key that is also the name of a method, such as `values`.
    """

    __slots__ = ("_branches", "_leaves", "_prefix")
    _leaves: dict[str, object]
    _branches: set[str]  # Remembered, so that an empty sub-structure can be filled later.
    _prefix: str

    def __init__(self, *args: Any, **kwargs: object) -> None:
        self._share({}, set(), "")
        self.update(*args, **kwargs)

    def _share(self, leaves: dict[str, object], branches: set[str], prefix: str) -> None:
        object.__setattr__(self, "_leaves", leaves)
        object.__setattr__(self, "_branches", branches)
        object.__setattr__(self, "_prefix", prefix)

    def __getitem__(self, key: str) -> Any:
        path = f"{self._prefix}{key}"
        if path in self._leaves:
            return self._leaves[path]
        if path not in self._branches:
            raise _NoSuchKey(key)
        view = TensorSpecStruct()
        view._share(self._leaves, self._branches, f"{path}/")
        return view

    def __setitem__(self, key: str, value: object) -> None:
        path = f"{self._prefix}{key}"
        parts = path.split("/")
        if not all(parts):
            raise SpecError(f"{key!r} is not a valid key: join non-empty names with '/'.")
        parents = ["/".join(parts[:end]) for end in range(1, len(parts))]
        for parent in parents:
            if parent in self._leaves:
                raise SpecError(f"Cannot add '{path}': '{parent}' is a tensor, not a structure.")
        value = _named_tuple_as_dict(value)
        children = list(value.items()) if isinstance(value, Mapping) else None
        if path in self._branches or (children is not None and path in self._leaves):
            del self[key]
        self._branches.update(parents)
        if children is None:
            self._leaves[path] = value
            return
        self._branches.add(path)
        for name, child in children:
            self[f"{key}/{name}"] = child

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        path = f"{self._prefix}{key}"
        for name in [*self._leaves, *self._branches]:
            if name == path or name.startswith(f"{path}/"):
                self._leaves.pop(name, None)
                self._branches.discard(name)

    def __iter__(self) -> Iterator[str]:
        start = len(self._prefix)
        return iter([path[start:] for path in self._leaves if path.startswith(self._prefix)])

    def __len__(self) -> int:
        return sum(path.startswith(self._prefix) for path in self._leaves)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError:
            hint = did_you_mean(name, {key.partition("/")[0] for key in self})
            raise AttributeError(f"No key '{name}' among {list(self)}.{hint}") from None

    def __setattr__(self, name: str, value: object) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        del self[name]

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.to_dict(),)

    def __repr__(self) -> str:
        return f"TensorSpecStruct({self.to_dict()!r})"

    def copy(self) -> "TensorSpecStruct":
        """Returns a shallow copy, whose keys can be changed without affecting this structure."""
        return copy.copy(self)

    def to_dict(self) -> dict[str, Any]:
        """Returns the entries as a plain dict with flat keys."""
        return dict(self.items())


def flatten_spec_structure(spec_structure: Structure) -> TensorSpecStruct:
    """Copies nested mappings, named tuples and lists into a `TensorSpecStruct`, dropping Nones."""
    flat = TensorSpecStruct()

    def add(path: str, value: object) -> None:
        value = _named_tuple_as_dict(value)
        if isinstance(value, list | tuple):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            for key, child in value.items():
                add(f"{path}/{key}" if path else str(key), child)
        elif value is None:
            return
        elif not path:
            raise SpecError(
                f"Expected a structure with keys, such as a dict or a TensorSpecStruct; got one "
                f"{type(value).__name__}. Give it a key: {{'x': ...}}."
            )
        elif path in flat:
            raise SpecError(f"The key '{path}' occurs twice. Rename one.")
        else:
            flat[path] = value

    add("", spec_structure)
    return flat
