"""Checks on the macros of a config, once all of it is read."""

import dataclasses
import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from gin import config as gin_config

from t2r.config.parameters import parameters_of
from t2r.config.syntax import Source
from t2r.errors import ConfigError, did_you_mean
from t2r.log import logger

MACRO = "gin.macro"


@dataclasses.dataclass(frozen=True)
class Bound:
    value: Any
    source: Source
    where: str


Bindings = Mapping[tuple[str, str, str], Bound]  # By scope, selector and parameter.


def _names_in(value: Any, selector: str = MACRO) -> Iterator[str]:
    for reference in gin_config.iterate_references(value):
        if reference.selector == selector:
            yield "/".join(reference.scopes)


def require_values(bindings: Bindings) -> None:
    """Each macro that is used leads to a value."""
    defined = {scope for scope, selector in gin_config._CONFIG if selector == MACRO}
    for (scope, selector, parameter), bound in bindings.items():
        for name in _names_in(bound.value):
            if name not in defined:
                raise ConfigError(
                    f"{bound.where}\n  {name} has no value.{did_you_mean(name, defined)} "
                    f"Give it one, as in: --gin_bindings \"{name}='...'\""
                )
            if (name, MACRO) == (scope, selector):
                raise ConfigError(
                    f"{bound.where}\n  A macro has only its last value, so {name} cannot build on "
                    "itself. Write the whole value."
                )
        if "gin.REQUIRED" in _names_in(bound.value, "gin.constant"):
            name = scope if selector == MACRO else f"{selector}.{parameter}"
            raise ConfigError(
                f"{bound.where}\n  {name} is required. Give it a value, as in: "
                f"--gin_bindings \"{name}='...'\""
            )


def report_unused(bindings: Bindings) -> None:
    """To gin, `STEP = 5` and `max_train_steps = 5` are new macros, which change nothing."""
    used = set(_names_in(gin_config._CONFIG))
    for (name, selector, _), bound in bindings.items():
        if selector != MACRO or name in used or bound.source.is_saved:
            continue
        meant = _meant_by(name, used)
        cure = f"Did you mean '{meant}'?" if meant else "To set a parameter, write NAME.parameter."
        message = f"{bound.where}\n  Nothing uses %{name}, so this changes nothing. {cure}"
        if meant and not bound.source.path:
            raise ConfigError(message)
        if meant or not bound.source.path:  # A file may well hold spare macros.
            logger.warning("%s", message)


def _meant_by(name: str, used: set[str]) -> str | None:
    folded = {each.casefold(): each for each in sorted(used)}
    if nearest := difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.8):
        return folded[nearest[0]]
    for _, selector in gin_config._CONFIG:
        if selector != MACRO and name in parameters_of(gin_config._REGISTRY[selector].wrapped)[0]:
            return f"{gin_config._REGISTRY.minimal_selector(selector)}.{name}"
    return None
