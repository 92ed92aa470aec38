"""The checkpoints in a folder, found from the files themselves. The state file only adds times."""

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Mapping, Sequence

from google.protobuf import text_format

from t2r import files
from t2r.compat.variables import CheckpointState
from t2r.errors import CheckpointError
from t2r.manifest.export import list_versions
from t2r.manifest.run import CHECKPOINT_BASENAME

STATE_FILE = "checkpoint"
_PART = re.compile(r"(.+)\.(index|data-\d{5}-of-\d{5})")
_SINGLE_FILE = re.compile(r".+\.ckpt(-\d+)?")  # As TensorFlow wrote checkpoints before 1.0.


@dataclasses.dataclass(frozen=True, order=True)
class Checkpoint:
    step: int  # From the name; -1 if that has none.
    time: float
    prefix: str
    metrics: Mapping[str, float] | None = dataclasses.field(default=None, compare=False)

    @property
    def name(self) -> str:
        return os.path.basename(self.prefix)


def prefix_of(path: str) -> str:
    """The prefix that a checkpoint's `.index`, `.data-*` or `.meta` file belongs to."""
    match = _PART.fullmatch(path)
    return match[1] if match else path.removesuffix(".meta")


def step_of(prefix: str) -> int:
    match = re.search(r"-(\d+)$", prefix)
    return int(match[1]) if match else -1


def files_of(prefix: str) -> list[str]:
    """A checkpoint's files, the index first."""
    folder, name = os.path.split(prefix)
    names = [each for each in files.list_dir(folder) if prefix_of(each) == name]
    return [
        os.path.join(folder, each) for each in sorted(names, key=lambda n: n != f"{name}.index")
    ]


def list_checkpoints(folder: str) -> list[Checkpoint]:
    """Every checkpoint that has any file in `folder`, whole or not, oldest first."""
    times = read_state(folder)
    found: dict[str, Checkpoint] = {}
    for name in reversed(files.list_dir(folder)):  # The index before the data, for its time.
        is_part = _PART.fullmatch(name) or _SINGLE_FILE.fullmatch(name)
        if not is_part or (stem := prefix_of(name)) in found:
            continue
        path = os.path.join(folder, name)
        with contextlib.suppress(FileNotFoundError):  # Pruned just now.
            if not files.is_dir(path):
                time = times.get(stem) or files.modified(path)
                found[stem] = Checkpoint(step_of(stem), time, os.path.join(folder, stem))
    return sorted(found.values())


def run_checkpoints(model_dir: str) -> list[Checkpoint]:
    """A run's own checkpoints whose index, the last file to be published, is there."""
    return [each for each in list_checkpoints(model_dir) if is_own(each) and is_published(each)]


def is_own(checkpoint: Checkpoint) -> bool:
    return bool(re.fullmatch(rf"{re.escape(CHECKPOINT_BASENAME)}-\d+", checkpoint.name))


def is_published(checkpoint: Checkpoint) -> bool:
    return files.exists(f"{checkpoint.prefix}.index") or files.exists(checkpoint.prefix)


def no_checkpoint(folder: str) -> CheckpointError:
    found = (
        "holds no checkpoint" if files.exists(folder) else "does not exist, so it has no checkpoint"
    )
    return CheckpointError(f"{folder} {found}. Check the path, or train first.")


def resolve(path: files.PathLike) -> str:
    """The prefix behind a prefix, one of its files, a SavedModel, or a folder (its newest)."""
    path = files.normalize(path)
    files.require_checkpoint_path(path)
    if os.path.basename(path) == "saved_model.pb" or (
        os.path.basename(path) == STATE_FILE and not files.is_dir(path) and not files_of(path)[1:]
    ):
        path = os.path.dirname(path)
    if not files.is_dir(path):
        if not files_of(prefix_of(path)):
            nearby = [each.name for each in list_checkpoints(os.path.dirname(path))]
            hint = f"Its folder has {', '.join(nearby[-5:])}." if nearby else "Check the path."
            raise CheckpointError(f"There is no checkpoint at {path}. {hint}")
        return prefix_of(path)
    if found := list_checkpoints(path):
        return ([each for each in found if is_published(each)] or found)[-1].prefix
    inner = [os.path.join(path, "variables"), *list_versions(path)[-1:]]
    for folder in filter(files.is_dir, inner):
        return resolve(folder)
    raise no_checkpoint(path)


def read_state(folder: str) -> Mapping[str, float]:
    """The save times that the state file lists, by name. It may be missing, damaged or stale."""
    path = os.path.join(folder, STATE_FILE)
    if not files.exists(path) or files.is_dir(path):
        return {}
    return _parse_state(files.read_bytes(path))


@functools.lru_cache(maxsize=8)  # Protobuf parses text slowly, and a folder is listed often.
def _parse_state(text: bytes) -> Mapping[str, float]:
    try:
        state = text_format.Merge(text, CheckpointState())
    except (text_format.ParseError, ValueError):
        return {}
    names = [os.path.basename(each) for each in state.all_model_checkpoint_paths]
    times = state.all_model_checkpoint_timestamps
    return dict(zip(names, times, strict=True)) if len(names) == len(times) else {}


def write_state(folder: str, checkpoints: Sequence[Checkpoint]) -> None:
    """Lists `checkpoints` by relative name, so that the folder can be moved or copied."""
    path = os.path.join(folder, STATE_FILE)
    if not checkpoints:
        files.remove(path)
        return
    state = CheckpointState(
        model_checkpoint_path=checkpoints[-1].name,
        all_model_checkpoint_paths=[each.name for each in checkpoints],
        all_model_checkpoint_timestamps=[each.time for each in checkpoints],
    )
    text = text_format.MessageToString(state)
    if not files.exists(path) or files.read_bytes(path) != text.encode():
        files.write_atomically(path, text)
