"""A run's checkpoints and exports, and which of them are the best."""

import contextlib
import dataclasses
import os

from t2r import files
from t2r.checkpoints.folder import files_of, is_published, list_checkpoints
from t2r.checkpoints.reader import fingerprint
from t2r.manifest import export
from t2r.manifest.run import BEST, RunDirectory
from t2r.report.notes import noting

_MOST_ROWS = 30  # Of one folder, besides the best.


@dataclasses.dataclass(frozen=True)
class ShownWeights:
    """A checkpoint or an export, as a row of a table."""

    name: str  # Its path in the run directory.
    step: int | None
    time: float
    size: int
    is_best: bool
    weights: str | None = None  # The fingerprint of an export's checkpoint.
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)


def read_exports(model_dir: str, notes: list[str]) -> list[ShownWeights]:
    """Newest first in each folder. The best is the newest of `export/best`."""
    found = []
    for kind, folder in RunDirectory(model_dir).export_dirs().items():
        versions = export.list_versions(folder)[::-1]
        _note_excess(notes, folder, len(versions), "versions")
        for version in versions[:_MOST_ROWS]:
            problems: list[str] = []
            with noting(problems, version):
                found.append(_export(version, model_dir, kind == BEST and version == versions[0]))
            notes += problems if files.exists(version) else []  # Or it was pruned just now.
    return found


def _export(version: str, model_dir: str, is_best: bool) -> ShownWeights:
    paths = [os.path.join(version, name) for name in export.walk(version)]
    is_plain = export.is_version(version) and not any("assets.extra/t2r_" in p for p in paths)
    manifest = export.Manifest({}, {}, None) if is_plain else export.read_manifest(version)
    return ShownWeights(
        version.removeprefix(model_dir).lstrip("/"),
        manifest.global_step,
        files.modified(version),
        sum(map(files.size, paths)),
        is_best,
        manifest.checkpoint,
        manifest.metrics,
    )


def read_checkpoints(
    model_dir: str, best: ShownWeights | None, notes: list[str]
) -> list[ShownWeights]:
    """Newest first. The best has the weights of the best export, and not only its step."""
    found = []
    for folder in (model_dir, RunDirectory(model_dir).policies.model_dir):
        checkpoints = [each for each in reversed(list_checkpoints(folder)) if is_published(each)]
        _note_excess(notes, folder, len(checkpoints), "checkpoints")
        for position, each in enumerate(checkpoints):
            with noting(notes, each.prefix), contextlib.suppress(IndexError):  # Pruned just now.
                is_best = bool(
                    best and each.step == best.step and fingerprint(each.prefix) == best.weights
                )
                if (position < _MOST_ROWS or is_best) and (paths := files_of(each.prefix)):
                    name = each.prefix.removeprefix(model_dir).lstrip("/")
                    step = each.step if each.step >= 0 else None
                    found.append(
                        ShownWeights(name, step, each.time, sum(map(files.size, paths)), is_best)
                    )
    return found


def _note_excess(notes: list[str], folder: str, count: int, what: str) -> None:
    if count > _MOST_ROWS:
        notes.append(f"Of the {count} {what} in {folder}, the newest {_MOST_ROWS} are listed.")
