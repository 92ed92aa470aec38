"""Small models, data and runs that many tests share."""

import os
import pathlib
import subprocess
import sys
import time

import gin
import numpy as np

from t2r.compat import tf, tf1
from t2r.data import DefaultRandomInputGenerator
from t2r.models import AbstractT2RModel
from t2r.specs import ExtendedTensorSpec as Spec
from t2r.training import HookBuilder, train_eval_model

ROOT = pathlib.Path(__file__).resolve().parents[1]


@gin.configurable(module="tests")
class Linear(AbstractT2RModel):
    """y = x . w + b, starting from w = 1 and b = 0."""

    def __init__(self, scope="linear", width=3, **kwargs):
        super().__init__(**kwargs)
        self.scope, self.width = scope, width

    def get_feature_specification(self, mode):
        return {"x": Spec((self.width,), tf.float32)}

    def get_label_specification(self, mode):
        return {"y": Spec((1,), tf.float32)}

    def inference_network_fn(self, features, labels, mode, config=None, params=None):
        with tf1.variable_scope(self.scope):
            w = tf1.get_variable("w", initializer=tf.ones([self.width, 1]))
            b = tf1.get_variable("b", initializer=tf.zeros([1]))
        return {"y": features.x @ w + b}

    def model_train_fn(self, features, labels, inference_outputs, mode, config=None, params=None):
        return tf.reduce_mean(tf.square(inference_outputs["y"] - labels.y))


def linear_with(arguments=None, **methods):
    """A `Linear` with some methods replaced."""
    return type("Custom", (Linear,), methods)(**(arguments or {}))


class Hooks(HookBuilder):
    def __init__(self, *hooks):
        self.hooks = hooks

    def create_hooks(self, t2r_model, estimator):
        return list(self.hooks)


class AfterEachStep(tf1.train.SessionRunHook):
    def __init__(self, action):
        self.action = action

    def after_run(self, run_context, run_values):
        session = run_context.session
        self.action(int(session.run(tf1.train.get_global_step(session.graph))))


def configure(**run_config):
    for name, value in run_config.items():
        gin.bind_parameter(f"tf.estimator.RunConfig.{name}", value)


def train(folder, steps, model=None, every=None, evaluate=False, loop=None, **kwargs):
    """A seeded run on random data, with the speed settings that users have unless `loop` is set."""
    configure(tf_random_seed=1, **({"save_checkpoints_steps": every} if every else {}))
    if loop is not None:
        gin.bind_parameter("TrainingSpeed.in_graph_loop", loop)
    kwargs.setdefault("input_generator_train", DefaultRandomInputGenerator(batch_size=4))
    if evaluate:
        kwargs.setdefault("input_generator_eval", DefaultRandomInputGenerator(batch_size=4))
        kwargs.setdefault("eval_steps", 2)
    return train_eval_model(model or Linear(), max_train_steps=steps, model_dir=folder, **kwargs)


def no_exports(*_):
    return []


def values(checkpoint):
    """By TensorFlow's own reader."""
    reader = tf.train.load_checkpoint(str(checkpoint))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def assert_same_bits(first, second):
    first, second = values(first), values(second)
    assert first.keys() == second.keys()
    assert [name for name in first if first[name].tobytes() != second[name].tobytes()] == []


def saved_steps(folder):
    return sorted(int(path.stem.rpartition("-")[2]) for path in folder.glob("model.ckpt-*.index"))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def feature(value):
    array = np.asarray(value, object if isinstance(value, bytes) else None).ravel()
    kind = {"f": "float_list", "i": "int64_list"}.get(array.dtype.kind, "bytes_list")
    return tf.train.Feature(**{kind: {"value": list(array)}})


def write_records(path, examples, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for example in examples:
            features = {"feature": {name: feature(value) for name, value in example.items()}}
            writer.write(tf.train.Example(features=features).SerializeToString())
    return str(path)


def linear_records(path, count, seed=0):
    xs = np.random.default_rng(seed).normal(size=(count, 3)).astype(np.float32)
    ys = xs @ np.float32([[1], [-2], [3]])
    write_records(path, ({"x": x, "y": y} for x, y in zip(xs, ys, strict=True)))
    return xs, ys


LINEAR_GIN = """
import tests.support
train_eval_model.t2r_model = @tests.Linear()
train_eval_model.input_generator_train = @DefaultRandomInputGenerator()
train_eval_model.max_train_steps = 10
tf.estimator.RunConfig.tf_random_seed = 1
"""


def start_python(*arguments, env=None, interpreter=sys.executable, **kwargs):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_")}
    environment |= {"PYTHONPATH": str(ROOT), **(env or {})}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [interpreter, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, **pipes | kwargs)


def finish(process, seconds=300):
    try:
        stdout, stderr = process.communicate(timeout=seconds)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def python(*arguments, **kwargs):
    return finish(start_python(*arguments, **kwargs))


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
