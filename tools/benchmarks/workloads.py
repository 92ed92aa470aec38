"""The two models that speed is measured on, written as a user would write them, and their data."""

import json
import pathlib
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from t2r.compat import tf, tf1
from t2r.compat.slim import slim
from t2r.models import AbstractT2RModel
from t2r.specs import ExtendedTensorSpec

BATCH, INPUTS, ACTIONS, IMAGE = 64, 32, 7, (64, 64, 3)
RECORDS = {"mlp": 50_000, "cnn": 2_000}


def network(x: tf.Tensor, width: int = 128) -> tf.Tensor:
    if x.dtype == tf.uint8:
        x = tf.cast(x, tf.float32) / 255
        for channels in (16, 32, 32):
            x = slim.conv2d(x, channels, 3, stride=2)
        x = slim.flatten(x)
    return slim.fully_connected(slim.stack(x, slim.fully_connected, [width, width]), ACTIONS, None)


def loss_of(predicted: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    tf1.summary.scalar("largest_error", tf.reduce_max(tf.abs(predicted - action)))
    tf1.summary.histogram("predicted", predicted)
    return tf.reduce_mean(tf.square(predicted - action))


class Policy(AbstractT2RModel):
    def __init__(self, kind: str, width: int = 128) -> None:
        super().__init__()
        self._kind, self._width = kind, width

    def get_feature_specification(self, mode: str) -> Any:
        if self._kind == "cnn":
            return {"x": ExtendedTensorSpec(IMAGE, tf.uint8, data_format="jpeg")}
        return {"x": ExtendedTensorSpec((INPUTS,), tf.float32)}

    def get_label_specification(self, mode: str) -> Any:
        return {"action": ExtendedTensorSpec((ACTIONS,), tf.float32)}

    def inference_network_fn(self, features: Any, *_: Any) -> Any:
        return {"action": network(features.x, self._width)}

    def model_train_fn(self, features: Any, labels: Any, outputs: Any, *_: Any) -> Any:
        return loss_of(outputs["action"], labels.action)


def write_data(kind: str, path: str) -> tuple[np.ndarray, np.ndarray]:
    """Writes the records, and returns their inputs and actions."""
    rng, count = np.random.default_rng(0), RECORDS[kind]
    actions = rng.normal(size=(count, ACTIONS)).astype(np.float32)
    if kind == "cnn":  # Smooth, as pictures are; noise would be slow to decode.
        coarse = rng.uniform(0, 255, (count, 8, 8, 3))
        inputs = tf.image.resize(coarse, IMAGE[:2]).numpy().astype(np.uint8)
    else:
        inputs = rng.normal(size=(count, INPUTS)).astype(np.float32)
    with tf.io.TFRecordWriter(path) as writer:
        for x, action in zip(inputs, actions, strict=True):
            example = tf.train.Example()
            fields = example.features.feature
            fields["action"].float_list.value.extend(action)
            if kind == "cnn":
                fields["x"].bytes_list.value.append(tf.io.encode_jpeg(x).numpy())
            else:
                fields["x"].float_list.value.extend(x)
            writer.write(example.SerializeToString())
    return inputs, actions


def stock_estimator(folder: str, width: int = 128, **config: Any) -> Any:
    def model_fn(features: tf.Tensor, labels: tf.Tensor, mode: str) -> Any:
        loss = loss_of(network(features, width), labels)
        step = tf1.train.AdamOptimizer().minimize(loss, tf1.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)

    return tf.estimator.Estimator(model_fn, folder, tf.estimator.RunConfig(**config))


def stock_input(kind: str, path: str) -> tf.data.Dataset:
    """As TensorFlow's guide has it: parse whole batches, decode in parallel, and prefetch."""
    stored = ([], tf.string) if kind == "cnn" else ([INPUTS], tf.float32)
    fields = {
        "x": tf.io.FixedLenFeature(*stored),
        "action": tf.io.FixedLenFeature([ACTIONS], tf.float32),
    }

    def parse(records: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        parsed = tf.io.parse_example(records, fields)
        x = tf.ensure_shape(tf.io.decode_jpeg(parsed["x"]), IMAGE) if kind == "cnn" else parsed["x"]
        return x, parsed["action"]

    records = tf.data.TFRecordDataset(path).shuffle(10_000).repeat()
    if kind == "cnn":
        batches = records.map(parse, tf.data.AUTOTUNE).batch(BATCH, drop_remainder=True)
    else:
        batches = records.batch(BATCH, drop_remainder=True).map(parse, tf.data.AUTOTUNE)
    return batches.prefetch(tf.data.AUTOTUNE)


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` in a new process: one contender can warm the allocator for the next."""
    code = f"from {function.__module__} import {function.__name__} as f; print(f(*{arguments!r}))"
    tools = pathlib.Path(__file__).parents[1]
    result = subprocess.run([sys.executable, "-c", code], cwd=tools, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout)


def compare(title: str, contenders: Mapping[str, Callable[[], float]], rounds: int) -> None:
    """Runs the contenders in turn, `rounds` times."""
    results: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            results[name].append(measure())
    report(title, results)


def report(title: str, results: Mapping[str, list[float]]) -> None:
    """The ratio is of medians, to the first contender's."""
    print(f"\n{title:44}{'median':>10}{'least':>10}{'most':>10}{'ratio':>8}")
    base = statistics.median(next(iter(results.values())))
    for name, values in results.items():
        middle = statistics.median(values)
        print(
            f"{name:44}{middle:10.5g}{min(values):10.5g}{max(values):10.5g}{middle / base:8.2f}",
            flush=True,
        )
