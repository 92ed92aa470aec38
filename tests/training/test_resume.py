"""Each fault of the stock Estimator, as t2r meets it."""

import os
import shutil
import time

import gin
import numpy as np
import pytest

from t2r import files, numerics
from t2r.compat import TRAIN, tf, tf1
from t2r.compat.slim import slim
from t2r.data import DefaultRecordInputGenerator
from t2r.errors import CheckpointError, ConfigError, NonFiniteError
from t2r.manifest.export import list_versions, read_manifest
from t2r.manifest.metrics import read_metrics
from t2r.models import create_gradient_descent_optimizer
from t2r.preprocessors import SpecTransformationPreprocessor
from t2r.serving import CheckpointPredictor, ExportedSavedModelPredictor
from tests import support
from tests.support import (
    Linear,
    assert_same_bits,
    configure,
    linear_with,
    no_exports,
    saved_steps,
    snapshot,
    train,
    values,
)

AVERAGE = "/ExponentialMovingAverage"


class Noise(SpecTransformationPreprocessor):
    def _preprocess_fn(self, features, labels, mode):
        if mode == TRAIN:
            features.x += numerics.random_normal(tf.shape(features.x), stddev=0.1)
        return features, labels


class Rich(Linear):
    """Has every kind of state that a resumed run must get right."""

    def __init__(self):
        super().__init__(
            preprocessor_cls=Noise, use_avg_model_params=True, summarize_gradients=True
        )

    def inference_network_fn(self, features, labels, mode, config=None, params=None):
        net = tf.keras.layers.Dense(8, "tanh", name="keras")(features.x)
        net = slim.batch_norm(net, is_training=mode == TRAIN, decay=0.9)
        if mode == TRAIN:
            net *= tf.cast(numerics.random_uniform(tf.shape(net)) > 0.2, tf.float32)
        tf1.summary.histogram("hidden", net)
        return {"y": slim.fully_connected(net, 1, None)}


def train_rich(tmp_path, name, steps, cache_mb=1, **kwargs):
    gin.parse_config("""
        create_adam_optimizer.learning_rate = @create_exp_decaying_learning_rate
        create_exp_decaying_learning_rate.decay_steps = 9
        tf.estimator.RunConfig.save_summary_steps = 10
    """)
    support.linear_records(tmp_path / "data", 50)
    generator = DefaultRecordInputGenerator(tmp_path / "data", batch_size=4, cache_mb=cache_mb)
    return train(
        tmp_path / name,
        steps,
        Rich(),
        input_generator_train=generator,
        create_exporters_fn=no_exports,
        **kwargs,
    ).checkpoint


@pytest.mark.parametrize(("loop", "first"), [(False, 20), (True, 17)])
def test_a_resumed_and_evaluated_run_equals_an_undisturbed_one_bit_for_bit(
    tmp_path, caplog, loop, first
):
    whole = train_rich(tmp_path, "whole", 40, loop=loop)
    train_rich(tmp_path, "parts", first, loop=loop, cache_mb=0)
    assert_same_bits(whole, train_rich(tmp_path, "parts", 40, loop=loop, every=13, evaluate=True))
    assert "Training step by step" not in caplog.text
    assert "without XLA" not in caplog.text


