"""`run.json`: one entry for each time that training was started in a run directory."""

import dataclasses
import os

from t2r import files
from t2r.errors import ConfigError
from t2r.manifest.versioned import read_versioned, write_versioned

_FILE, _VERSION = "run.json", 1


@dataclasses.dataclass(frozen=True)
class Start:
    step: int
    time: float
    module_paths: list[str]  # Where the modules that the config imports were found.
    optional_features: list[str]  # Those that the training data had; an export takes the same.
    model_is_from_gin: bool = True  # If not, the config says nothing true about it.

    @property
    def config_file(self) -> str:
        return f"config-{self.step}.gin"


def read_starts(model_dir: str) -> list[Start]:
    path = os.path.join(model_dir, _FILE)
    if not files.exists(path):
        return []
    return [Start(**start) for start in read_versioned(path, _VERSION, ConfigError)["starts"]]


def add_start(model_dir: str, start: Start) -> None:
    starts = [dataclasses.asdict(each) for each in [*read_starts(model_dir), start]]
    write_versioned(os.path.join(model_dir, _FILE), _VERSION, {"starts": starts})


def start_behind(model_dir: str, step: int) -> Start | None:
    """The start that trained up to `step`; failing that, the one that began at it."""
    starts = read_starts(model_dir)
    candidates = [each for each in starts if each.step < step] or [
        each for each in starts if each.step == step
    ]
    return candidates[-1] if candidates else None
