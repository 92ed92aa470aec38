"""`t2r run`."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence

from t2r.cli.options import Subparsers

_SUMMARY = "Run a Python program as `python` would, with tf.estimator, tf.contrib and gin.tf."


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "run",
        help=_SUMMARY,
        description=f"{_SUMMARY} Everything after SCRIPT or MODULE goes to the program.",
        usage="%(prog)s [--tf1] (SCRIPT | -m MODULE) [ARGS ...]",
    )
    parser.add_argument(
        "--tf1",
        action="store_true",
        help="make `tensorflow` mean its version 1 API in your code, with version 2 behaviour off",
    )
    program = parser.add_mutually_exclusive_group(required=True)
    program.add_argument("script", nargs="?", metavar="SCRIPT", help="a Python file")
    program.add_argument("-m", dest="module", metavar="MODULE", help="a module, as for `python -m`")


def split(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Parts a command line into t2r's words and the program's, which argparse must not see."""
    names = [i for i, word in enumerate(argv) if word[:2] == "-m" or word[:1] != "-"]
    if len(names) < 2 or argv[names[0]] != "run":
        return list(argv), []
    end = names[1] + (2 if argv[names[1]] == "-m" else 1)
    return list(argv[:end]), list(argv[end:])


def run(arguments: argparse.Namespace, rest: Sequence[str], replace_process: bool) -> int:
    """Starts a real `python`, so that `__main__`, tracebacks and signals are Python's own."""
    from t2r.legacy.startup import environment

    program = ["--", arguments.script] if arguments.module is None else ["-m", arguments.module]
    command = [sys.executable, *program, *rest]
    variables = environment(arguments.tf1, arguments.module)
    if replace_process:
        os.execve(sys.executable, command, variables)
    return subprocess.call(command, env=variables)
