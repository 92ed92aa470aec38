"""Makes `import tensorflow` give the version 1 API, in the user's code only."""

import builtins
import functools
import glob
import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from types import FrameType, ModuleType

from t2r import compat
from t2r.compat.import_hooks import when_imported

# Packages that are the user's even if they are installed: the one that `t2r run -m` names.
OWN_PACKAGES = {"__main__", "__mp_main__"}

_V1 = "tensorflow.compat.v1"


@functools.cache
def supply() -> None:
    when_imported("tensorflow", lambda _: compat.tf1.disable_v2_behavior())
    plain_import = builtins.__import__

    # A finder could not do this, since only the first import of a module reaches one.
    def import_(
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        try:
            is_tensorflow = not level and name.partition(".")[0] == "tensorflow"
            if not is_tensorflow or not _is_users(sys._getframe(1)):
                return plain_import(name, globals, locals, fromlist, level)
            if name == "tensorflow":
                return _tensorflow_1()
            if _is_in_version_1(name.split(".")[1]):
                name = _V1 + name.removeprefix("tensorflow")
            module = plain_import(name, globals, locals, fromlist, level)
            return module if fromlist else _tensorflow_1()
        except BaseException as error:
            # Leaves this function out of the user's traceback.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise

    builtins.__import__ = import_


def _is_in_version_1(name: str) -> bool:
    # Version 1 has a `compat` too, but with further copies of the APIs, which lack the Estimator.
    if name in ("compat", "contrib", "core", "python"):
        return False
    return hasattr(importlib.import_module(_V1), name)


@functools.cache
def _tensorflow_1() -> ModuleType:
    """`tf.compat.v1`, and also the packages beside it, such as `tensorflow.python`."""
    real, v1 = importlib.import_module("tensorflow"), importlib.import_module(_V1)

    def find(name: str) -> object:
        if _is_in_version_1(name):
            return getattr(v1, name)
        if beside := sys.modules.get(f"tensorflow.{name}"):
            return beside
        cure = f" Version 2 has it: tf.compat.v2.{name}." if name in vars(real) else ""
        raise AttributeError(f"module 'tensorflow' has no attribute {name!r} in version 1.{cure}")

    def names() -> list[str]:
        return [*dir(v1), "contrib", "estimator"]

    module = ModuleType("tensorflow", real.__doc__)
    for name in ("__file__", "__package__", "__path__", "__spec__"):
        setattr(module, name, getattr(real, name))
    vars(module).update(__getattr__=find, __dir__=names, contrib=real.contrib)
    return module


def _is_users(frame: FrameType) -> bool:
    """Whether running code belongs to the program, and not to a library."""
    name, file = str(frame.f_globals.get("__name__")), frame.f_globals.get("__file__")
    package = name.partition(".")[0]
    if package in ("t2r", "tensorflow", "importlib"):
        return False
    if package in OWN_PACKAGES:
        return True
    if not isinstance(file, str):  # Code in an `exec` belongs to whoever runs it.
        return frame.f_back is None or _is_users(frame.f_back)
    file = os.path.abspath(file)
    if {"site-packages", "dist-packages"} & set(file.split(os.sep)):
        return False
    folders = (os.path.join(os.path.abspath(entry), "") for entry in sys.path)
    return not any(file in _installed_in(folder) for folder in folders if file.startswith(folder))


@functools.cache
def _installed_in(folder: str) -> frozenset[str]:
    """The files that `pip install --target` put in a folder."""
    files: set[str] = set()
    for record in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD")):
        with open(record, encoding="utf-8") as lines:
            files.update(os.path.join(folder, line.rsplit(",", 2)[0]) for line in lines)
    return frozenset(files)
