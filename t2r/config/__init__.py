"""Reading gin files, and saving what they set."""

from t2r.config.parsing import parse_gin
from t2r.config.saver_hook import GinConfigSaverHook

__all__ = ["GinConfigSaverHook", "parse_gin"]
