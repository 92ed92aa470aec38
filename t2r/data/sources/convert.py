"""Recognises a source, and writes its episodes to a store that appears whole or not at all."""

import collections
import contextlib
import dataclasses
import fnmatch
import importlib
import os
from collections.abc import Iterator, Sequence

from tqdm import tqdm

from t2r import files
from t2r.data.episodes.store import find_store
from t2r.data.episodes.writer import EpisodeWriter
from t2r.data.sources.rlds import to_columns
from t2r.data.sources.source import IsWanted, Missing, SourceEpisode
from t2r.errors import ConfigError, DataError, StorageError, missing_extra
from t2r.log import logger

_EPISODES_PER_FILE = 1000
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_EXTRAS = {"h5py": "hdf5", "pyarrow": "lerobot", "av": "lerobot"}
_SKIP = "To import the complete episodes and count the rest, add --skip-missing."


@dataclasses.dataclass
class ImportReport:
    """`skipped` says why for each episode left out; `rounded` has the keys that were float64."""

    format: str
    path: str
    episodes: int = 0
    steps: int = 0
    splits: dict[str, int] = dataclasses.field(default_factory=collections.Counter)
    skipped: list[str] = dataclasses.field(default_factory=list)
    rounded: list[str] = dataclasses.field(default_factory=list)


def import_episodes(
    source: files.PathLike,
    destination: files.PathLike,
    skip_missing: bool = False,
    exclude: Sequence[str] = (),
    jpeg_quality: int | None = None,
) -> ImportReport:
    """Converts LeRobot, robomimic-style HDF5 or `.npz` episodes into a new store.

    Args:
        source: A local file or folder, which is only read.
        destination: A folder that does not exist yet, or is empty.
        skip_missing: Whether to leave out missing and faulty episodes, and not to refuse them.
        exclude: Patterns of the keys to leave out, as the store would name them.
        jpeg_quality: Stores frames as JPEG of this quality, and not as lossless PNG.
    """
    source, destination = files.normalize(source), files.normalize(destination)
    if jpeg_quality is not None and not 1 <= jpeg_quality <= 100:
        raise ConfigError(f"The JPEG quality must be from 1 to 100; got {jpeg_quality}.")
    report = ImportReport(_recognise(source), destination)
    _check_destination(source, destination)
    parent = os.path.dirname(destination)
    keys = _KeyFilter(exclude)
    with _open(report.format, source, keys.is_wanted) as episodes:
        if not skip_missing:
            _refuse_missing(episodes)
        with files.writing_to(parent):
            for leftover in files.leftovers(parent):
                files.remove(leftover)
            with files.scratch_dir(parent) as scratch:
                _write(episodes, scratch, report, skip_missing, keys, jpeg_quality)
                if not report.episodes:
                    raise DataError(
                        " ".join([f"{source} has no complete episode.", *report.skipped[:1]])
                    )
                files.rename(scratch, destination)
            files.sync(parent)
    if report.rounded:
        logger.warning("Rounded from float64 to float32: %s.", ", ".join(report.rounded))
    return report


class _KeyFilter:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._keys: set[str] = set()

    def is_wanted(self, key: str) -> bool:
        self._keys.add(key)
        return not any(_matches(key, pattern) for pattern in self._patterns)

    def refuse_unused_patterns(self) -> None:
        for pattern in self._patterns:
            if not any(_matches(key, pattern) for key in self._keys):
                raise ConfigError(f"--exclude {pattern} matches none of {sorted(self._keys)}.")


