"""`t2r train`."""

import argparse
import dataclasses
from typing import Any

from t2r.cli.options import add_command, add_gin_flags, show, table
from t2r.errors import ConfigError


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers, "train", run, "Train, evaluate and export; run it again to resume."
    )
    add_gin_flags(parser)
    parser.add_argument(
        "--model_dir",
        "--model-dir",
        metavar="DIR",
        help="the run directory; required unless the config binds it",
    )


def run(arguments: argparse.Namespace) -> None:
    if not arguments.gin_configs and not arguments.gin_bindings:
        raise ConfigError(
            "Name a config and a folder, as in: --gin_configs quickstart.gin --model_dir run"
        )
    from t2r.experiment import load_config
    from t2r.experiment.entry import entry_point
    from t2r.experiment.loading import explaining_gin

    load_config(arguments.gin_configs, arguments.gin_bindings)
    with explaining_gin():
        outcome = entry_point()(
            **({"model_dir": arguments.model_dir} if arguments.model_dir else {})
        )
    rows = [
        ("run", outcome.model_dir),
        ("step", outcome.step),
        ("checkpoint", outcome.checkpoint),
        *((f"eval {name}", f"{value:.6g}") for name, value in outcome.metrics.items()),
        *((f"{name} export", path) for name, path in outcome.exports.items()),
    ]
    show(arguments, dataclasses.asdict(outcome), table(rows))
