"""Keeps a second trainer out of a run directory.

On one host the kernel's lock decides, and it dies with its process. Between hosts, where that may
not reach, the holder renews the file and others wait for the renewals to stop.
"""

import contextlib
import fcntl
import json
import os
import socket
import threading
import time
from collections.abc import Iterator

from t2r import files
from t2r.errors import StorageError
from t2r.log import logger
from t2r.manifest.run import RunDirectory

RENEW_SECONDS, EXPIRE_SECONDS = 3.0, 20.0

_descriptors: set[int] = set()


def _let_go_in_child() -> None:
    """A forked worker that outlived the trainer would otherwise keep the lock."""
    while _descriptors:
        os.close(_descriptors.pop())


os.register_at_fork(after_in_child=_let_go_in_child)


@contextlib.contextmanager
def trainer_lock(model_dir: str) -> Iterator[None]:
    if files.is_remote(model_dir):
        yield
        return
    path = RunDirectory(model_dir).lock_file
    with files.writing_to(model_dir):
        files.make_dirs(model_dir)
        descriptor = _acquire(path)
    _descriptors.add(descriptor)
    done = threading.Event()

    def renew() -> None:
        while not done.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(path)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        with contextlib.suppress(OSError):
            os.remove(path)
        _descriptors.discard(descriptor)
        os.close(descriptor)


def _acquire(path: str) -> int:
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            _lock_on_this_host(descriptor, path)
            # The last holder may have removed the file between our open and our lock.
            if os.path.exists(path) and os.path.samestat(os.fstat(descriptor), os.stat(path)):
                _outwait_other_host(path)
                os.ftruncate(descriptor, 0)
                os.write(
                    descriptor,
                    json.dumps({"host": socket.gethostname(), "pid": os.getpid()}).encode(),
                )
                return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)


def _lock_on_this_host(descriptor: int, path: str) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        time.sleep(0.1)  # The holder may be about to write its name.
        raise _in_use(path) from None
    except OSError as error:
        logger.warning(
            "%s cannot be locked (%s), so a second trainer on this host would not be refused.",
            path,
            error.strerror,
        )


def _outwait_other_host(path: str) -> None:
    if _holder(path).get("host") in (None, socket.gethostname()):
        return
    renewed = os.path.getmtime(path)
    wait = min(renewed + EXPIRE_SECONDS - time.time(), EXPIRE_SECONDS)
    if wait > 0:
        logger.info(
            "Waiting up to %.0f s for the lock of %s to expire.", wait, _holder(path)["host"]
        )
    deadline = time.monotonic() + wait
    while time.monotonic() < deadline:
        time.sleep(0.1)
        if os.path.getmtime(path) != renewed:
            raise _in_use(path)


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
