"""Gin's `whitelist=` and `blacklist=`, which version 0.5 knows only by their new names."""

import functools
from collections.abc import Callable
from types import ModuleType

from t2r.compat.gin_tf import share_tensorflow_names
from t2r.compat.import_hooks import when_imported

_RENAMED = {"whitelist": "allowlist", "blacklist": "denylist"}


@functools.cache
def supply() -> None:
    share_tensorflow_names()
    when_imported("gin", _accept_old_keywords)


def _accept_old_keywords(gin: ModuleType) -> None:
    for name in ("configurable", "external_configurable", "register"):
        function = _renaming(getattr(gin, name))
        setattr(gin, name, function)
        setattr(gin.config, name, function)


def _renaming(function: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(function)
    def renamed(*args: object, **kwargs: object) -> object:
        old = {new: kwargs.pop(name) for name, new in _RENAMED.items() if name in kwargs}
        return function(*args, **kwargs, **old)

    return renamed
