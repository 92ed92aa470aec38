"""Gymnasium's types, for annotations. It is an extra, so naming them must not import it."""

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import gymnasium

Env: TypeAlias = "gymnasium.Env"
Space: TypeAlias = "gymnasium.Space"
