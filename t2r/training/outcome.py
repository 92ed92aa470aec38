"""What a finished call reports."""

import dataclasses
import os

from t2r import files
from t2r.manifest.export import list_versions


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Where a run stands."""

    model_dir: str
    step: int
    checkpoint: str
    metrics: dict[str, float]  # Of that checkpoint, if it was evaluated.
    exports: dict[str, str]  # The newest version in each folder of `export/`.


def newest_exports(model_dir: str) -> dict[str, str]:
    root = os.path.join(model_dir, "export")
    return {
        name: path
        for name in files.list_dir(root)
        for path in list_versions(os.path.join(root, name))[-1:]
    }
