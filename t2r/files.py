"""File operations that are atomic and durable on POSIX, and go through `tf.io.gfile` on a bucket.

Local paths load no TensorFlow, so a robot can use this module.
"""

import contextlib
import os
import shutil
import socket
import unicodedata
import uuid
from collections.abc import Iterator
from typing import IO, Any

from t2r.errors import ConfigError, StorageError, T2RError, did_you_mean

__all__: list[str] = []

PathLike = str | os.PathLike[str]

_SCRATCH = ".t2r-tmp-"


def is_remote(path: str) -> bool:
    return "://" in path


def _gfile() -> Any:
    from t2r.compat import tf

    return tf.io.gfile


def normalize(path: PathLike, start: str = "") -> str:
    """An absolute path, from `start` or the working directory. A URL stays as it is.

    `~` is expanded. Spaces around a path count only if something has that very name.
    """
    text = os.fsdecode(path)
    if not os.path.lexists(os.path.join(start, os.path.expanduser(text))):
        text = text.strip()
    text = text.removeprefix("file://")
    text = text if is_remote(text) else os.path.join(start, os.path.expanduser(text))
    if is_remote(text):
        return text.rstrip("/")
    text = respell(text)
    head, up, tail = f"{text}/".rpartition("/../")
    # Above a symbolic link is the parent of its target, which `abspath` does not know.
    return os.path.abspath(os.path.join(os.path.realpath(head + up), f"./{tail}") if up else text)


def respell(path: str) -> str:
    """A local path with its accents as they are on the disk. macOS and Linux store them apart."""
    if path.isascii() or os.path.lexists(path):
        return path
    parent, name = os.path.split(path.rstrip("/"))
    parent = respell(parent)
    forms = [os.path.join(parent, unicodedata.normalize(form, name)) for form in ("NFC", "NFD")]
    spellings = [os.path.join(parent, name), *forms]
    return next(filter(os.path.lexists, spellings), spellings[0])


def near_miss(path: str) -> str:
    """A sentence on what a normalized path that names nothing may have meant, or ''."""
    if is_remote(path):
        return ""
    if "\\" in path:
        return " Separate folders with /, not with a backslash."
    parent, name = os.path.split(path)
    while parent and not os.path.lexists(parent):
        parent, name = os.path.split(parent)
    for link in (parent, path):
        if os.path.islink(link) and not os.path.exists(link):
            return f" {link} is a link to {os.readlink(link)}, which is missing."
    if os.path.exists(path) or not os.access(parent, os.R_OK):
        return ""
    return did_you_mean(name, list_dir(parent))


def require_utf8(path: str) -> None:
    """TensorFlow spells every path in UTF-8, whatever the locale and the disk do."""
    with contextlib.suppress(UnicodeEncodeError):
        if os.fsencode(path) == path.encode():
            return
    raise ConfigError(
        f"TensorFlow needs UTF-8 paths, and {path!a} is not one here. Rename it or, if the "
        "locale is not UTF-8, run with PYTHONUTF8=1."
    )


def require_checkpoint_path(path: str) -> None:
    """TensorFlow reads the path of a checkpoint as a pattern, and offers no way to escape it."""
    require_utf8(path)
    if found := sorted(set(path) & set("*?[]\\")):
        raise ConfigError(
            f"{path} contains {' and '.join(found)}, which TensorFlow reads as a pattern when it "
            "opens a checkpoint. Rename the folder, or use a symbolic link with a plain name."
        )


def refuse_lfs_pointer(path: str, head: bytes, what: str, error: type[T2RError]) -> None:
    """`head` is the start of the file, which a clone without Git LFS leaves as a line of text."""
    if head.startswith(b"version https://git-lfs"):
        raise error(f"{path} is a Git LFS pointer, not the {what}. Run: git lfs pull")


def exists(path: str) -> bool:
    return _gfile().exists(path) if is_remote(path) else os.path.exists(path)


