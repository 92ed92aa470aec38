"""The gin settings of each start of a run, read as text: nothing in them is imported or run."""

import dataclasses
import itertools
import os
from collections.abc import Sequence

from t2r import files
from t2r.config.state import settings_of
from t2r.manifest.run import OPERATIVE_CONFIG, RunDirectory, Start


@dataclasses.dataclass(frozen=True)
class Config:
    file: str
    text: str
    settings: dict[str, str]


def _read(path: str) -> Config:
    text = files.read_bytes(path).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    return Config(os.path.basename(path), text, settings_of(text))


def configs_of_starts(
    model_dir: str, starts: Sequence[Start], notes: list[str]
) -> list[Config | None]:
    configs: list[Config | None] = [None] * len(starts)
    for step in dict.fromkeys(start.step for start in starts):
        path = RunDirectory(model_dir).config_file(step)
        if not files.exists(path):
            continue
        replaced = itertools.takewhile(files.exists, (f"{path}.{n}" for n in itertools.count(1)))
        versions = [_read(each) for each in [*replaced, path]]
        numbers = [n for n, start in enumerate(starts) if start.step == step]
        for position, number in enumerate(numbers):
            configs[number] = versions[min(position, len(versions) - 1)]
        configs[numbers[-1]] = versions[-1]
        # A start that changes nothing leaves no file of its own.
        if 1 < len(versions) < len(numbers):
            notes.append(
                f"{len(numbers)} starts share {len(versions)} versions of {path}, so a change may "
                "have come at a later one of them than is shown."
            )
    return configs


def newest_operative_config(model_dir: str) -> Config | None:
    """All that a run has if it was not started by t2r."""
    path = RunDirectory(model_dir).newest_config_file(OPERATIVE_CONFIG)
    return _read(path) if path else None


def differences(configs: Sequence[Config]) -> dict[str, list[str | None]]:
    """For each setting that is not the same in all, its value in each; None where it is not set."""
    names = sorted({name for config in configs for name in config.settings}, key=str.casefold)
    rows = {name: [config.settings.get(name) for config in configs] for name in names}
    return {name: values for name, values in rows.items() if len(set(values)) > 1}
