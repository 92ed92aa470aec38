"""`t2r rollout`."""

import argparse
import dataclasses

from t2r import files
from t2r.cli.environment import add_flags, environment_and_policy, given
from t2r.cli.options import Subparsers, add_command, positive, show, table


def add_parser(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers, "rollout", run, "Run a policy in an environment, and score it."
    )
    parser.add_argument(
        "policy", metavar="EXPORT", help="an export, a folder of them, 'expert' or 'random'"
    )
    add_flags(parser)
    parser.add_argument(
        "--video",
        nargs="?",
        const="rollout.mp4",
        metavar="FILE",
        help="film the first episodes (FILE: rollout.mp4 by default)",
    )
    parser.add_argument(
        "--video_episodes",
        "--video-episodes",
        type=positive,
        default=3,
        metavar="N",
        help="how many to film (default: 3)",
    )


def run(arguments: argparse.Namespace) -> None:
    from t2r.collect.rollout.scores import score_policy
    from t2r.collect.rollout.video import Video

    path = arguments.video and files.normalize(arguments.video)
    video = Video(path, arguments.video_episodes) if path else None
    with environment_and_policy(arguments, render=bool(video)) as (env, policy):
        limit = given(arguments, "max_steps")
        score = score_policy(env, policy, arguments.episodes, arguments.seed, video=video, **limit)
    success = "not reported by this environment"
    if score.success_interval:
        low, high = score.success_interval
        success = (
            f"{score.successes} of {score.episodes}, {score.success_rate:.0%} "
            f"(95% interval: {low:.0%} to {high:.0%})"
        )
    rows = [
        ("success", success),
        ("return", f"mean {score.mean_return:.4g}, deviation {score.std_return:.4g}"),
        ("length", f"mean {score.mean_length:.1f} steps"),
        ("latency", f"median {score.median_latency_ms:.3g} ms, p99 {score.p99_latency_ms:.3g} ms"),
        *([("video", path)] if path else []),
    ]
    show(arguments, dataclasses.asdict(score) | {"video": path}, table(rows))
