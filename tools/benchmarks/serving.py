"""One prediction's latency against `Session.run` on the same export, and memory under swaps."""

import argparse
import concurrent.futures
import logging
import os
import resource
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import gin
import numpy as np

from t2r.compat import tf, tf1
from t2r.data import DefaultRandomInputGenerator
from t2r.serving import ExportedSavedModelPredictor, LiteRTPredictor
from t2r.specs import make_random_numpy
from t2r.training import train_eval_model

from .workloads import Policy

CALLS, SWAPS = 2000, 20

Predict = Callable[[Any], Any]


def session_run(export: str) -> Predict:
    session = tf1.Session(graph=tf.Graph())
    with session.graph.as_default():
        signature = tf1.saved_model.load(session, ["serve"], export).signature_def[
            "serving_default"
        ]
    x, action = (
        session.graph.get_tensor_by_name(each.name)
        for each in (signature.inputs["x"], signature.outputs["action"])
    )
    return lambda features: session.run(action, {x: features["x"]})


def restored(predictor: Any) -> Predict:
    predictor.restore()
    return predictor.predict


def microseconds(predict: Predict, features: Any, calls: int) -> list[float]:
    times = []
    for _ in range(calls):
        started = time.perf_counter_ns()
        predict(features)
        times.append((time.perf_counter_ns() - started) / 1000)
    return times


def latency(kind: str, exports: dict[str, str], features: Any, rounds: int) -> None:
    contenders = {
        "Session.run": session_run(exports["latest"]),
        "ExportedSavedModelPredictor": restored(ExportedSavedModelPredictor(exports["latest"])),
        "LiteRTPredictor": restored(LiteRTPredictor(exports["litert"])),
    }
    first = {name: microseconds(predict, features, 1)[0] for name, predict in contenders.items()}
    times = np.array(
        [[microseconds(p, features, CALLS) for p in contenders.values()] for _ in range(rounds)]
    )
    print(
        f"\n{f'{kind}, microseconds':30}{'median':>9}"
        f"{'of rounds':>16}{'p99':>9}{'first':>9}{'faster':>8}"
    )
    for name, own in zip(contenders, times.swapaxes(0, 1), strict=True):
        medians, gain = np.median(own, 1), np.median(times[:, 0]) / np.median(own)
        spread = f"{medians.min():.1f} to {medians.max():.1f}"
        print(
            f"{name:30}{np.median(own):9.1f}{spread:>16}"
            f"{np.percentile(own, 99):9.1f}{first[name]:9.0f}{gain:8.1f}"
        )


def resident_mb() -> float:
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() / 2**20


def swapping(predictor_class: Any, export: str, features: Any) -> None:
    with tempfile.TemporaryDirectory() as folder, concurrent.futures.ThreadPoolExecutor() as pool:
        shutil.copytree(export, f"{folder}/0")
        predictor, last = predictor_class(folder), f"{folder}/{2 * SWAPS}"
        predictor.restore()
        predictor.watch(0.01)

        def call() -> int:
            calls = 0
            while predictor.model_path != last or calls < 50_000:
                predictor.predict(features)
                calls += 1
            return calls

        callers, memory = [pool.submit(call) for _ in range(2)], []
        for number in range(1, 2 * SWAPS + 1):
            os.rename(shutil.copytree(export, f"{folder}/new"), f"{folder}/{number}")
            while predictor.model_path != f"{folder}/{number}":
                time.sleep(0.01)
            memory.append(resident_mb())
        calls = sum(caller.result() for caller in callers)
        predictor.close()
    print(
        f"{predictor_class.__name__}: {calls:,} calls from two threads; "
        f"{memory[SWAPS - 1]:.0f} MB after "
        f"{SWAPS} swaps, "
        f"{memory[-1]:.0f} MB after {2 * SWAPS} (x{memory[-1] / memory[SWAPS - 1]:.3f})"
    )


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="benchmark.py serving", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args(argv)
    logging.getLogger("t2r").setLevel(logging.WARNING)
    gin.bind_parameter("create_default_exporters.litert", True)
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("mlp", "cnn"):
            model = Policy(kind)
            exports = train_eval_model(
                model, DefaultRandomInputGenerator(), None, 1, f"{folder}/{kind}"
            ).exports
            features = make_random_numpy(
                model.get_feature_specification("infer"), 1, seed=0
            ).to_dict()
            latency(kind, exports, features, arguments.rounds)
        print()
        swapping(ExportedSavedModelPredictor, exports["latest"], features)
        swapping(LiteRTPredictor, exports["litert"], features)
