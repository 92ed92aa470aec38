"""How well policies do in closed loop. docs/policies.md and docs/online.md hold the results."""

import argparse
import os
import pathlib
import tempfile
from collections.abc import Sequence

PARTS = ("mt10", "camera", "warm_start", "obstacle", "bandit", "cem")


def add_bench_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=50, help="rollouts of each policy")
    parser.add_argument(
        "--work", metavar="DIR", help="keeps the data, runs and scores, and reuses those it holds"
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="benchmark.py policies", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    add_bench_flags(parser)
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {sorted(unknown)}; choose from {PARTS}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from . import policies_cloning, policies_online
    from .policies_bench import Bench

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(pathlib.Path(arguments.work or scratch), arguments.seeds, arguments.episodes)
        for part in arguments.parts or PARTS:
            print(f"\n{part}", flush=True)
            (getattr(policies_cloning, part, None) or getattr(policies_online, part))(bench)


if __name__ == "__main__":
    main()
