"""Reading gin files, and saving what they set."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from t2r.config.saver_hook import GinConfigSaverHook

__all__ = ["GinConfigSaverHook"]


def __getattr__(name: str) -> type:
    """Only the hook needs TensorFlow, so a slip in a gin file is reported before that loads."""
    if name != "GinConfigSaverHook":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from t2r.config.saver_hook import GinConfigSaverHook

    return GinConfigSaverHook
