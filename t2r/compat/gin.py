"""Gin's private names, and the wording of its errors. This module loads no TensorFlow."""

import contextlib
import re
from collections.abc import Iterator

from t2r.errors import ConfigError

_IN_CALL = "\n  In call to configurable"  # Gin appends this to any error that passes through it.
_REQUIRED = r"Required bindings for `(?P<name>.+)` not provided in config: (?P<missing>\[.*\])"
_UNSET = (
    r"missing \d+ required.*\n +No values supplied by Gin or caller for arguments: "
    rf"(?P<missing>\[.+\])(?:\n.*){{2}}{_IN_CALL} '(?P<name>.+?)'"
)


@contextlib.contextmanager
def blaming(setting: str) -> Iterator[None]:
    """Reports a configurable's complaint about its arguments as a mistake in `setting`."""
    try:
        yield
    except (TypeError, ValueError) as error:
        cause, is_from_gin, _ = str(error).partition(_IN_CALL)
        if not is_from_gin:
            raise
        raise ConfigError(f"{setting} is wrong: {cause}") from error


@contextlib.contextmanager
def explaining_gin() -> Iterator[None]:
    """Reports a binding that was left out as the user's mistake. Gin reports it like a bug."""
    try:
        yield
    except (RuntimeError, TypeError) as error:
        text = str(error)
        if abstract := re.match(r"Can't instantiate abstract class .*", text):
            raise ConfigError(f"{abstract[0]}. Define what is missing.") from error
        if f"{_IN_CALL} 'create_default_exporters'" in text and "'t2r_model'" in text:
            raise ConfigError(
                "Write create_exporters_fn = @create_default_exporters without parentheses."
            ) from error
        if not (found := re.search(_REQUIRED, text) or re.search(_UNSET, text)):
            raise
        name, missing = found["name"], found["missing"]
        raise ConfigError(
            f"{name} needs a value for {missing}. Bind it: {name}.PARAMETER = ..."
        ) from error
