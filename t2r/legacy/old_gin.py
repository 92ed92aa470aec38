"""What gin 0.5 lost: `whitelist=`, `blacklist=`, and includes from a folder with no `__init__`."""

import functools
import importlib.util
import os
from collections.abc import Callable
from types import ModuleType

from t2r.compat.gin_tf import share_tensorflow_names
from t2r.compat.import_hooks import when_imported

_RENAMED = {"whitelist": "allowlist", "blacklist": "denylist"}


@functools.cache
def supply() -> None:
    share_tensorflow_names()
    when_imported("gin", _accept_old_keywords)
    when_imported("gin.resource_reader", _read_namespace_packages)


def _read_namespace_packages(reader: ModuleType) -> None:
    """Gin looks for `a/b/c.gin` beside `a.b`'s `__init__.py`, and crashes if there is none."""
    locate = reader._parse_config_path

    def locate_anywhere(config_path: str) -> str:
        folder, name = os.path.split(config_path)
        spec = importlib.util.find_spec(folder.replace("/", "."))
        if spec is None or spec.origin:
            return locate(config_path)
        paths = (os.path.join(each, name) for each in spec.submodule_search_locations or ())
        return next(filter(os.path.isfile, paths), config_path)

    vars(reader)["_parse_config_path"] = locate_anywhere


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
