"""`t2r rollout`."""

import argparse
from typing import Any

from t2r.cli.options import add_command, add_environment_flags, show


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers, "rollout", run, "Run a policy in an environment, and score it."
    )
    parser.add_argument(
        "policy", metavar="EXPORT", help="an export, a folder of them, 'expert' or 'random'"
    )
    add_environment_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    import numpy as np
    import tqdm

    from t2r.collect.actors import make_actor
    from t2r.collect.environments import make_environment
    from t2r.collect.episodes import run_episode, start_seed

    with make_environment(arguments.env) as env:
        actor = make_actor(arguments.policy, env)
        episodes = [
            run_episode(env, actor, start_seed("rollout", arguments.seed, number))
            for number in tqdm.trange(arguments.episodes, unit="episode", disable=None, leave=False)
        ]
    flags = [each.success for each in episodes if each.success is not None]
    result = {
        "episodes": len(episodes),
        "success_rate": float(np.mean(flags)) if flags else None,
        "mean_return": float(np.mean([each.steps["reward"].sum() for each in episodes])),
        "mean_length": float(np.mean([each.length for each in episodes])),
    }
    success = (
        f"{sum(flags)} of {len(flags)} episodes succeeded" if flags else f"{len(episodes)} episodes"
    )
    show(
        arguments,
        result,
        f"{success}; mean return {result['mean_return']:.4g}, mean length {result['mean_length']:.1f}",
    )
