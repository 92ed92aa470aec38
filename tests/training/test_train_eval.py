import csv
import shutil
import threading

import gin
import numpy as np
import pytest

from t2r.checkpoints import KeepBest
from t2r.compat import tf, tf1
from t2r.compat.slim import slim
from t2r.data import AbstractInputGenerator, DefaultRecordInputGenerator
from t2r.errors import CheckpointError, ConfigError, DataError, ModelError
from t2r.experiment import load_config, load_model
from t2r.manifest.export import list_versions, read_manifest
from t2r.models import RegressionModel
from t2r.serving import ExportedSavedModelPredictor
from t2r.specs import ExtendedTensorSpec as Spec
from t2r.training import AsyncExportHookBuilder, Evaluator, train_eval_model
from tests import support
from tests.support import Hooks, Linear, configure, linear_with, no_exports, saved_steps, train


def exported_steps(folder):
    return [read_manifest(path).global_step for path in list_versions(str(folder))]


def column(path, name):
    with open(path / "metrics.csv") as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def tags(folder):
    events = (e for path in folder.glob("events.*") for e in tf1.train.summary_iterator(str(path)))
    return {value.tag for event in events for value in event.summary.value}


def test_a_run_directory_has_what_the_contract_lists(tmp_path):
    def add_summaries(self, features, labels, outputs, loss, *_):
        tf1.summary.scalar("twice", 2 * loss)

    configure(save_summary_steps=4, keep_checkpoint_max=3)
    gin.parse_config("create_default_exporters.exports_to_keep = 2")
    model = linear_with({"summarize_gradients": True}, add_summaries=add_summaries)
    outcome = train(tmp_path, 10, model, every=3, evaluate=True, loop=True)
    assert (outcome.step, saved_steps(tmp_path)) == (10, [6, 9, 10])
    assert tf.train.latest_checkpoint(str(tmp_path)) == outcome.checkpoint
    assert str(tmp_path) not in (tmp_path / "checkpoint").read_text()
    assert column(tmp_path, "step") == [4, 8, 10]
    assert column(tmp_path, "twice") == [2 * loss for loss in column(tmp_path, "loss")]
    assert column(tmp_path / "eval", "step") == [3, 6, 9, 10]
    assert (
        exported_steps(tmp_path / "export/latest")
        == exported_steps(tmp_path / "export/best")
        == [9, 10]
    )
    assert {"loss", "twice", "learning_rate", "gradients/linear/w", "gin/operative_config"} <= tags(
        tmp_path
    )
    assert {"loss", "twice", "gin/operative_config"} <= tags(tmp_path / "eval")
    for name in ("config-0.gin", "operative_config-0.gin", "eval/operative_config-10.gin"):
        assert "RunConfig.save_summary_steps = 4" in (tmp_path / name).read_text()


@pytest.mark.parametrize("evaluate", [False, True])
def test_a_finished_run_does_nothing_and_says_so(tmp_path, caplog, evaluate):
    train(tmp_path, 4, every=2, evaluate=evaluate)
    assert exported_steps(tmp_path / "export/latest") == ([2, 4] if evaluate else [4])
    before = support.snapshot(tmp_path)
    train(tmp_path, 4, every=2, evaluate=evaluate)
    assert support.snapshot(tmp_path) == before
    assert "already finished, at step 4" in caplog.text


def test_an_evaluation_or_export_that_a_crash_prevented_is_made_up(tmp_path):
    train(tmp_path, 2, create_exporters_fn=no_exports)
    assert train(tmp_path, 2, evaluate=True).exports.keys() == {"best", "latest"}
    assert column(tmp_path / "eval", "step") == [2]


