"""The operations of `operations.py`, for any scheme that `tf.io.gfile` knows."""

import functools
from collections.abc import Callable

from t2r.compat import tf
from t2r.compat.messages import as_os_errors

gfile = tf.io.gfile

exists, is_dir, make_dirs = gfile.exists, gfile.isdir, gfile.makedirs
rename = functools.partial(gfile.rename, overwrite=True)


def list_dir(path: str) -> list[str]:
    return sorted(name.rstrip("/") for name in gfile.listdir(path)) if is_dir(path) else []


def size(path: str) -> int:
    return gfile.stat(path).length


def modified(path: str) -> float:
    return gfile.stat(path).mtime_nsec / 1e9


def remove(path: str) -> None:
    if exists(path):
        (gfile.rmtree if is_dir(path) else gfile.remove)(path)


def open_binary(path: str, mode: str = "rb") -> "_File":
    return _File(path, mode)


def _with_os_errors(method: Callable[..., object]) -> Callable[..., object]:
    def translated(file: "_File", *args: object, **kwargs: object) -> object:
        with as_os_errors(file.name):
            return method(file, *args, **kwargs)

    return translated


class _File(gfile.GFile):  # type: ignore[name-defined]
    """A `GFile` opens at its first use and uploads when it closes, so any method may fail."""

    read = _with_os_errors(gfile.GFile.read)
    readline = _with_os_errors(gfile.GFile.readline)
    seek = _with_os_errors(gfile.GFile.seek)
    tell = _with_os_errors(gfile.GFile.tell)
    write = _with_os_errors(gfile.GFile.write)
    flush = _with_os_errors(gfile.GFile.flush)
    close = _with_os_errors(gfile.GFile.close)
