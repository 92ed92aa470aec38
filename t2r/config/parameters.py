"""Which parameters a configurable takes. Gin accepts any name once it sees `**kwargs`."""

import inspect
from collections.abc import Callable
from typing import Any

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def parameters_of(target: Callable[..., Any]) -> tuple[list[str], bool]:
    """The names that `target` takes, and whether that list is complete."""
    is_class = inspect.isclass(target)
    functions = _constructors(target) if is_class else [target]
    names: list[str] = []
    for function in functions:
        if inspect.unwrap(function) is object.__init__:
            return names, True
        parameters = list(inspect.signature(function).parameters.values())[is_class:]
        names += [each.name for each in parameters if each.kind in _NAMED]
        if all(each.kind != each.VAR_KEYWORD for each in parameters):
            return names, True
        code = getattr(inspect.unwrap(function), "__code__", None)
        if not is_class or code is None or "__init__" not in code.co_names:
            break  # The keywords go somewhere other than a base class.
        if {"pop", "get"} & set(code.co_names):
            names += [c for c in code.co_consts if isinstance(c, str) and c.isidentifier()]
    return names, False


def is_switch(target: Callable[..., Any], name: str) -> bool:
    """Whether the default of that parameter is True or False."""
    for function in _constructors(target) if inspect.isclass(target) else [target]:
        if parameter := inspect.signature(function).parameters.get(name):
            return isinstance(parameter.default, bool)
    return False


def _constructors(cls: Any) -> list[Callable[..., Any]]:
    def of(name: str) -> list[Callable[..., Any]]:
        return [getattr(base, name) for base in cls.__mro__[:-1] if name in vars(base)]

    return of("__init__") or of("__new__")
