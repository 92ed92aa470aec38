"""The errors that a user can cause and cure. The command line prints them without a traceback."""

import difflib
from collections.abc import Collection, Iterable
from typing import Any

__all__ = [
    "CheckpointError",
    "ConfigError",
    "DataError",
    "ExportError",
    "InstallError",
    "ModelError",
    "NonFiniteError",
    "SpecError",
    "StorageError",
    "T2RError",
]


class T2RError(Exception):
    """Says what was found, where, and what to do."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        # gin appends its call stack to str(error); this stays as it was written.
        self.message = message


class ConfigError(T2RError, ValueError):
    """A gin file, binding, flag or argument is wrong."""


class SpecError(T2RError, ValueError):
    """A spec is malformed, or tensors do not match it."""


class DataError(T2RError, ValueError):
    """Input data is missing, damaged or unlike its specs."""


class ModelError(T2RError, ValueError):
    """A model's method returned something other than what t2r expects."""


class CheckpointError(T2RError, ValueError):
    """A checkpoint is missing or damaged, or does not fit the model."""


class ExportError(T2RError, ValueError):
    """An export cannot be made, found or loaded."""


class NonFiniteError(T2RError, ArithmeticError):
    """The loss or a variable is NaN or infinite."""


class StorageError(T2RError, OSError):
    """A folder cannot be written, or is in use."""


class InstallError(T2RError, ImportError):
    """A package is missing, or has a version that t2r does not support."""


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `name`, or '' if none is near."""
    nearest = difflib.get_close_matches(name, list(choices), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def require_instance(value: Any, kind: type, setting: str) -> Any:
    if not isinstance(value, kind):
        raise ConfigError(
            f"{setting} is {value!r}; expected an instance of {kind.__name__}. "
            "In gin, write @Name() with the parentheses."
        )
    return value


def require_counts(owner: str, optional: Collection[str] = (), **counts: Any) -> None:
    """Each of these settings is a whole number above 0. Those in `optional` may be None."""
    for name, count in counts.items():
        if count is None and name in optional:
            continue
        if isinstance(count, bool) or not isinstance(count, int) or count < 1:
            expected = "a whole number above 0" + ", or None" * (name in optional)
            raise ConfigError(f"{owner}.{name} is {count!r}; expected {expected}.")


def missing_extra(purpose: str, package: str, extra: str) -> InstallError:
    """The error for an optional package that is not installed."""
    return InstallError(
        f"{purpose} needs {package}, which is in the extra '{extra}'. "
        f"In the t2r checkout, run: pip install '.[{extra}]'"
    )
