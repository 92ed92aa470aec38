"""Follows a page of the manual as a reader would: saves its files, and types its commands."""

import multiprocessing
import os
import pathlib
import re
import runpy
import shlex
import subprocess
import sys

ROOT = pathlib.Path(__file__).resolve().parents[1]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)

# Loading TensorFlow is most of a short command's time. So each `t2r` is a process forked from one
# that has loaded it and run nothing. A page's own scripts get a fresh interpreter.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["t2r.compat.estimator"])


def _t2r(arguments, folder, log):
    os.chdir(folder)
    with open(log, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = ["t2r", *arguments]
    runpy.run_module("t2r", run_name="__main__")


class Page:
    """A fenced block is a file, named by its first line, or `text` that a command prints."""

    def __init__(self, name, folder):
        self.folder, self._printed = folder, ""
        self._log = folder.with_name(f"{folder.name}.log")
        text = (ROOT / name).read_text(encoding="utf-8")
        self._shown = []
        for language, block in _FENCED.findall(text):
            if language == "text":
                self._shown.append(block)
                continue
            named = re.match(r"# (\w+\.\w+)\n", block)
            assert named, f"{name} has code that no test can run. Start it with '# FILE':\n{block}"
            (folder / named[1]).write_text(block)
        lines = re.findall(r"^ {4,}(\S.*)$", _FENCED.sub("", text), re.MULTILINE)
        self._commands = [shlex.split(line, comments=True) for line in lines]

    def next_command(self, start):
        words = self._commands.pop(0)
        assert shlex.join(words).startswith(start), f"expected '{start}'; teach the test {words}"
        return words

    def start(self, start, *extra):
        """Starts the page's next command, a `t2r` one, with `extra` arguments."""
        return self.start_t2r(*self.next_command(start)[1:], *extra)

    def start_t2r(self, *arguments):
        process = _FORKS.Process(target=_t2r, args=(arguments, self.folder, self._log), daemon=True)
        process.start()
        return process

    def finish(self, process, code=0):
        process.join(300)
        process.kill()
        output = self._log.read_text()
        self._printed += output
        assert process.exitcode == code, output
        return output

    def run(self, start, *extra):
        return self.finish(self.start(start, *extra))

    def run_python(self, start, *options):
        """Runs the page's next command, a script, with `options` for the interpreter."""
        command = [sys.executable, *options, *self.next_command(start)[1:]]
        result = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=300
        )
        self._printed += result.stdout
        assert result.returncode == 0, result.stderr
        return result

    def assert_followed_to_the_end(self):
        assert self._commands == [], "teach the test these commands"
        assert [text for text in self._shown if text not in self._printed] == [], self._printed
