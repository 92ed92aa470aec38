"""Checks of the gin settings that several loops have."""

from collections.abc import Collection
from typing import Any

from t2r.errors import ConfigError


def require_counts(owner: str, optional: Collection[str] = (), **counts: Any) -> None:
    """Each is a whole number above 0. Those in `optional` may be None."""
    for name, count in counts.items():
        if count is None and name in optional:
            continue
        if not isinstance(count, int) or count < 1:
            raise ConfigError(f"{owner}.{name} is {count!r}; expected a whole number above 0.")
