"""Which parameters a configurable takes. Gin accepts any name once it sees `**kwargs`."""

import inspect
from collections.abc import Callable

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def parameters_of(target: Callable[..., object]) -> tuple[list[str], bool]:
    """The names that `target` takes, and whether that list is complete."""
    is_class = inspect.isclass(target)
    names: list[str] = []
    for function in _functions(target):
        if inspect.unwrap(function) is object.__init__:
            return names, True
        parameters = list(inspect.signature(function).parameters.values())
        parameters = parameters[1:] if is_class else parameters
        names += [each.name for each in parameters if each.kind in _NAMED]
        if all(each.kind != each.VAR_KEYWORD for each in parameters):
            return names, True
        code = getattr(inspect.unwrap(function), "__code__", None)
        if not is_class or code is None or "__init__" not in code.co_names:
            break  # The keywords go somewhere other than a base class.
        if {"pop", "get"} & set(code.co_names):
            names += [c for c in code.co_consts if isinstance(c, str) and c.isidentifier()]
    return names, False


def is_switch(target: Callable[..., object], name: str) -> bool:
    """Whether the default of that parameter is True or False."""
    for function in _functions(target):
        if parameter := inspect.signature(function).parameters.get(name):
            return isinstance(parameter.default, bool)
    return False


def _functions(target: Callable[..., object]) -> list[Callable[..., object]]:
    """A function itself, or the constructors of a class and of its bases."""
    if not isinstance(target, type):
        return [target]
    bases = target.__mro__[:-1]

    def named(name: str) -> list[Callable[..., object]]:
        return [getattr(base, name) for base in bases if name in vars(base)]

    return named("__init__") or named("__new__")
