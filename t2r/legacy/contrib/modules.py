"""Makes the modules of `tf.contrib` from the table, and explains the names that it lacks."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType

from t2r.errors import did_you_mean
from t2r.legacy.contrib.successors import successor_of
from t2r.legacy.contrib.table import TABLE

ROOTS = ("tensorflow.contrib", "tensorflow_estimator.contrib")

_ABSENT = object()


class _OldModule(ModuleType):
    """A module whose members are looked up in their new homes when they are first used."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__path__: list[str] = []
        self.__spec__ = ModuleSpec(name, None, is_package=True)

    def __getattr__(self, name: str) -> object:
        if name == "__all__":
            return dir(self)
        if name.startswith("__"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        value = _member(self.__name__, name)
        if value is _ABSENT:
            raise AttributeError(_explain(self.__name__, name), name=name, obj=None)
        vars(self)[name] = value
        return value

    def __setattr__(self, name: str, value: object) -> None:
        # Importing the module `ops.arg_scope` must not hide the function `ops.arg_scope`.
        if value is None or value is not sys.modules.get(f"{self.__name__}.{name}"):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        path = _path(self.__name__)
        names = set(_children(path))
        for source, listed in _sources(path):
            names.update(listed or (n for n in dir(_resolve(source)) if not n.startswith("_")))
        return sorted(names)


_old_module = functools.cache(_OldModule)


def import_old(name: str) -> ModuleType:
    """The module that `import name` gives, for a name under one of `ROOTS`."""
    if name in ROOTS:
        return _old_module(name)
    parent, _, child = name.rpartition(".")
    if not isinstance(sys.modules[parent], _OldModule):
        return importlib.import_module(f"{sys.modules[parent].__name__}.{child}")
    found = _submodule(parent, child) or _member(parent, child)
    if not isinstance(found, ModuleType):
        # With `name=`, `from parent import child` would replace this message by Python's own.
        raise ModuleNotFoundError(_explain(parent, child))
    return found


def _path(module: str) -> str:
    """A module's key in the table."""
    return module.partition(".contrib")[2].removeprefix(".")


def _children(path: str) -> set[str]:
    prefix = f"{path}." if path else ""
    return {key.removeprefix(prefix).partition(".")[0] for key in TABLE if key.startswith(prefix)}


def _sources(path: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each of a module's new homes, with the new name for each old one, if those are listed."""
    for line in TABLE.get(path, ()):
        source, _, names = line.partition(":")
        yield source, {n.partition("=")[0]: n.rpartition("=")[2] for n in names.split()}


def _resolve(source: str) -> object:
    if source.startswith("tf."):
        return functools.reduce(getattr, source.split(".")[1:], sys.modules["tensorflow"])
    return importlib.import_module(source, __package__)


def _member(module: str, name: str) -> object:
    if name not in _children(_path(module)):
        for source, listed in _sources(_path(module)):
            if not listed or name in listed:
                value = getattr(_resolve(source), listed.get(name, name), _ABSENT)
                if value is not _ABSENT:
                    return value
    return _submodule(module, name) or _ABSENT


def _submodule(module: str, name: str) -> ModuleType | None:
    if name in _children(_path(module)):
        return _old_module(f"{module}.{name}")
    for source, listed in _sources(_path(module)):
        if listed or source.startswith("tf.") or not hasattr(_resolve(source), "__path__"):
            continue
        if importlib.util.find_spec(f"{source}.{name}"):
            return importlib.import_module(f"{source}.{name}")
    return None


def _explain(module: str, name: str) -> str:
    path = f"{_path(module)}.{name}".removeprefix(".")
    cure = successor_of(path) or did_you_mean(name, dir(_old_module(module))).strip()
    return (
        f"tf.contrib.{path} is not among the names that t2r supplies, and TensorFlow 2 has no "
        f"tf.contrib. {cure or 'Copy its source from TensorFlow 1.15 into your program.'}"
    )
