"""Parses the command line, runs the command, and turns a user's mistake into a few lines."""

import argparse
import logging
import os
import sys
import warnings
from collections.abc import Sequence

import t2r
from t2r.cli import check, checkpoint, collect, data, export, report, rollout, train
from t2r.errors import T2RError

_COMMANDS = (train, check, export, checkpoint, data, collect, rollout, report)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="t2r", description="Trains, exports and runs robot policies."
    )
    parser.add_argument("--version", action="version", version=f"t2r {t2r.__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(subparsers)
    _add_verbose(parser)
    return parser


def _add_verbose(parser: argparse.ArgumentParser) -> None:
    """At every level, so that it may stand anywhere on the line."""
    parser.add_argument(
        "--verbose",
        action="store_true",
        default=argparse.SUPPRESS,
        help="show tracebacks and TensorFlow's log",
    )
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for child in action.choices.values():
                _add_verbose(child)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit code."""
    arguments = build_parser().parse_args(argv)
    verbose = getattr(arguments, "verbose", False)
    if not verbose:
        _quieten_tensorflow()
    try:
        arguments.run(arguments)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `t2r checkpoint show | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except T2RError as error:
        if verbose:
            raise
        print(f"error: {error.message}", file=sys.stderr)
        return 1
    return 0


def _quieten_tensorflow() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.filterwarnings("ignore", message="(?s).*deprecated|.*preserve tf.data options")
    logging.getLogger("tensorflow").addFilter(_is_news)


def _is_news(record: logging.LogRecord) -> bool:
    # TPUEstimator logs each error before it raises it.
    return "deprecat" not in str(record.msg).lower() and record.module != "error_handling"