def _matches(key: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(key, pattern) or key.startswith(f"{pattern}/")


def _write(
    episodes: Sequence[SourceEpisode],
    folder: str,
    report: ImportReport,
    skip_missing: bool,
    keys: _KeyFilter,
    jpeg_quality: int | None,
) -> None:
    with contextlib.ExitStack() as stack:
        writers = {
            split: stack.enter_context(EpisodeWriter(folder, split, _EPISODES_PER_FILE))
            for split in sorted({split for episode in episodes for split in episode.splits})
        }
        # Off a terminal, the bar is a line of a log: rarely redrawn.
        interval = 0.1 if os.isatty(2) else 10
        for episode in stack.enter_context(
            tqdm(episodes, "Importing", unit="episode", mininterval=interval)
        ):
            try:
                with _blaming_the_source():
                    columns = to_columns(episode.load(), keys.is_wanted, jpeg_quality)
                for split in episode.splits:
                    writers[split]._write_columns(columns)
                    report.splits[split] += 1
            except DataError as error:
                problem = f"{episode.origin}: {error.message}"
                if not skip_missing:
                    raise DataError(
                        f"{problem}\nNothing was imported. {_SKIP} To leave a key out, add "
                        "--exclude KEY."
                    ) from error
                report.skipped.append(problem)
            else:
                report.episodes += 1
                report.steps += len(columns.steps["is_last"])
                report.rounded += [key for key in columns.rounded if key not in report.rounded]
    if report.episodes:
        keys.refuse_unused_patterns()


@contextlib.contextmanager
def _blaming_the_source() -> Iterator[None]:
    """Keeps a failed read from being taken for a failed write."""
    try:
        yield
    except OSError as error:
        raise DataError(f"It cannot be read: {error}") from error


def _refuse_missing(episodes: Sequence[SourceEpisode]) -> None:
    lines = [f"  {e.origin}: {e.load.problem}" for e in episodes if isinstance(e.load, Missing)]
    if lines:
        heading = f"{len(lines)} of {len(episodes)} episodes are incomplete."
        more = [f"  and {len(lines) - 3} more."] if len(lines) > 3 else []
        raise DataError("\n".join([heading, *lines[:3], *more, f"Nothing was imported. {_SKIP}"]))


def _recognise(source: str) -> str:
    """The name of the module that reads `source`."""
    if not os.path.exists(source):
        raise DataError(
            f"There is no local file or folder {source}.{files.near_miss(source)} Check the path."
        )
    if os.path.isdir(source):
        if os.path.exists(os.path.join(source, "meta", "info.json")):
            return "lerobot"
        if any(name.endswith(".npz") for name in files.list_dir(source)):
            return "npz"
        if find_store(source):
            raise DataError(f"{source} is RLDS, which needs no import. Train on it where it is.")
    else:
        with _blaming_the_source(), open(source, "rb") as file:
            head = file.read(4096 + len(_HDF5_SIGNATURE))
        # An HDF5 file may begin with a block of the user's.
        if any(head.startswith(_HDF5_SIGNATURE, start) for start in (0, 512, 1024, 2048, 4096)):
            return "hdf5"
        if head.startswith(b"PK\x03\x04"):
            return "npz"
        files.refuse_lfs_pointer(source, head, "data", DataError)
    raise DataError(
        f"{source} is in no format that t2r imports. Name a LeRobot folder (with meta/info.json), "
        "an HDF5 file, or a folder of .npz files."
    )


def _check_destination(source: str, destination: str) -> None:
    if files.exists(destination) and (not files.is_dir(destination) or files.list_dir(destination)):
        raise StorageError(f"{destination} exists. Choose a new folder, or remove that one.")
    real_source, real_destination = os.path.realpath(source), os.path.realpath(destination)
    if os.path.commonpath([real_source, real_destination]) == real_source:
        raise StorageError(f"{destination} is inside the source. Choose a folder outside it.")


@contextlib.contextmanager
def _open(format_name: str, source: str, is_wanted: IsWanted) -> Iterator[Sequence[SourceEpisode]]:
    """Imports a reader, and so its optional packages, only when a source needs it."""
    try:
        reader = importlib.import_module(f"t2r.data.sources.{format_name}")
        with contextlib.ExitStack() as stack:
            try:
                with _blaming_the_source():
                    episodes = stack.enter_context(reader.open_episodes(source, is_wanted))
            except DataError as error:
                raise DataError(f"{source}: {error.message}") from error
            yield episodes
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _EXTRAS:
            raise
        raise missing_extra(f"Importing {source}", package, _EXTRAS[package]) from error
