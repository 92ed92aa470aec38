"""`t2r report`."""

import argparse
import dataclasses

from t2r.cli.options import Subparsers, add_command, show


def add_parser(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers, "report", run, "Write one HTML page on a run, or on several side by side."
    )
    parser.add_argument("model_dirs", nargs="+", metavar="MODEL_DIR", help="a run's folder")
    parser.add_argument(
        "--output", default="report.html", metavar="FILE", help="default: report.html"
    )


def run(arguments: argparse.Namespace) -> None:
    from t2r.report import write_report

    written = write_report(arguments.model_dirs, arguments.output)
    show(arguments, dataclasses.asdict(written), written.path)
