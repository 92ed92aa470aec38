"""What `t2r collect` and `t2r rollout` share: the flags that pick an environment and a policy."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from t2r.cli.options import add_environment_flags, positive
from t2r.errors import ConfigError

if TYPE_CHECKING:
    import gymnasium

    from t2r.policies import Policy


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_environment_flags(parser)
    parser.add_argument(
        "--camera",
        action="append",
        nargs="?",
        const="side",
        default=[],
        metavar="NAME",
        help="observe Meta-World through a camera, with no object state; may be repeated "
        "(NAME: side, the default, or one of the scene's)",
    )
    for flag, summary in {
        "image_size": "the side of a camera's image (default: 48)",
        "max_steps": "cut a longer episode short (default: 10000)",
        "horizon": "how many actions of a chunk to take before predicting again (default: half)",
    }.items():
        spellings = dict.fromkeys([f"--{flag}", f"--{flag.replace('_', '-')}"])
        parser.add_argument(*spellings, type=positive, metavar="N", help=summary)
    parser.add_argument(
        "--signature", metavar="NAME", help="which of the export's to run, such as one task"
    )


def given(arguments: argparse.Namespace, name: str) -> dict[str, Any]:
    """A flag as a keyword argument, if it was set."""
    return {name: value} if (value := getattr(arguments, name)) else {}


@contextlib.contextmanager
def environment_and_policy(
    arguments: argparse.Namespace, render: bool = False
) -> Iterator[tuple["gymnasium.Env", "Policy"]]:
    if arguments.image_size and not arguments.camera:
        raise ConfigError("--image_size is the size of a camera's image. Add --camera.")
    from t2r.collect import make_environment
    from t2r.collect.rollout.actors import open_policy

    if ":" in arguments.env:  # MODULE:ID. `python -m t2r` looks there too.
        sys.path.append(os.getcwd())
    size = given(arguments, "image_size")
    with (
        contextlib.redirect_stdout(sys.stderr),  # An environment may print.
        make_environment(arguments.env, arguments.camera, render=render, **size) as env,
        open_policy(arguments.policy, env, arguments.signature, arguments.horizon) as policy,
    ):
        yield env, policy
