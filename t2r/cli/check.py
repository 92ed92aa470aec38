"""`t2r check`."""

import argparse
import dataclasses
from typing import Any

from t2r.cli.options import add_command, add_gin_flags, show, table


def add_parser(subparsers: Any) -> None:
    add_gin_flags(
        add_command(subparsers, "check", run, "Build a config's three graphs, and train nothing.")
    )


def run(arguments: argparse.Namespace) -> None:
    from t2r.experiment import load_config
    from t2r.experiment.checking import check_model
    from t2r.experiment.loading import configured_model, explaining_gin

    load_config(arguments.gin_configs, arguments.gin_bindings)
    model = configured_model()
    with explaining_gin():
        found = check_model(model)
    parts = {"feature": found.features, "label": found.labels, "output": found.outputs}
    lines = [
        table(
            (part, key, spec.dtype, spec.example_shape)
            for part, specs in parts.items()
            for key, spec in specs.items()
        ),
        f"metrics: {', '.join(found.metrics)}",
        *([found.warm_start.text(whole=True)] if found.warm_start else []),
        f"{type(model).__name__} builds its train, eval and predict graphs, "
        f"with {found.parameters:,} parameters.",
    ]
    show(arguments, dataclasses.asdict(found), "\n".join(lines))
