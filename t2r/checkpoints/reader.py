"""Reads any TensorFlow checkpoint, and says what is wrong with one that cannot be read."""

import dataclasses
import hashlib
import os
import re
from collections.abc import Mapping

import numpy as np

from t2r import files
from t2r.checkpoints import folder
from t2r.compat import tf, tf1
from t2r.compat.graphs import eagerly
from t2r.compat.variables import variable_names_in
from t2r.errors import CheckpointError, StorageError
from t2r.log import logger

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_READ_ERRORS = (tf.errors.OpError, RuntimeError, IndexError, ValueError)


@dataclasses.dataclass(frozen=True)
class Entry:
    """The shape and dtype of one tensor in a checkpoint."""

    shape: tf.TensorShape
    dtype: tf.DType

    def fits(self, other: "Entry") -> bool:
        return self.dtype == other.dtype and self.shape.is_compatible_with(other.shape)

    def __str__(self) -> str:
        return f"{self.shape}{'' if self.dtype == tf.float32 else f' {self.dtype.name}'}"


Entries = Mapping[str, Entry]


class Reader:
    """One open checkpoint. Its index is read at once, and each value when it is asked for."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._refuse_pointers()
        if not files.exists(f"{prefix}.index") and not files.exists(prefix):
            raise self._damaged("its .index file is missing")
        try:
            self._reader = tf1.train.NewCheckpointReader(prefix)
            shapes = self._reader.get_variable_to_shape_map()
            dtypes = self._reader.get_variable_to_dtype_map()
        except _READ_ERRORS as error:
            raise self._damaged("its index cannot be read", error) from error
        self.entries = {
            name: Entry(tf.TensorShape(shapes[name]), dtypes[name]) for name in sorted(shapes)
        }
        if not self.entries:
            raise self._damaged("its index lists no variable")

    def read(self, name: str) -> np.ndarray:
        """One value, with its checksum verified."""
        try:
            value = self._get(name)
        except _READ_ERRORS as error:
            raise self._damaged(
                self._missing_shards() or f"'{name}' is corrupt or cut short", error
            ) from error
        return np.asarray(value, self.entries[name].dtype.as_numpy_dtype)

    def _get(self, name: str) -> object:
        try:
            return self._reader.get_tensor(name)
        except tf.errors.UnimplementedError:  # A partitioned variable in a single-file checkpoint.
            with eagerly():
                dtypes = [self.entries[name].dtype]
                return tf.raw_ops.RestoreV2(
                    prefix=self.prefix, tensor_names=[name], shape_and_slices=[""], dtypes=dtypes
                )[0]

    def verify(self) -> None:
        for name in self.entries:
            self.read(name)

    def warn_of_missing_shards(self) -> None:
        if reason := self._missing_shards():
            logger.warning("%s is damaged: %s.", self.prefix, reason)

    def non_finite(self) -> list[str]:
        return [name for name in self.entries if not is_finite(self.read(name))]

    @property
    def step(self) -> int | None:
        if "global_step" in self.entries:
            return int(self.read("global_step"))
        return step if (step := folder.step_of(self.prefix)) >= 0 else None

    def original_names(self) -> dict[str, str]:
        """For an object-based checkpoint, the name that each key's variable had."""
        if OBJECT_GRAPH not in self.entries:
            return {}
        return variable_names_in(self.read(OBJECT_GRAPH).item())

    def _refuse_pointers(self) -> None:
        for path in folder.files_of(self.prefix):
            with files.open_binary(path) as file:
                files.refuse_lfs_pointer(path, file.read(64), "checkpoint", CheckpointError)

    def _missing_shards(self) -> str | None:
        present = set(folder.files_of(self.prefix))
        counts = [int(match[1]) for path in present if (match := re.search(r"-of-(\d+)$", path))]
        if not counts and files.exists(self.prefix):
            return None
        count = max(counts, default=1)
        shards = [f"{self.prefix}.data-{number:05}-of-{count:05}" for number in range(count)]
        missing = [os.path.basename(shard) for shard in shards if shard not in present]
        return f"the data shard {', '.join(missing)} is missing" if missing else None

    def _damaged(self, reason: str, cause: Exception | None = None) -> Exception:
        if isinstance(cause, tf.errors.PermissionDeniedError | tf.errors.UnavailableError):
            return StorageError(f"Cannot read {self.prefix}: {cause.message}")
        return DamagedCheckpoint(self.prefix, reason)


class DamagedCheckpoint(CheckpointError):
    def __init__(self, prefix: str, reason: str) -> None:
        super().__init__(
            f"{prefix} is damaged: {reason}. Copy it again, or use another checkpoint."
        )
        self.reason = reason


def fingerprint(prefix: str) -> str:
    """Tells checkpoints apart by content: the index holds a checksum of every value."""
    return hashlib.sha256(files.read_bytes(folder.files_of(prefix)[0])).hexdigest()


def is_finite(value: np.ndarray) -> bool:
    return value.dtype.kind in "OSiub" or bool(np.isfinite(value).all())


def is_usable(value: np.ndarray, may_be_infinite: bool) -> bool:
    """Whether a value is fit to keep. Some state, such as a running minimum, may be infinite."""
    return is_finite(value) or (may_be_infinite and not np.isnan(value).any())