def test_the_evaluation_loss_is_the_mean_over_examples_despite_a_short_last_batch(tmp_path):
    xs, ys = support.linear_records(tmp_path / "data", 17)
    generator = DefaultRecordInputGenerator(tmp_path / "data", batch_size=8)
    outcome = train(tmp_path / "run", 1, input_generator_eval=generator, eval_steps=None)
    weights = support.values(outcome.checkpoint)
    expected = np.mean((xs @ weights["linear/w"] + weights["linear/b"] - ys) ** 2)
    assert outcome.metrics["loss"] == pytest.approx(expected, rel=1e-5)


class Scripted(Evaluator):
    name = "scripted"

    def __init__(self, scores):
        self.scores = scores

    def evaluate(self, t2r_model, checkpoint, output_dir, should_stop):
        return {"score": self.scores[int(support.values(checkpoint)["global_step"])]}


def test_the_best_export_and_checkpoint_stay_best_across_restarts_and_nan_never_wins(tmp_path):
    gin.parse_config("""
        create_default_exporters.metric = 'score'
        create_default_exporters.higher_is_better = True
        train_eval_model.keep_checkpoints = [@KeepBest(), @KeepEvery()]
        KeepBest.metric = 'score'
        KeepBest.higher_is_better = True
        KeepEvery.steps = 4
        tf.train.Saver.max_to_keep = 1
    """)
    evaluators = [Scripted({1: np.nan, 2: 5, 3: 1, 4: 2, 5: np.nan, 6: 4})]
    for steps in (3, 6):
        train(tmp_path, steps, every=1, evaluators=evaluators)
    assert exported_steps(tmp_path / "export/best") == [2]
    assert saved_steps(tmp_path) == [2, 4, 6]


def test_an_unknown_metric_is_named(tmp_path):
    gin.parse_config("create_default_exporters.metric = 'los'")
    with pytest.raises(ConfigError, match="Did you mean 'loss'"):
        train(tmp_path, 1, evaluate=True)


def test_eval_spec_bindings_and_named_sets_take_effect(tmp_path):
    batches = []
    counter = Hooks(support.AfterEachStep(batches.append))
    gin.parse_config(["tf.estimator.EvalSpec.name = 'held'", "tf.estimator.EvalSpec.steps = 3"])
    train(
        tmp_path, 6, every=2, evaluate=True, eval_throttle_secs=3600, eval_hook_builders=[counter]
    )
    assert batches == [2] * 3 + [6] * 3
    assert column(tmp_path / "eval_held", "step") == [2, 6]
    sets = {
        name: support.DefaultRandomInputGenerator(batch_size=size)
        for name, size in (("a", 1), ("b", 2))
    }
    metrics = train(tmp_path, 6, input_generator_train=None, input_generator_eval=sets).metrics
    assert (
        metrics["loss"]
        == metrics["a/loss"]
        != metrics["b/loss"]
        == column(tmp_path / "eval_b", "loss")[0]
    )


def test_evaluating_without_a_checkpoint_names_the_folder(tmp_path):
    with pytest.raises(CheckpointError, match=f"{tmp_path} holds no checkpoint"):
        train(tmp_path, 1, evaluate=True, input_generator_train=None)


def test_a_continuous_evaluator_survives_pruning_and_ends_after_the_last_step(tmp_path):
    evaluating, pruned = threading.Event(), threading.Event()

    class Slow(tf1.train.SessionRunHook):
        def begin(self):  # Before the checkpoint is read.
            evaluating.set()
            assert pruned.wait(120)

    configure(keep_checkpoint_max=1)
    train(tmp_path, 2, every=2, create_exporters_fn=no_exports)
    options = {
        "input_generator_train": None,
        "use_continuous_eval": True,
        "eval_hook_builders": [Hooks(Slow())],
    }
    evaluator = threading.Thread(
        target=lambda: train(tmp_path, 6, evaluate=True, **options), daemon=True
    )
    evaluator.start()
    assert evaluating.wait(120)
    train(tmp_path, 6, every=2, create_exporters_fn=no_exports)
    assert saved_steps(tmp_path) == [6]
    pruned.set()
    evaluator.join(120)
    assert not evaluator.is_alive()
    assert column(tmp_path / "eval", "step") == exported_steps(tmp_path / "export/latest") == [2, 6]