def is_dir(path: str) -> bool:
    return _gfile().isdir(path) if is_remote(path) else os.path.isdir(path)


def list_dir(path: str) -> list[str]:
    """The sorted names in a folder; none if there is no such folder."""
    if not is_dir(path):
        return []
    names = _gfile().listdir(path) if is_remote(path) else os.listdir(path)
    return sorted(name.rstrip("/") for name in names)


def size(path: str) -> int:
    return _gfile().stat(path).length if is_remote(path) else os.path.getsize(path)


def modified(path: str) -> float:
    return _gfile().stat(path).mtime_nsec / 1e9 if is_remote(path) else os.path.getmtime(path)


def open_binary(path: str, mode: str = "rb") -> IO[bytes]:
    return _gfile().GFile(path, mode) if is_remote(path) else open(path, mode)


def read_bytes(path: str) -> bytes:
    with open_binary(path) as file:
        return file.read()


def make_dirs(path: str) -> None:
    if is_remote(path):
        _gfile().makedirs(path)
    else:
        os.makedirs(path, exist_ok=True)


def rename(source: str, target: str) -> None:
    if is_remote(source):
        _gfile().rename(source, target, overwrite=True)
    else:
        os.replace(source, target)


def remove(path: str) -> None:
    """Removes a file or a whole folder, if it is there."""
    if is_remote(path):
        if exists(path):
            (_gfile().rmtree if is_dir(path) else _gfile().remove)(path)
    elif os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)


def sync(path: str) -> None:
    """Returns once a file's bytes, or a folder's list of names, are on the disk."""
    if is_remote(path):
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(folder: str) -> None:
    for parent, _, names in os.walk(folder):
        for name in names:
            sync(os.path.join(parent, name))
        sync(parent)


@contextlib.contextmanager
def writing_to(folder: str) -> Iterator[None]:
    """Names `folder` in the error of any write that fails."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise write_failure(folder, error.strerror or str(error)) from error


def write_failure(folder: str, cause: str) -> StorageError:
    return StorageError(
        f"Cannot write to {folder}: {cause}. What was saved before is intact. Check the free "
        "space, size limits and permissions, then run the same command again."
    )


def scratch_path(folder: str) -> str:
    """A hidden, unused name in `folder` that tells which process owns it."""
    name = f"{_SCRATCH}{uuid.uuid4().hex[:8]}-{os.getpid()}-{socket.gethostname()}"
    return os.path.join(folder, name)


@contextlib.contextmanager
def scratch_dir(folder: str) -> Iterator[str]:
    """A hidden folder inside `folder`, in which to prepare what a rename then publishes."""
    path = scratch_path(folder)
    try:
        make_dirs(path)
        yield path
    finally:
        remove(path)


def leftovers(folder: str) -> list[str]:
    """The scratch files and folders in `folder` whose process, on this host, has died."""
    found = []
    for name in list_dir(folder):
        if name.startswith(_SCRATCH):
            _, pid, host = name.removeprefix(_SCRATCH).split("-", 2)
            if host == socket.gethostname() and not _is_running(int(pid)):
                found.append(os.path.join(folder, name))
    return found


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass  # It runs, as another user.
    return True


def write_atomically(path: str, content: str | bytes) -> None:
    """Replaces a file so that a reader, or a crash, sees all of the old or all of the new."""
    folder = os.path.dirname(path)
    scratch = scratch_path(folder)
    with writing_to(folder):
        make_dirs(folder)
        try:
            with open_binary(scratch, "wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
            sync(scratch)
            rename(scratch, path)
        finally:
            remove(scratch)
        sync(folder)


def write_keeping_old(path: str, text: str) -> None:
    """Writes a file. Other content that stood there moves to `path.1`, `path.2` and so on."""
    if exists(path):
        old = read_bytes(path)
        if old == text.encode():
            return
        number = 1
        while exists(f"{path}.{number}"):
            number += 1
        write_atomically(f"{path}.{number}", old)
    write_atomically(path, text)
