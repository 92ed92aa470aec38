"""The flags and the output that several commands share."""

import argparse
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any


def add_command(subparsers: Any, name: str, run: Any, summary: str) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(name, help=summary, description=summary)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=run)
    return parser


def add_gin_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gin_configs",
        "--gin-configs",
        action="append",
        default=[],
        metavar="FILE",
        help="a gin file, a comma-separated list of them, or a bundled one's name; may be repeated",
    )
    parser.add_argument(
        "--gin_bindings",
        "--gin-bindings",
        action="append",
        default=[],
        metavar="BINDING",
        help="a line of gin, applied after the files; may be repeated",
    )


def check_gin_flags(arguments: argparse.Namespace) -> None:
    """Call it before importing TensorFlow, so that a typo is reported at once."""
    from t2r.config.syntax import check_syntax

    check_syntax(arguments.gin_configs, arguments.gin_bindings)


def add_environment_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--env", required=True, metavar="ID", help="a Gymnasium id, or metaworld/TASK"
    )
    parser.add_argument("--episodes", type=positive, default=50, metavar="N", help="default: 50")
    parser.add_argument("--seed", type=int, default=0, help="picks the starts (default: 0)")


def positive(text: str) -> int:
    if not text.strip().isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def show(arguments: argparse.Namespace, result: dict[str, Any], text: str) -> None:
    print(json.dumps(_without_nan(result), indent=2) if arguments.json else text)


def _without_nan(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _without_nan(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
