"""The whole life after `tf.disable_v2_behavior()`. It cannot be undone, so each has a process."""

import contextlib
import io
import json
import logging
import pathlib

import numpy as np
import pytest

from t2r.cli import main
from t2r.compat import TRAIN, tf, tf1
from t2r.data import DefaultRecordInputGenerator, EpisodeWriter
from t2r.log import logger
from t2r.models import MultiOptimizer, OptimizerGroup
from t2r.serving import CheckpointPredictor, ExportedSavedModelPredictor, LiteRTPredictor
from tests import support

DISABLE = "import tensorflow.compat.v1 as tf; tf.disable_v2_behavior()"
IMPORT = "import t2r.experiment"


def run_alone(scenario, folder, *setup):
    call = f"from tests.test_v1_behavior import *; {scenario.__name__}()"
    done = support.python("-c", "\n".join([*setup, call]), cwd=folder)
    assert done.returncode == 0, done.stderr


def t2r(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        assert main(list(map(str, arguments))) == 0
    return stdout.getvalue()


class OldStyle(support.Linear):
    """Reads `Dimension`s, hashes tensors, and has reference variables and a Switch."""

    def inference_network_fn(self, features, labels, mode, *rest):
        assert features.x.shape[1].value == 3
        y = super().inference_network_fn(features, labels, mode, *rest)["y"]
        assert y in {y}
        assert {variable.op.type for variable in tf1.trainable_variables()} == {"VariableV2"}
        if mode == TRAIN:
            y = tf.cond(tf.size(y) > 0, lambda: y, lambda: -y)
            assert y.op.type == "Merge"
        return {"y": y}


def own_model():
    folder = pathlib.Path.cwd()
    xs, ys = support.linear_records(folder / "data", 10)

    def optimizer():
        def descent():
            return tf1.train.GradientDescentOptimizer(0.1)

        groups = {"w": OptimizerGroup("/w", descent), "b": OptimizerGroup("/b", descent, every=2)}
        return MultiOptimizer(groups)

    model = OldStyle(create_optimizer_fn=optimizer)
    for steps in (3, 6):
        outcome = support.train(
            folder / "run",
            steps,
            model,
            input_generator_train=DefaultRecordInputGenerator(str(folder / "data"), batch_size=10),
            input_generator_eval=DefaultRecordInputGenerator(str(folder / "data"), batch_size=4),
            eval_steps=None,
        )
    w, b = np.ones((3, 1)), 0.0
    for step in range(1, 7):
        error = xs @ w + b - ys
        w, b = w - 0.2 * xs.T @ error / 10, b - 0.2 * error.mean() * (step % 2 == 0)
    np.testing.assert_allclose(outcome.metrics["loss"], np.mean((xs @ w + b - ys) ** 2), 1e-4)
    for predictor in (
        ExportedSavedModelPredictor(outcome.exports["latest"]),
        CheckpointPredictor(model, folder / "run"),
    ):
        predictor.restore()
        np.testing.assert_allclose(predictor.predict({"x": xs})["y"], xs @ w + b, 1e-4, 1e-6)

    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler(log := io.StringIO()))
    tf1.enable_resource_variables()  # What the docs say brings the in-graph loop back.
    support.train(folder / "loop", 3, create_exporters_fn=support.no_exports)
    assert "step 3/3" in log.getvalue() and "step by step" not in log.getvalue()


def bundled_config():
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (9, 20, 24, 3), np.uint8)
    with EpisodeWriter("store") as writer:
        for _ in range(10):
            writer.write({"observation/top": images, "action": np.float32(rng.random((9, 2)))})
    json.loads(t2r("data", "show", "store", "--json"))
    config = ["--gin_configs", "bc.gin"]
    for binding in (
        "DATA = 'store'",
        "STEPS = 2",
        "EpisodeInputGenerator.batch_size = 4",
        "BehaviorCloningModel.image_size = 12",
        "BehaviorCloningModel.head = @MixtureDensityHead()",
    ):
        config += ["--gin_bindings", binding]
    t2r("check", *config)
    t2r("train", *config, "--model_dir", "run")
    t2r("report", "run")
    t2r("export", "run", "--format", "litert", "--output", "lite")
    actions = []
    for predictor in (ExportedSavedModelPredictor("run/export/latest"), LiteRTPredictor("lite")):
        predictor.restore()
        actions.append(predictor.predict({"observation/top": images})["action"])
    assert actions[0].shape == (9, 2)
    np.testing.assert_allclose(*actions, atol=1e-4)


@pytest.mark.long
def test_an_old_style_model_resumes_to_the_weights_and_loss_that_numpy_gives(tmp_path):
    run_alone(own_model, tmp_path, DISABLE, IMPORT)


@pytest.mark.long
@pytest.mark.slow
def test_a_bundled_config_goes_from_episodes_to_both_exports(tmp_path):
    run_alone(bundled_config, tmp_path, IMPORT, DISABLE)