def test_the_background_exporter_gets_every_checkpoint_even_if_it_is_pruned(tmp_path):
    configure(keep_checkpoint_max=1)
    train(tmp_path, 6, every=2, loop=True, chief_train_hook_builders=[AsyncExportHookBuilder()])
    assert exported_steps(tmp_path / "export/async") == [2, 4, 6]


class Own(AbstractInputGenerator):
    def __init__(self, count):
        super().__init__(batch_size=2)
        self.count = count

    def create_dataset(self, mode, params=None):
        return tf.data.Dataset.from_tensors(
            ({"x": tf.ones([2, 3])}, {"y": tf.ones([2, 1])})
        ).repeat(self.count)


def test_an_input_that_runs_out_is_saved_exported_and_reported(tmp_path, caplog):
    outcome = train(tmp_path, 500, loop=True, input_generator_train=Own(130))
    assert outcome.step == 130
    assert exported_steps(tmp_path / "export/latest") == [130]
    assert "ended at step 130 of 500" in caplog.text


def test_endless_or_empty_evaluation_data_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="never ends"):
        train(tmp_path, 1, input_generator_eval=Own(None), eval_steps=None)
    with pytest.raises(DataError, match="holds no batch"):
        train(tmp_path, 1, input_generator_eval=Own(0))


