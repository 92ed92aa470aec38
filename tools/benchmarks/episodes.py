"""Measures the figures in docs/episodes.md and docs/normalisation.md.

python tools/benchmark.py episodes scaling
python tools/benchmark.py episodes normalisation
"""

import argparse
import concurrent.futures
import contextlib
import importlib
import io
import json
import multiprocessing
import pathlib
import resource
import sys
import tempfile
import time

import h5py
import numpy as np

from t2r.cli import main as t2r

STEPS_PER_EPISODE = 100
SIZES = (1_000, 10_000)

# The method for observations, their least scale, and the method for actions.
NORMALISATIONS = [
    ("none", 0, "none"),
    ("none", 0, "standard"),
    ("standard", 0, "standard"),
    ("range", 0, "range"),
    ("standard", 1, "standard"),
]


def write_source(path: pathlib.Path, episodes: int) -> None:
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for number in range(episodes):
            state = rng.standard_normal((STEPS_PER_EPISODE, 39), np.float32)
            file[f"data/demo_{number}/obs/state"] = state
            file[f"data/demo_{number}/actions"] = state[:, :4]


def train_command(store: pathlib.Path, run: pathlib.Path, *bindings: str) -> list[object]:
    flags = [f"--gin_bindings={binding}" for binding in (f"DATA={str(store)!r}", *bindings)]
    return ["train", "--gin_configs", "bc.gin", "--model_dir", run, *flags]


def run_here(command: list[object]) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if t2r(list(map(str, command))):
            sys.exit(1)
    return output.getvalue()


def measure(command: list[object]) -> tuple[float, float]:
    """Peak resident megabytes, and seconds from when TensorFlow is loaded."""
    importlib.import_module("t2r.data")
    start = time.perf_counter()
    run_here(command)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, time.perf_counter() - start


def cost(command: list[object]) -> tuple[float, float]:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, command).result()


def scaling(folder: pathlib.Path, _: argparse.Namespace) -> None:
    costs: dict[str, list[tuple[float, float]]] = {}
    for size in SIZES:
        source, store = folder / f"{size}.hdf5", folder / str(size)
        write_source(source, size)
        commands: dict[str, list[object]] = {"Import": ["data", "import", source, store]}
        for name, cache_mb in (("disk", 0), ("memory", 256)):
            one_epoch = f"STEPS={size * STEPS_PER_EPISODE // 64}"
            cache = f"EpisodeInputGenerator.cache_mb={cache_mb}"
            run = folder / f"{size}-{name}"
            commands[f"Train one epoch from {name}"] = train_command(store, run, one_epoch, cache)
        for name, command in commands.items():
            costs.setdefault(name, []).append(cost(command))
    print("| | Peak MB, 1,000 | 10,000 | Ratio | Seconds, 1,000 | 10,000 | Ratio |")
    print("|---" * 7 + "|")
    for name, (small, large) in costs.items():
        cells = (f"{a:.4g} | {b:.4g} | {b / a:.2f}" for a, b in zip(small, large, strict=True))
        print(f"| {name} | {' | '.join(cells)} |")


def normalisation(folder: pathlib.Path, arguments: argparse.Namespace) -> None:
    environments = {task: ["--env", f"metaworld/{task}"] for task in arguments.tasks}
    demonstrations = ["--policy", "expert", "--episodes", arguments.demos]
    for task, environment in environments.items():
        run_here(["collect", *environment, *demonstrations, "--output", folder / task])
    print(f"| Observations | Least scale | Actions | {' | '.join(environments)} |")
    print("|---" * (3 + len(environments)) + "|")
    for number, (observations, least_scale, actions) in enumerate(NORMALISATIONS):
        bindings = [
            "tf.estimator.RunConfig.tf_random_seed=0",
            f"BehaviorCloningModel.observation_normalization={observations!r}",
            f"BehaviorCloningModel.min_observation_scale={least_scale}",
            f"BehaviorCloningModel.action_normalization={actions!r}",
        ]
        cells = [observations, str(least_scale), actions]
        for task, environment in environments.items():
            run = folder / f"{task}-{number}"
            run_here(train_command(folder / task, run, *bindings))
            result = run_here(
                ["rollout", run / "export/latest", *environment, "--episodes=50", "--json"]
            )
            cells.append(f"{json.loads(result)['success_rate']:.0%}")
        print(f"| {' | '.join(cells)} |", flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    about = "memory and time of import and training, from 1,000 to 10,000 episodes"
    commands.add_parser("scaling", help=about).set_defaults(run=scaling)
    success = commands.add_parser("normalisation", help="closed-loop success of each choice")
    tasks = ["reach-v3", "push-v3", "pick-place-v3", "peg-insert-side-v3"]
    success.add_argument("--tasks", nargs="+", default=tasks)
    success.add_argument("--demos", type=int, default=50)
    success.set_defaults(run=normalisation)
    arguments = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        arguments.run(pathlib.Path(folder), arguments)


if __name__ == "__main__":
    main()
