"""Lists the gin settings and commands, with the same result on every Python and TensorFlow."""

import argparse
import dataclasses
import inspect
import pathlib
from collections.abc import Callable, Iterator

import gin
from gin.config import Configurable

import t2r.experiment  # noqa: F401  Registers the built-ins.
from t2r.cli.app import build_parser
from t2r.compat import tf
from t2r.compat.gin import CONFIGURABLES, CONSTANTS

ROOT = pathlib.Path(__file__).resolve().parents[2]
REGENERATE = "python tools/update_reference.py"
_BUILT_IN = ("t2r.", "tf.")


@dataclasses.dataclass(frozen=True)
class Setting:
    name: str
    default: str | None
    owner: object  # The function, or the class among the bases, that declares it.


def is_ours(target: object) -> bool:
    return (getattr(target, "__module__", None) or "").startswith("t2r.")


def default_of(parameter: inspect.Parameter) -> str | None:
    """The default as Python text: `...` for a placeholder object, and None if it is required."""
    value = parameter.default
    if value is parameter.empty or value is gin.REQUIRED:
        return None
    if isinstance(value, tf.DType):
        return f"tf.{value.name}"
    if callable(value):
        return value.__name__
    return "..." if repr(value).startswith("<") else repr(value)


def configurables() -> dict[str, Configurable]:
    """Gin's entry for each built-in, by its full name."""
    entries = sorted(CONFIGURABLES.items(), key=lambda item: item[0].rpartition(".")[::2])
    return {name: entry for name, entry in entries if name.startswith(_BUILT_IN)}


def constants() -> list[str]:
    return sorted(name for name, _ in CONSTANTS.items() if name.startswith(_BUILT_IN))


def constructors(cls: type) -> Iterator[tuple[type, Callable[..., object]]]:
    """The constructors of `cls` and its bases, without the copies that gin adds to subclasses."""
    for name in ("__init__", "__new__"):
        found = {
            inspect.unwrap(getattr(base, name)): base
            for base in cls.__mro__[:-1]
            if name in vars(base)
        }
        for function, base in found.items():
            if inspect.isfunction(function):
                yield base, function


def settings(entry: Configurable) -> list[Setting]:
    """What gin may bind, including what a class hands to its bases as `**kwargs`."""
    target, found = entry.wrapped, {}
    is_class = inspect.isclass(target)
    if not is_class and not is_ours(target):
        return []  # An activation, which is only ever referred to.
    for owner, function in constructors(target) if is_class else [(target, target)]:
        parameters = list(inspect.signature(function).parameters.values())
        parameters = parameters[1:] if is_class else parameters
        for each in parameters:
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                found.setdefault(each.name, Setting(each.name, default_of(each), owner))
        if all(each.kind != each.VAR_KEYWORD for each in parameters):
            break
    allowed = set(entry.allowlist or found) - set(entry.denylist or ())
    return [setting for name, setting in found.items() if name in allowed]


def commands(
    parser: argparse.ArgumentParser | None = None, name: str = "t2r"
) -> Iterator[tuple[str, str, list[argparse.Action]]]:
    """The name, description and arguments of `t2r` and of each command under it."""
    parser = parser or build_parser()
    groups = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    yield name, parser.description or "", [each for each in parser._actions if each not in groups]
    for group in groups:
        for word, child in group.choices.items():
            yield from commands(child, f"{name} {word}")
