"""Training speed against the stock Estimator and Keras 3, and what a short run spends besides."""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any

import gin
import numpy as np

from t2r.compat import tf, tf1
from t2r.data import DefaultRecordInputGenerator
from t2r.manifest.metrics import read_metrics
from t2r.training import TrainingSpeed, train_eval_model
from t2r.training.fast_loop.speed import tune_allocator, with_threading

from . import workloads
from .workloads import ACTIONS, BATCH, Policy, alone, compare

WARM_UP = 100  # Steps that no contender is timed on.
STEPS = {"mlp": 5100, "cnn": 300}


class Stopwatch(tf1.train.SessionRunHook):
    """Notes when each step starts."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def before_run(self, run_context: Any) -> None:
        self.times.append(time.perf_counter())


def stock(kind: str, path: str) -> float:
    watch = Stopwatch()
    with tempfile.TemporaryDirectory() as folder:
        workloads.stock_estimator(folder).train(
            lambda: workloads.stock_input(kind, path), [watch], STEPS[kind]
        )
    return (STEPS[kind] - WARM_UP) / (watch.times[-1] - watch.times[WARM_UP - 1])


def t2r(kind: str, path: str, binding: str = "") -> float:
    gin.clear_config()
    gin.parse_config(binding)
    generator = DefaultRecordInputGenerator(path, batch_size=BATCH)
    with tempfile.TemporaryDirectory() as folder:
        train_eval_model(Policy(kind), generator, None, STEPS[kind], folder)
        times = {row["step"]: row["wall_time"] for row in read_metrics(folder)}
    return (STEPS[kind] - WARM_UP) / (times[STEPS[kind]] - times[WARM_UP])


def keras_3(kind: str, path: str) -> float:
    """At its best: data in memory, 50 steps in an execution, XLA for the MLP, no summaries."""
    import keras

    inputs, actions = np.load(path).values()
    layers = [
        keras.layers.Dense(128, "relu"),
        keras.layers.Dense(128, "relu"),
        keras.layers.Dense(ACTIONS),
    ]
    if kind == "cnn":
        convolutions = [
            keras.layers.Conv2D(n, 3, 2, "same", activation="relu") for n in (16, 32, 32)
        ]
        layers = [keras.layers.Rescaling(1 / 255), *convolutions, keras.layers.Flatten(), *layers]
    model = keras.Sequential(layers)
    model.compile("adam", "mse", steps_per_execution=50, jit_compile=kind == "mlp")
    data = tf.data.Dataset.from_tensor_slices((inputs, actions)).batch(BATCH, drop_remainder=True)
    data = data.cache().repeat().prefetch(tf.data.AUTOTUNE)
    model.fit(data, steps_per_epoch=WARM_UP, verbose=0, shuffle=False)
    started = time.perf_counter()
    model.fit(data, steps_per_epoch=STEPS[kind] - WARM_UP, verbose=0, shuffle=False)
    return (STEPS[kind] - WARM_UP) / (time.perf_counter() - started)


def bare_cnn() -> float:
    """The limit: TensorFlow's kernels on one batch in memory, with no input, summary or hook."""
    speed = TrainingSpeed()
    tune_allocator(speed)
    with tf.Graph().as_default(), tf1.Session(config=with_threading(speed, None)) as session:
        images = tf1.Variable(
            np.random.randint(256, size=(BATCH, *workloads.IMAGE), dtype=np.uint8), False
        )
        step = tf1.train.AdamOptimizer().minimize(
            tf.reduce_mean(workloads.network(images.value()) ** 2)
        )
        session.run(tf1.global_variables_initializer())
        times = []
        for _ in range(STEPS["cnn"]):
            session.run(step)
            times.append(time.perf_counter())
    return (STEPS["cnn"] - WARM_UP) / (times[-1] - times[WARM_UP - 1])


def steps_per_second(kind: str, folder: str, rounds: int, bindings: Sequence[str]) -> None:
    path = os.path.join(folder, kind)
    np.savez(f"{path}.npz", *workloads.write_data(kind, path))
    ours = functools.partial(alone, t2r, kind, path)
    contenders = {
        "stock Estimator": lambda: alone(stock, kind, path),
        "Keras 3 fit": lambda: alone(keras_3, kind, f"{path}.npz"),
        "t2r": ours,
        "t2r, data beyond the cache": lambda: ours("DefaultRecordInputGenerator.cache_mb = 0"),
    }
    if kind == "cnn":
        contenders["the limit: a bare step"] = lambda: alone(bare_cnn)
    contenders |= {f"t2r, {each}": functools.partial(ours, each) for each in bindings}
    compare(f"{kind}, steps/s", contenders, rounds)


def short_run(rounds: int) -> None:
    def seconds(*arguments: str) -> float:
        started = time.time()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.time() - started

    def quickstart(binding: str, until_first_row: bool = False) -> float:
        with tempfile.TemporaryDirectory() as folder:
            flags = [
                "--gin_configs=quickstart.gin",
                f"--gin_bindings={binding}",
                f"--model_dir={folder}",
            ]
            started, total = time.time(), seconds("-m", "t2r", "train", *flags)
            return read_metrics(folder)[0]["wall_time"] - started if until_first_row else total

    contenders = {
        "import tensorflow": lambda: seconds("-c", "import os, tensorflow; os._exit(0)"),
        "t2r train, to the first step": lambda: quickstart(
            "train_eval_model.max_train_steps = 1", True
        ),
    }
    compare("start, seconds", contenders, rounds)
    contenders = {
        "one export at the end": lambda: quickstart("train_eval_model.input_generator_eval = None"),
        "4 evaluations, each with its exports": lambda: quickstart(""),
    }
    compare("the quickstart, seconds", contenders, rounds)


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="benchmark.py training", description=__doc__)
    parser.add_argument("--only", choices=["mlp", "cnn", "short"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--also", action="append", default=[], metavar="BINDING", help="t2r with this too"
    )
    arguments = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        for part in [arguments.only] if arguments.only else ["mlp", "cnn", "short"]:
            if part == "short":
                short_run(arguments.rounds)
            else:
                steps_per_second(part, folder, arguments.rounds, arguments.also)
