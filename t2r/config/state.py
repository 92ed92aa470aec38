"""Questions about the gin config that is loaded."""

import copy
import os
import re
import sys
import sysconfig
from collections.abc import Callable
from typing import Any, TypeVar

import gin

from t2r.compat.gin import BINDINGS, CONFIGURABLES, IMPORTS

T = TypeVar("T")


def _bindings(configurable: object) -> dict[str, object]:
    """The bindings in the current scope, not yet evaluated. Empty if gin does not know it."""
    # `gin.get_bindings` cannot find a class by what `external_configurable` returned for it.
    for selector, entry in CONFIGURABLES.items():
        if entry.wrapper is configurable:
            return gin.get_bindings(selector, resolve_references=False)
    return {}


def bound_values(configurable: object) -> dict[str, Any]:
    """What a configurable's parameters are bound to. Copying is what evaluates `@name()`."""
    return copy.deepcopy(_bindings(configurable))


def bound_value(configurable: object, parameter: str) -> Any:
    """What one parameter is bound to, or None. The other bindings are not evaluated."""
    return copy.deepcopy(_bindings(configurable).get(parameter))


def bound_parameters(selector: str) -> list[str]:
    """The parameters of a configurable, by its full name, that are bound in any scope."""
    return sorted({p for (_, name), values in BINDINGS.items() if name == selector for p in values})


def call_with_defaults(configurable: Callable[..., T], **defaults: object) -> T:
    """Calls a configurable, passing each of `defaults` unless gin binds that parameter."""
    bound = _bindings(configurable)
    return configurable(**{name: value for name, value in defaults.items() if name not in bound})


def module_paths() -> list[str]:
    """The folders, other than those of installed packages, that gin's imports were found in."""
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    folders = set()
    for statement in IMPORTS:
        package = sys.modules.get(statement.module.partition(".")[0])
        paths = getattr(package, "__path__", None) or [getattr(package, "__file__", None)]
        folders |= {os.path.dirname(os.path.abspath(path)) for path in paths if path}
    return sorted(folder for folder in folders if not folder.startswith(installed))


def settings_of(config_text: str) -> dict[str, str]:
    """The bindings in the output of `gin.config_str`, as text."""
    joined = re.sub(r"( \\)?\n +", " ", config_text)
    return dict(re.findall(r"^([\w./]+) = (.*)$", joined, flags=re.MULTILINE))


def changed_settings(old_text: str, new_text: str) -> list[str]:
    """One line for each binding that differs, with the old value and the new."""
    old, new = settings_of(old_text), settings_of(new_text)
    return [
        f"{name}: {old.get(name, '(not set)')} -> {new.get(name, '(not set)')}"
        for name in sorted(old | new)
        if old.get(name) != new.get(name)
    ]