def test_the_loop_gives_the_weights_and_summaries_of_the_step_by_step_path(tmp_path):
    expected = values(train_rich(tmp_path, "steps", 25, loop=False))
    rows = read_metrics(str(tmp_path / "steps"))
    assert [row["step"] for row in rows] == [10, 20, 25]
    for xla in (True, False):
        gin.bind_parameter("TrainingSpeed.xla", xla)
        for name, value in values(train_rich(tmp_path, str(xla), 25, loop=True)).items():
            np.testing.assert_allclose(value, expected[name], rtol=1e-3, atol=1e-5, err_msg=name)
        for row, other in zip(rows, read_metrics(str(tmp_path / str(xla))), strict=True):
            for name in ("step", "loss", "learning_rate", "gradient_norm"):
                assert other[name] == pytest.approx(row[name], rel=1e-3)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Checkpoints at 0, 2 and 4, and the weights that step 6 should have."""
    root = tmp_path_factory.mktemp("finished")
    train(root / "four", 4, every=2, evaluate=True)
    train(root / "six", 6, create_exporters_fn=no_exports)
    gin.clear_config()
    return root


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished / "four", tmp_path / "a copy, é")


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)


DATA = "model.ckpt-4.data-00000-of-00001"
DAMAGE = {
    "flipped data": lambda run: flip(run / DATA),
    "flipped index": lambda run: flip(run / "model.ckpt-4.index"),
    "short data": lambda run: os.truncate(run / DATA, 10),
    "no index": lambda run: (run / "model.ckpt-4.index").unlink(),
    "no data": lambda run: (run / DATA).unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_set_aside_and_the_one_before_is_used(
    finished, run, caplog, damage
):
    DAMAGE[damage](run)
    damaged = {path.name: path.read_bytes() for path in run.glob("model.ckpt-4.*")}
    assert_same_bits(train(run, 6, create_exporters_fn=no_exports).checkpoint, finished / "six")
    assert {path.name: path.read_bytes() for path in (run / "damaged").iterdir()} == damaged
    assert "model.ckpt-4 is damaged" in caplog.text
    assert f"Resuming from {run}/model.ckpt-2" in caplog.text


@pytest.mark.parametrize("state", [None, "", "\0\0", 'model_checkpoint_path: "/gone/model.ckpt-2"'])
def test_the_state_file_is_rebuilt(run, caplog, state):
    (run / "checkpoint").unlink() if state is None else (run / "checkpoint").write_text(state)
    train(run, 5, create_exporters_fn=no_exports)
    assert f"Resuming from {run}/model.ckpt-4" in caplog.text
    assert len(tf.train.get_checkpoint_state(str(run)).all_model_checkpoint_paths) == 4


def test_with_no_usable_checkpoint_it_stops_and_names_them(run):
    for path in run.glob("*.data-*"):
        flip(path)
    before = snapshot(run)
    with pytest.raises(CheckpointError, match=r"(?s)none is usable.*ckpt-0.*ckpt-2.*ckpt-4"):
        train(run, 6)
    assert snapshot(run) == before


def test_what_a_killed_save_left_is_cleared(tmp_path):
    dead = support.start_python("-c", "")
    support.finish(dead)
    scratch = tmp_path / os.path.basename(files.scratch_path("")).replace(
        str(os.getpid()), str(dead.pid)
    )
    scratch.mkdir()
    (scratch / "model.ckpt-0.index").write_bytes(b"not yet moved")
    (tmp_path / "model.ckpt-0.data-00000-of-00001").write_bytes(b"moved")
    train(tmp_path, 1, create_exporters_fn=no_exports)
    assert not scratch.exists()
    assert values(tmp_path / "model.ckpt-0")["global_step"] == 0


def test_training_a_copy_touches_nothing_in_the_original_even_with_absolute_paths(tmp_path):
    def scaffold_fn(self):
        return tf1.train.Scaffold(saver=tf1.train.Saver(max_to_keep=1))

    model = linear_with(scaffold_fn=scaffold_fn)
    stock = tf.estimator.Estimator(model.model_fn, str(tmp_path / "old"))
    stock.train(lambda: ({"x": tf.ones([1, 3])}, {"y": tf.ones([1, 1])}), steps=2)
    assert str(tmp_path) in (tmp_path / "old/checkpoint").read_text()
    shutil.copytree(tmp_path / "old", tmp_path / "copy")
    before = snapshot(tmp_path / "old")
    train(tmp_path / "copy", 4, model, every=1)
    assert snapshot(tmp_path / "old") == before
    assert saved_steps(tmp_path / "copy") == [4]


def test_glob_characters_are_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ConfigError, match="reads as a pattern"):
        train(tmp_path / "run[1]", 1)
    assert not list(tmp_path.iterdir())


def test_rolling_back_loses_no_config_export_or_row(run):
    before = {p: v for p, v in snapshot(run).items() if p.suffix == ".gin" or "export" in p.parts}
    for path in run.glob("model.ckpt-4.*"):
        path.unlink()
    train(run, 3, evaluate=True)
    assert before.items() <= snapshot(run).items()
    assert [row["step"] for row in read_metrics(str(run / "eval"))] == [2, 4, 3]
    assert [read_manifest(v).global_step for v in list_versions(str(run / "export/latest"))] == [
        2,
        4,
        3,
    ]


def test_saves_go_by_time_too(tmp_path):
    configure(save_checkpoints_secs=1, keep_checkpoint_max=None)
    pause = support.AfterEachStep(lambda step: time.sleep(1.05 * (step == 2)))
    train(tmp_path, 4, train_hook_builders=[support.Hooks(pause)], create_exporters_fn=no_exports)
    assert {0, 2, 4} <= set(saved_steps(tmp_path))


def test_a_misfit_shows_the_difference_the_cure_and_the_changed_settings(tmp_path):
    gin.bind_parameter("tests.Linear.scope", "dense_3")
    train(tmp_path / "run", 2, create_exporters_fn=no_exports)
    before = snapshot(tmp_path)
    gin.bind_parameter("tests.Linear.scope", "dense_1")
    with pytest.raises(CheckpointError) as error:
        train(tmp_path / "run", 4)
    assert snapshot(tmp_path) == before
    assert "missing  dense_1/w (3, 1), and its 2 optimizer slots" in error.value.message
    assert "Linear.scope: 'dense_3' -> 'dense_1'" in error.value.message
    gin.parse_config([line.strip() for line in error.value.message.splitlines() if "_fn." in line])
    train(tmp_path / "new", 1, create_exporters_fn=no_exports)
    assert (
        values(tmp_path / "new/model.ckpt-0")["dense_1/w"] == values(tmp_path / "run")["dense_3/w"]
    ).all()


def from_step(step, value):
    return tf.where(tf1.train.get_global_step() >= step, value, 1.0)


@pytest.mark.parametrize("loop", [False, True])
def test_a_nan_loss_names_its_step_and_variables_and_nothing_bad_is_published(tmp_path, loop):
    model = linear_with(model_train_fn=lambda *a: Linear.model_train_fn(*a) * from_step(13, np.nan))
    with pytest.raises(NonFiniteError, match=r"(?s)nan at step 13\..*linear/w, and its 2"):
        train(tmp_path, 50, model, every=10, loop=loop)
    assert saved_steps(tmp_path) == [0, 10]
    assert not (tmp_path / "export").exists()


def test_a_nan_gradient_on_a_save_step_is_not_written_and_prunes_nothing(tmp_path):
    def create_train_op(self, *arguments):
        def poison(pairs):
            return [(g * from_step(3, np.nan) if "/b" in v.name else g, v) for g, v in pairs]

        return Linear.create_train_op(self, *arguments, transform_grads_fn=poison)

    configure(keep_checkpoint_max=1)
    with pytest.raises(
        NonFiniteError, match=r"not finite at step 4:\n  linear/b, and its 2 optimizer slots\nT"
    ):
        train(tmp_path, 10, linear_with(create_train_op=create_train_op), every=2)
    assert saved_steps(tmp_path) == [2]


def test_moving_averages_match_by_hand_and_are_what_is_evaluated_and_served(tmp_path):
    configure(keep_checkpoint_max=None)
    model = Linear(
        use_avg_model_params=True,
        average_decay=0.3,
        create_optimizer_fn=lambda: create_gradient_descent_optimizer(0.2),
    )
    ones = support.linear_records(tmp_path / "data", 4)
    generator = DefaultRecordInputGenerator(tmp_path / "data")
    train(tmp_path / "run", 2, model, every=1, create_exporters_fn=no_exports)
    outcome = train(tmp_path / "run", 4, model, every=1, input_generator_eval=generator)
    history = [values(tmp_path / f"run/model.ckpt-{step}") for step in range(5)]
    average = {name: history[0][name] for name in ("linear/w", "linear/b")}
    for step in range(1, 5):
        decay = min(0.3, (1 + step) / (10 + step))
        average = {
            n: decay * value + (1 - decay) * history[step][n] for n, value in average.items()
        }
    np.testing.assert_allclose(history[4]["linear/w" + AVERAGE], average["linear/w"], rtol=1e-5)
    xs, ys = ones
    expected = xs @ average["linear/w"] + average["linear/b"]
    assert outcome.metrics["loss"] == pytest.approx(np.mean((expected - ys) ** 2), rel=1e-5)
    for predictor in (
        ExportedSavedModelPredictor(outcome.exports["latest"]),
        CheckpointPredictor(model, tmp_path / "run"),
    ):
        predictor.restore()
        np.testing.assert_allclose(predictor.predict({"x": xs})["y"], expected, rtol=1e-4)


def test_averages_switched_on_start_at_the_weights_and_switched_off_are_dropped(
    finished, run, caplog
):
    train(run, 5, Linear(use_avg_model_params=True), create_exporters_fn=no_exports)
    four, five = values(run / "model.ckpt-4"), values(run)
    expected = 0.4 * four["linear/w"] + 0.6 * five["linear/w"]  # The decay at step 5 is 6 / 15.
    np.testing.assert_allclose(five["linear/w" + AVERAGE], expected, rtol=1e-6)
    assert "has no moving averages; they start from its weights" in caplog.text
    assert_same_bits(train(run, 6, create_exporters_fn=no_exports).checkpoint, finished / "six")
    assert "has moving averages that this model does not keep" in caplog.text
