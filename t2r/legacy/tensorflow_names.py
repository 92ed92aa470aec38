"""Puts `estimator` and `contrib` back in TensorFlow. Each loads when it is first used."""

import functools
import importlib
import sys
from types import ModuleType

from t2r.compat.import_hooks import import_through, serve, when_imported
from t2r.legacy.contrib import modules

_ESTIMATOR = "tensorflow_estimator.python.estimator"
_ESTIMATOR_PATHS = {
    "tensorflow.estimator": f"{_ESTIMATOR}.api._v2.estimator",
    "tensorflow.compat.v1.estimator": f"{_ESTIMATOR}.api._v1.estimator",
    "tensorflow.compat.v2.estimator": f"{_ESTIMATOR}.api._v2.estimator",
    "tensorflow.python.estimator": _ESTIMATOR,
}
_RENAMED = {f"{_ESTIMATOR}.keras": f"{_ESTIMATOR}.keras_lib"}


@functools.cache
def supply() -> None:
    if "tensorflow" in sys.modules:  # It has chosen its Keras already.
        importlib.import_module("t2r.compat.keras").use_legacy_keras()
    import_through("tf_slim", "t2r.compat.slim")
    import_through("tensorflow_estimator", "t2r.compat.estimator")
    for root in modules.ROOTS:
        serve(root, modules.import_old)
    when_imported("tensorflow", _extend)


def _extend(tf: ModuleType) -> None:
    for old, new in _ESTIMATOR_PATHS.items():
        serve(old, functools.partial(_import_estimator, old, new))
    _add_lazily(tf, "tensorflow")
    for version in ("v1", "v2"):
        # The attribute and the imported module are two objects made from one file.
        name = f"tensorflow.compat.{version}"
        _add_lazily(getattr(tf.compat, version), name)
        _add_lazily(importlib.import_module(name), name)


def _import_estimator(old: str, new: str, name: str) -> ModuleType:
    name = new + name.removeprefix(old)
    return importlib.import_module(_RENAMED.get(name, name))


def _add_lazily(module: ModuleType, import_name: str) -> None:
    sources = {"estimator": f"{import_name}.estimator", "contrib": "tensorflow.contrib"}

    def find(name: str) -> ModuleType:
        if name not in sources:
            raise AttributeError(f"module {import_name!r} has no attribute {name!r}")
        return importlib.import_module(sources[name])

    module.__getattr__ = find  # type: ignore[method-assign]
