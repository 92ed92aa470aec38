"""Lets a cluster's task end, even while it waits for a peer that has gone.

TensorFlow cannot wake such a wait, so training runs on a thread that the main one watches. Python
must never shut down while that thread is alive: if it then returned from TensorFlow, the process
would abort. So either the thread ends and is joined, or the process ends without that shutdown.
"""

import concurrent.futures
import contextlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Self

import gin

from t2r.compat.types import Saver, Scaffold
from t2r.log import logger
from t2r.training.distributed import cluster
from t2r.training.run import Run

# How long training may take to end by itself.
SECONDS_AFTER_SIGNAL, SECONDS_AFTER_LAST_STEP = 5.0, 30.0


class _RunIsOver(Exception):
    """Raised in place of opening a session, which would wait for peers that have left."""


class Watchdog:
    """Enter it around all the work that must be done before the process may end.

    Attributes:
        is_saving: While it returns true, training is waited for however long that takes.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._thread: threading.Thread | None = None
        self.is_saving: Callable[[], bool] = lambda: False

    def scaffold(self, saver: Saver, original: Scaffold) -> Scaffold:
        """A copy of `original` with `saver`. It opens no session once a cluster's run is over."""
        is_over = self._is_over if self._run.in_cluster else lambda: False

        class Watched(Scaffold):
            def finalize(self) -> Scaffold:  # Called before each session, also after a failure.
                if is_over():
                    raise _RunIsOver
                return super().finalize()

        return Watched(saver=saver, copy_from_scaffold=original)

    def run(self, train: Callable[[], None]) -> None:
        """Returns when `train` has, or when the run is over and `train` is stuck."""
        result: concurrent.futures.Future[None] = concurrent.futures.Future()
        scope = gin.current_scope()  # Each thread has its own.

        def target() -> None:
            try:
                with gin.config_scope(scope), contextlib.suppress(_RunIsOver):
                    train()
                result.set_result(None)
            except BaseException as error:
                result.set_exception(error)

        self._thread = threading.Thread(target=target, name="t2r-train")
        self._thread.start()
        last_needed = time.monotonic()
        while not concurrent.futures.wait([result], cluster.POLL_SECONDS).done:
            limit = SECONDS_AFTER_SIGNAL if self._run.is_interrupted() else SECONDS_AFTER_LAST_STEP
            if self.is_saving() or not self._is_over():
                last_needed = time.monotonic()
            elif time.monotonic() - last_needed > limit:
                return
        self._thread.join()
        result.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, *_: object) -> None:
        if self._thread is None or not self._thread.is_alive():
            return
        try:
            logger.warning("This task still waits for a peer that has gone, so its process ends.")
            if isinstance(error, Exception):
                traceback.print_exception(error)
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(_exit_code(error))

    def _is_over(self) -> bool:
        return self._run.is_interrupted() or cluster.is_finished(self._run)


def _exit_code(error: BaseException | None) -> int:
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return error.code
    if isinstance(error, KeyboardInterrupt):
        return 130
    return 0 if error is None else 1
