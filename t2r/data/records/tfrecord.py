"""TFRecord files: finding them, and knowing where each record starts."""

import dataclasses
import functools
import glob
import os
import struct
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence

import google_crc32c
import numpy as np

from t2r import files
from t2r.compat import tf, tf1
from t2r.compat.messages import as_os_errors
from t2r.errors import DataError

Patterns = files.PathLike | Sequence[files.PathLike]

_HEADER_BYTES, _FOOTER_BYTES = 12, 4
_NOTES = ("LICENSE", "README", "NOTICE"), (".md", ".txt", ".json", ".gin", ".csv", ".yaml")


@dataclasses.dataclass(frozen=True)
class RecordFile:
    """One file. `offsets` has each record's start in the uncompressed bytes, then their end."""

    path: str
    compression: str
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1


def split_patterns(patterns: Patterns) -> list[str]:
    """A list of patterns, from a list or from one comma-separated string."""
    if not isinstance(patterns, str | os.PathLike):
        if not isinstance(patterns, Iterable):
            raise DataError(f"The file patterns are {patterns!r}; expected text or a list of it.")
        return [os.fspath(pattern) for pattern in patterns]
    text = os.fspath(patterns).removeprefix("tfrecord:")
    if files.exists(files.normalize(text)):
        return [text]
    return [part.strip() for part in text.split(",") if part.strip()]


def find_files(patterns: Patterns) -> list[str]:
    """The files that names, globs and folders stand for. Each must stand for at least one."""
    found: dict[str, None] = {}
    for pattern in split_patterns(patterns):
        path = files.normalize(pattern)
        if files.exists(path):
            matches = [path]
        elif files.is_remote(path):
            with as_os_errors(path):
                matches = tf.io.gfile.glob(path)
        else:  # Not `path`: the working directory may have pattern characters in its name.
            matches = glob.glob(files.respell(os.path.expanduser(pattern)), recursive=True)
        paths = [file for match in sorted(matches) for file in _files_at(files.normalize(match))]
        if not paths:
            where = "" if path == pattern else f" (that is, {path})"
            raise DataError(
                f"No record file matches '{pattern}'{where}.{files.near_miss(path)} Check the path."
            )
        found |= dict.fromkeys(paths)
    if not found:
        raise DataError("No record files were named. Set file_patterns to a file, glob or folder.")
    for path in found:
        files.require_utf8(path)
    return list(found)


def _files_at(path: str) -> list[str]:
    if not files.is_dir(path):
        return [path]
    prefixes, suffixes = _NOTES
    names = [
        name
        for name in files.list_dir(path)
        if not name.startswith((".", "_", *prefixes)) and not name.endswith(suffixes)
    ]
    return [child for name in names if not files.is_dir(child := os.path.join(path, name))]


def _masked_crc(data: bytes) -> int:
    """The checksum as a TFRecord file stores it: a CRC32C, rotated and offset."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _compression_of(path: str) -> str:
    with files.open_binary(path) as file:
        head = file.read(64)
    # The checksum comes first: a record's length can spell gzip's or zlib's magic number.
    if not head or head[8:12] == struct.pack("<I", _masked_crc(head[:8])):
        return ""
    if head.startswith(b"\x1f\x8b"):
        return "GZIP"
    if head[0] & 0x0F == 8 and int.from_bytes(head[:2]) % 31 == 0:
        return "ZLIB"
    files.refuse_lfs_pointer(path, head, "data", DataError)
    raise DataError(
        f"{path} is not a TFRecord file (plain, gzip or zlib), or its record 0 is corrupt. "
        "Narrow the pattern to leave it out, or restore it."
    )


def _corrupt(path: str, number: int) -> DataError:
    return DataError(
        f"{path}: record {number} (counting from 0) is corrupt or cut short. "
        "Restore the file, or leave it out."
    )


def read_records(path: str) -> Iterator[bytes]:
    """Every record of a file, with its checksums verified."""
    number = 0
    try:
        for record in tf1.io.tf_record_iterator(path, _compression_of(path)):
            yield record
            number += 1
    except tf.errors.DataLossError as error:
        raise _corrupt(path, number) from error


def index_file(path: str) -> RecordFile:
    """Finds a file's records: by hopping over headers or, if compressed, by reading it once."""
    return _index(path, files.size(path), files.modified(path))


@functools.lru_cache(maxsize=16384)
def _index(path: str, size: int, _modified: float) -> RecordFile:
    compression = _compression_of(path)
    offsets = array("q", [0])
    if not compression:
        with files.open_binary(path) as file:
            while offsets[-1] < size:
                file.seek(offsets[-1])
                length = int.from_bytes(file.read(8), "little")
                end = offsets[-1] + _HEADER_BYTES + length + _FOOTER_BYTES
                offsets.append(min(end, size + 1))
    if compression or offsets[-1] != size:  # In a damaged file, this finds the first bad record.
        offsets = array("q", [0])
        for record in read_records(path):
            offsets.append(offsets[-1] + _HEADER_BYTES + len(record) + _FOOTER_BYTES)
        if not (_is_whole(path, compression) if compression else offsets[-1] == size):
            raise _corrupt(path, len(offsets) - 1)
    return RecordFile(path, compression, np.array(offsets))


def _is_whole(path: str, compression: str) -> bool:
    """TensorFlow takes a compressed stream that is cut between two records for a whole one."""
    stream = None
    try:
        with files.open_binary(path) as file:
            while data := file.read(1 << 16):
                while data:
                    if stream is None or stream.eof:
                        stream = zlib.decompressobj(31 if compression == "GZIP" else 15)
                    stream.decompress(data)
                    data = stream.unused_data
    except zlib.error:
        return False
    return stream is not None and stream.eof