@pytest.mark.parametrize("loop", [False, True])
def test_a_corrupt_record_stops_training_with_its_file_and_number(tmp_path, loop):
    support.linear_records(tmp_path / "data", 10)
    data = bytearray((tmp_path / "data").read_bytes())
    data[len(data) * 7 // 10 + 20] ^= 1
    (tmp_path / "data").write_bytes(data)
    generator = DefaultRecordInputGenerator(tmp_path / "data", batch_size=2)
    with pytest.raises(DataError, match=f"{tmp_path}/data: record 7 "):
        train(tmp_path / "run", 5, loop=loop, input_generator_train=generator)


def test_a_train_op_that_leaves_the_step_alone_is_refused(tmp_path):
    model = linear_with(create_train_op=lambda self, loss, optimizer, *_: optimizer.minimize(loss))
    with pytest.raises(ModelError, match="must add exactly 1"):
        train(tmp_path, 5, model)


def test_missing_or_uncalled_arguments_are_explained(tmp_path):
    with pytest.raises(ConfigError, match="--model_dir"):
        train(None, 1)
    with pytest.raises(ConfigError, match=r"@Name\(\)"):
        train(tmp_path, 1, Linear)


class PoseNet(RegressionModel):
    def get_feature_specification(self, mode):
        return {"state": {"image": Spec((64, 64, 3), tf.uint8, "state/image", data_format="jpeg")}}

    def get_label_specification(self, mode):
        return {"target": Spec((2,), tf.float32, "target_pose")}

    def a_func(self, features, scope, **_):
        net = tf.cast(features.state.image, tf.float32) / 127.5 - 1
        for size in (8, 16, 16):
            net = slim.conv2d(net, size, 3, stride=2)
        return slim.fully_connected(slim.fully_connected(slim.flatten(net), 64), 2, None)


def test_a_small_cnn_fits_the_pose_records_measured_through_the_export(shared_data, tmp_path):
    folder = shared_data / "records/pose_env"
    generator = DefaultRecordInputGenerator(folder, batch_size=20)
    outcome = train(tmp_path, 400, PoseNet(), loop=True, input_generator_train=generator)
    records = tf.data.TFRecordDataset([str(path) for path in folder.glob("*.tfrecord")])
    rows = [tf.train.Example.FromString(each.numpy()).features.feature for each in records]
    images = np.stack([tf.io.decode_jpeg(row["state/image"].bytes_list.value[0]) for row in rows])
    targets = np.array([row["target_pose"].float_list.value for row in rows])
    with ExportedSavedModelPredictor(outcome.exports["latest"]) as predictor:
        predictor.restore()
        predicted = predictor.predict({"state/image": images})["inference_output"]
    assert targets.var(0).mean() == pytest.approx(0.114, abs=0.001)
    assert np.mean((predicted - targets) ** 2) < 0.03


def test_empty_training_data_is_an_error_and_exports_nothing(tmp_path):
    with pytest.raises(DataError, match="training data of Own holds no batch"):
        train(tmp_path, 5, input_generator_train=Own(0))
    assert not (tmp_path / "export").exists()


def test_the_best_checkpoint_survives_a_lost_state_file_and_a_further_evaluation(tmp_path):
    gin.parse_config(["KeepBest.metric = 'score'", "tf.train.Saver.max_to_keep = 1"])
    options = {
        "evaluators": [Scripted({1: 0, 2: 5, 3: 5})],
        "keep_checkpoints": [KeepBest()],
        "create_exporters_fn": no_exports,
    }
    train(tmp_path / "a", 2, every=1, **options)
    run = shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    (run / "checkpoint").unlink()
    train(run, 3, every=1, evaluate=True, **options)
    assert saved_steps(run) == [1, 3]


def test_a_user_s_exporter_gets_the_final_checkpoint_once_even_after_failing(tmp_path):
    calls = []

    class Flaky:
        name = "flaky"

        def export(self, estimator, export_path, checkpoint_path, eval_result, is_the_final_export):
            calls.append(is_the_final_export)
            if len(calls) == 1:
                raise RuntimeError("once")

    with pytest.raises(RuntimeError, match="once"):
        train(tmp_path, 2, create_exporters_fn=lambda *_: [Flaky()])
    for _ in range(2):
        train(tmp_path, 2, create_exporters_fn=lambda *_: [Flaky()])
    assert calls == [True, True]


def test_a_listener_s_session_is_at_the_saved_step(tmp_path):
    seen = []

    class Listener(tf1.train.CheckpointSaverListener):
        def after_save(self, session, step):
            seen.append((step, session.run(tf1.train.get_global_step())))

    train(
        tmp_path,
        4,
        every=2,
        train_hook_builders=[Hooks(Listener())],
        create_exporters_fn=no_exports,
    )
    assert seen == [(0, 0), (2, 2), (4, 4)]


def test_a_checkpoint_is_rebuilt_with_the_config_that_trained_it_and_never_a_guess(tmp_path):
    for steps, decay in ((2, 0.1), (4, 0.2)):
        load_config(
            [],
            [
                support.LINEAR_GIN,
                f"tests.Linear.average_decay = {decay}",
                "TrainingSpeed.in_graph_loop = False",
            ],
        )
        train_eval_model(max_train_steps=steps, model_dir=tmp_path, create_exporters_fn=no_exports)
    assert [load_model(tmp_path, step).average_decay for step in (2, 4)] == [0.1, 0.2]
    load_config([], support.LINEAR_GIN)
    train(tmp_path, 5, Linear(average_decay=0.3), create_exporters_fn=no_exports)
    with pytest.raises(ConfigError, match="made in Python"):
        load_model(tmp_path)


def test_an_evaluator_of_bare_policy_checkpoints_takes_step_0_as_a_baseline(tmp_path):
    train(tmp_path, 2, create_exporters_fn=no_exports)
    (tmp_path / "policy").mkdir()
    for path in tmp_path.glob("model.ckpt-*"):
        shutil.copy(path, tmp_path / "policy")
    options = {"input_generator_train": None, "use_continuous_eval": True}
    train(tmp_path / "policy", 2, evaluate=True, create_exporters_fn=no_exports, **options)
    assert column(tmp_path / "policy/eval", "step") == [0, 2]
