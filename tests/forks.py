"""Real processes that start at once: each is forked from one that has imported t2r and run nothing.

They skip the interpreter's shutdown, so a test of that needs `support.python`.
"""

import multiprocessing
import os
import runpy
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["t2r.experiment"])


def _run(module, arguments, log, folder, env):
    os.chdir(folder)
    os.environ.update(env)
    with open(log, "a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__")


class Forked:
    """`python -m MODULE ARGUMENTS >>LOG 2>&1`, with the methods of a `Popen` that tests use."""

    def __init__(self, module, arguments, log, folder=".", env=None):
        given = module, list(map(str, arguments)), log, os.path.abspath(folder), env or {}
        self._process = _CONTEXT.Process(target=_run, args=given, daemon=True)
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self, timeout=300):
        """The exit code; None if it had to be killed."""
        self._process.join(timeout)
        code = self.poll()
        self.kill()
        return code
