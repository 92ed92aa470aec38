"""`t2r collect`."""

import argparse
from typing import Any

from t2r.cli.options import add_command, add_environment_flags, show


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers, "collect", run, "Record a policy's episodes into an episode store."
    )
    parser.add_argument("--policy", required=True, help="'expert', 'random' or an export")
    parser.add_argument(
        "--output", required=True, metavar="DIR", help="the store to make or add to"
    )
    add_environment_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    import tqdm

    from t2r.collect.actors import make_actor
    from t2r.collect.environments import make_environment
    from t2r.collect.episodes import run_episode, start_seed
    from t2r.data import EpisodeWriter

    steps = successes = 0
    with make_environment(arguments.env) as env:
        actor = make_actor(arguments.policy, env)
        with EpisodeWriter(arguments.output) as writer:
            for number in tqdm.trange(
                arguments.episodes, unit="episode", disable=None, leave=False
            ):
                episode = run_episode(env, actor, start_seed("collect", arguments.seed, number))
                writer.write(
                    episode.steps, {} if episode.success is None else {"success": episode.success}
                )
                steps, successes = steps + episode.length, successes + bool(episode.success)
    result = {"episodes": arguments.episodes, "steps": steps, "successes": successes}
    show(
        arguments,
        result,
        f"{arguments.episodes} episodes ({successes} successful, {steps} steps) are in {arguments.output}",
    )
