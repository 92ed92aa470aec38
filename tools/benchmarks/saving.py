"""How long training stands still for a 100 MB checkpoint, against the stock Estimator."""

import argparse
import os
import statistics
import tempfile
from collections.abc import Sequence

import gin
import numpy as np

from t2r.data import DefaultRecordInputGenerator
from t2r.training import HookBuilder, train_eval_model

from . import workloads
from .training import Stopwatch
from .workloads import BATCH, Policy, alone, report

WIDTH = 2900  # With Adam's two slots, 102 MB.
EVERY, STEPS = 25, 105


def lost_ms(times: list[float], steps: int) -> float:
    """The median, over saves, of the time beyond the usual that `steps` steps from a save took."""
    durations = np.diff(times)  # Entry n is step n + 1, with the save that follows it.
    losses = [
        # The usual is what the steps just before took, when the last save is long done.
        (durations[save - 1 : save - 1 + steps] - np.median(durations[save - 6 : save - 1])).sum()
        for save in range(EVERY, STEPS - EVERY, EVERY)
    ]
    return 1000 * statistics.median(losses)


def stock(path: str) -> list[float]:
    watch = Stopwatch()
    with tempfile.TemporaryDirectory() as folder:
        estimator = workloads.stock_estimator(folder, WIDTH, save_checkpoints_steps=EVERY)
        estimator.train(lambda: workloads.stock_input("mlp", path), [watch], STEPS)
    return watch.times


def t2r(path: str) -> list[float]:
    watch = Stopwatch()

    class Watch(HookBuilder):
        def create_hooks(self, t2r_model: object, estimator: object) -> list[object]:
            return [watch]

    gin.bind_parameter("tf.estimator.RunConfig.save_checkpoints_steps", EVERY)
    generator = DefaultRecordInputGenerator(path, batch_size=BATCH)
    with tempfile.TemporaryDirectory() as folder:
        train_eval_model(
            Policy("mlp", WIDTH), generator, None, STEPS, folder, train_hook_builders=[Watch()]
        )
    return watch.times


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="benchmark.py saving", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        workloads.write_data("mlp", path := os.path.join(folder, "data"))
        contenders = {
            "stock Estimator (no fsync, no checks)": lambda: alone(stock, path),
            "t2r": lambda: alone(t2r, path),
        }
        runs: dict[str, list[list[float]]] = {name: [] for name in contenders}
        for _ in range(arguments.rounds):
            for name, measure in contenders.items():
                runs[name].append(measure())
    for title, steps in (
        ("standing still, ms a save", 1),
        ("with the slower steps after it, ms", 18),
    ):
        report(title, {name: [lost_ms(run, steps) for run in own] for name, own in runs.items()})
