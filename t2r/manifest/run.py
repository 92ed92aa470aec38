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
    """The latest start at or before `step`: the one that a checkpoint of that step belongs to."""
    return next((start for start in reversed(read_starts(model_dir)) if start.step <= step), None)
