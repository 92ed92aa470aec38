"""Keeps a second trainer out of a run directory.

On one host the kernel's lock decides, and it dies with its process. That lock may not reach other
hosts, so the holder also names itself in the file and keeps renewing the file's time. A lease from
`filelock` would do the same, but in a format that earlier versions of t2r do not respect.
"""

import contextlib
import errno
import json
import os
import socket
import threading
import time
from collections.abc import Iterator

import filelock

from t2r import files
from t2r.errors import StorageError
from t2r.log import logger
from t2r.manifest.run import RunDirectory

RENEW_SECONDS, EXPIRE_SECONDS = 3.0, 20.0


@contextlib.contextmanager
def trainer_lock(model_dir: str) -> Iterator[None]:
    """Holds the run's lock, or raises a `StorageError` that names its holder. A bucket has none."""
    if files.is_remote(model_dir):
        yield
        return
    path = RunDirectory(model_dir).lock_file
    # The timeout gives a holder that has only just started the time to write its name.
    lock = filelock.FileLock(path, timeout=0.1, on_acquired=lambda fd: _claim(path, fd))
    with files.writing_to(model_dir):
        files.make_dirs(model_dir)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise _in_use(path) from None
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            logger.warning(
                "%s cannot be locked (%s), so a second trainer on this host would not be refused.",
                path,
                error.strerror,
            )
            with open(path, "ab") as file:
                _claim(path, file.fileno())
    done = threading.Event()
    threading.Thread(target=_renew, args=(path, done), daemon=True).start()
    try:
        yield
    finally:
        done.set()
        with contextlib.suppress(OSError):
            os.remove(path)
        lock.release()


def _claim(path: str, descriptor: int) -> None:
    """Writes this process's name in the file, once any other host has stopped renewing it."""
    if (host := _holder(path).get("host")) not in (None, socket.gethostname()):
        renewed = os.path.getmtime(path)
        wait = min(renewed + EXPIRE_SECONDS - time.time(), EXPIRE_SECONDS)
        if wait > 0:
            logger.info("Waiting up to %.0f s for the lock of %s to expire.", wait, host)
        deadline = time.monotonic() + wait
        while time.monotonic() < deadline:
            time.sleep(0.1)
            if os.path.getmtime(path) != renewed:
                raise _in_use(path)
    os.ftruncate(descriptor, 0)
    os.write(descriptor, json.dumps({"host": socket.gethostname(), "pid": os.getpid()}).encode())


def _renew(path: str, done: threading.Event) -> None:
    while not done.wait(RENEW_SECONDS):
        with contextlib.suppress(OSError):
            os.utime(path)


def _holder(path: str) -> dict[str, object]:
    try:
        return dict(json.loads(files.read_bytes(path)))
    except (OSError, ValueError, TypeError):
        return {}


def _in_use(path: str) -> StorageError:
    holder = _holder(path)
    return StorageError(
        f"{os.path.dirname(path)} is in use by another trainer: host {holder.get('host')}, "
        f"pid {holder.get('pid')}. Stop that one, or use another --model_dir."
    )
