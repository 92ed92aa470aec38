"""Appending episodes to a store.

A shard is written under a hidden name and renamed; then `dataset_info.json` is replaced to list
it. No listed file ever changes, so a reader needs no lock, and a crash leaves a valid store.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Self

import filelock
from numpy.typing import ArrayLike

from t2r import files
from t2r.compat import tf
from t2r.compat.messages import as_os_errors
from t2r.data.episodes import store
from t2r.data.episodes.encoding import EpisodeColumns
from t2r.data.episodes.schema import Json, Schema
from t2r.errors import ConfigError, DataError, StorageError, require_positive
from t2r.log import logger

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}"
_MAX_SHARDS = 99_999  # With one more, TFDS would expect six digits in every shard's name.
_FULL_SHARD_BYTES = 256 << 20


class EpisodeWriter:
    """Appends episodes to a store, which the first episode creates. Use it in a `with` block.

    Args:
        path: The store's folder. Other processes may read it and write to it meanwhile.
        split: The split that the episodes join.
        episodes_per_file: How many episodes share a file. With 1, an episode is on the disk when
            `write` returns. With more, a killed writer loses the episodes of its unfinished file.
    """

    def __init__(
        self, path: files.PathLike, split: str = "train", episodes_per_file: int = 1
    ) -> None:
        if not re.fullmatch(r"[\w-]*[^\W_][\w-]*", split, re.ASCII) or split == "all":
            raise ConfigError(
                f"'{split}' cannot name a split. Use letters, digits, '_' and '-', and not 'all'."
            )
        require_positive(episodes_per_file, "episodes_per_file")
        self._path = files.normalize(path)
        self._split = split
        self._episodes_per_file = episodes_per_file
        self._schema: Schema | None = None
        self._shard: _OpenShard | None = None
        self._rounded: set[str] = set()
        self._refuse_other_content()
        with self._writing():
            files.make_dirs(self._path)
            for leftover in files.leftovers(self._path):
                files.remove(leftover)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(
        self, steps: Mapping[str, ArrayLike], metadata: Mapping[str, ArrayLike] | None = None
    ) -> None:
        """Appends one episode. If it does not fit the store, nothing is changed.

        Args:
            steps: Arrays by flat key, with time as the first dimension. The last step holds the
                final observation. `is_first`, `is_last` and `is_terminal` are added if absent.
            metadata: Numbers, flags or text about the whole episode, such as `success`.
        """
        try:
            episode = EpisodeColumns(steps, metadata or {})
            self._write_columns(episode)
        except DataError as error:
            raise DataError(f"Cannot add the episode to {self._path}. {error.message}") from error
        for key in episode.rounded:
            if key in steps and key not in self._rounded:
                self._rounded.add(key)
                logger.warning("'%s' is float64, and is rounded to float32 in the store.", key)

    def _write_columns(self, episode: EpisodeColumns) -> None:
        """`write`, for t2r's importers, which check an episode before they write it."""
        with self._writing():
            if self._schema is None:
                self._schema = self._create_or_open(episode.schema())
            record = episode.serialize(self._schema)
            self._shard = self._shard or _OpenShard(self._path)
            self._shard.append(record)
        if self._shard.count >= self._episodes_per_file or self._shard.size >= _FULL_SHARD_BYTES:
            self._publish()

    def close(self) -> None:
        """Puts the episodes of an unfinished file in the store."""
        self._publish()

    def _publish(self) -> None:
        if (shard := self._shard) is None:
            return
        with self._writing():
            shard.finish()
            with self._locked():
                info = store.read_json(self._path, store.INFO_FILE, dict)
                files.rename(shard.path, os.path.join(self._path, self._list(info, shard)))
                files.sync(self._path)
                self._write_json(store.INFO_FILE, info)
        self._shard = None

    def _list(self, info: Json, shard: "_OpenShard") -> str:
        """Adds a shard to `info`, and returns the name that it must have."""
        split = next((split for split in info["splits"] if split["name"] == self._split), None)
        if split is None:
            split = {"name": self._split, "filepathTemplate": _TEMPLATE, "shardLengths": []}
            info["splits"].append(split)
        if len(split["shardLengths"]) >= _MAX_SHARDS:
            raise StorageError(
                f"{self._path} has {_MAX_SHARDS} files in '{self._split}', the most that a split "
                "can have. Go on in a new store, and train on both."
            )
        split["shardLengths"].append(str(shard.count))
        split["numBytes"] = str(int(split.get("numBytes", 0)) + shard.size)
        return store.shard_name(info, split, len(split["shardLengths"]) - 1)

    def _create_or_open(self, schema: Schema) -> Schema:
        with self._locked():
            if files.exists(os.path.join(self._path, store.INFO_FILE)):
                return store.read_json(self._path, store.FEATURES_FILE, Schema.from_json)
            self._write_json(store.MARKER_FILE, {"format_version": store.FORMAT_VERSION})
            self._write_json(store.FEATURES_FILE, schema.to_json())
            info = {"name": "episodes", "version": "1.0.0", "fileFormat": "tfrecord", "splits": []}
            self._write_json(store.INFO_FILE, info)
            return schema

    def _refuse_other_content(self) -> None:
        def has(name: str) -> bool:
            return files.exists(os.path.join(self._path, name))

        # Listed before `has` looks: another writer may be creating the store at this moment.
        names = {name for name in files.list_dir(self._path) if not name.startswith(".")}
        if names and not has(store.MARKER_FILE):
            raise StorageError(
                f"{self._path} is not empty, and is not a store that t2r wrote. Nothing was "
                "changed. Choose a new folder."
            )
        if names - {store.MARKER_FILE, store.FEATURES_FILE} and not has(store.INFO_FILE):
            raise StorageError(
                f"{self._path} has lost its {store.INFO_FILE}, so new episodes would overwrite "
                "old ones. Restore that file, or choose a new folder."
            )
        store.check_format_version(self._path)

    def _write_json(self, name: str, content: Json) -> None:
        files.write_atomically(os.path.join(self._path, name), json.dumps(content) + "\n")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Turns a failed write into a `StorageError`, and drops the file that it has torn."""
        try:
            with files.writing_to(self._path), as_os_errors(self._path):
                yield
        except StorageError:
            if self._shard is not None:
                files.remove(self._shard.path)
                self._shard = None
            raise

    def _locked(self) -> contextlib.AbstractContextManager[object]:
        """Keeps other writers out. The system frees the lock of a process that dies."""
        if files.is_remote(self._path):
            return contextlib.nullcontext()
        return filelock.FileLock(os.path.join(self._path, ".lock"), poll_interval=0.005)


class _OpenShard:
    """A shard under a hidden name, still being written."""

    def __init__(self, folder: str) -> None:
        self.path = files.scratch_path(folder)
        self.count = self.size = 0
        self._records = tf.io.TFRecordWriter(self.path)

    def append(self, record: bytes) -> None:
        self._records.write(record)
        self.count += 1
        self.size += len(record)

    def finish(self) -> None:
        self._records.close()
        files.sync(self.path)
