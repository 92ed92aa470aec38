"""Chooses the videos that go into the page, within a limit on its size."""

import dataclasses
import itertools
import os
from collections.abc import Sequence

from t2r import files
from t2r.manifest.run import video_step
from t2r.report.notes import noting
from t2r.report.run import ShownRun, eval_names

_BUDGET = 15_000_000  # Base64 makes that 20 MB.
_MOST_OF_A_FOLDER = 4


@dataclasses.dataclass(frozen=True)
class ShownVideo:
    name: str
    step: int | None
    content: bytes


def choose(
    runs: Sequence[ShownRun], notes: list[str]
) -> list[tuple[ShownRun, str, list[ShownVideo]]]:
    """The videos by run and folder. Each folder gets its newest in before any gets a second."""
    folders = [
        (run, folder, _list(os.path.join(run.model_dir, folder), notes))
        for run in runs
        for folder in ("", *eval_names(run.model_dir))
    ]
    queues = [[(run, folder, n) for n in _spread(names)] for run, folder, names in folders]
    room, contents = _BUDGET, {}
    for run, folder, name in filter(None, itertools.chain(*itertools.zip_longest(*queues))):
        with noting(notes, path := os.path.join(run.model_dir, folder, name)):
            if files.size(path) <= room:
                contents[path] = files.read_bytes(path)
                room -= len(contents[path])
    videos = []
    for run, folder, names in folders:
        parent = os.path.join(run.model_dir, folder)
        paths = {name: os.path.join(parent, name) for name in names}
        shown = [
            ShownVideo(n, video_step(n), contents[p]) for n, p in paths.items() if p in contents
        ]
        videos += [(run, folder, shown)] if shown else []
        if len(shown) < len(names):
            notes.append(
                f"Left out: {len(names) - len(shown)} of the {len(names)} videos in "
                f"{parent.rstrip('/')}. A page holds {_MOST_OF_A_FOLDER} of each folder, and "
                f"{_BUDGET // 10**6} MB in all."
            )
    return videos


def _list(folder: str, notes: list[str]) -> list[str]:
    names = []
    with noting(notes, folder):
        names = [name for name in files.list_dir(folder) if name.endswith(".mp4")]
    return sorted(names, key=lambda name: video_step(name) or 0)


def _spread(names: list[str]) -> list[str]:
    """Evenly spaced, from the last back to the first."""
    turns = range(_MOST_OF_A_FOLDER - 1, -1, -1)
    places = (round(turn * (len(names) - 1) / (_MOST_OF_A_FOLDER - 1)) for turn in turns)
    return [names[place] for place in dict.fromkeys(places) if names]
