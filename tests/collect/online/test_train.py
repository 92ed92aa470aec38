import json
import signal

import gin
import numpy as np
import pytest

from t2r.checkpoints.reader import Reader
from t2r.collect import train_online
from t2r.collect.online.live import LivePredictor
from t2r.compat import TRAIN, tf, tf1
from t2r.errors import CheckpointError, ConfigError, DataError, NonFiniteError
from t2r.experiment import load_config, load_model
from t2r.experiment.loading import configured_model
from t2r.manifest.metrics import read_metrics
from t2r.models import RewardModel
from t2r.serving import CheckpointPredictor
from t2r.specs import ExtendedTensorSpec as Spec
from tests import support
from tests.collect.envs.counter import Counter

STATE = "observation/state"
QUICK = (
    "train_online.evaluators = []",
    "train_online.num_envs = 4",
    "train_online.steps_per_round = 2",
    "train_online.policy_checkpoint_steps = 15",
    "tf.estimator.RunConfig.save_checkpoints_steps = 10",
    "tf.estimator.RunConfig.save_summary_steps = 10",
)


def bandit(folder, steps, *bindings):
    load_config("bandit.gin", [f"train_online.max_train_steps = {steps}", *bindings])
    return train_online(model_dir=folder)


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    folder = tmp_path_factory.mktemp("short")
    return folder, bandit(folder, 40, *QUICK)


def test_the_bandit_learns_and_is_scored_from_step_0(tmp_path):
    outcome = bandit(tmp_path, 200, "train_online.policy_checkpoint_steps = 200")
    rows = read_metrics(str(tmp_path))
    assert rows[-1]["regret"] < 1.28 / 5  # A random arm's is 1.28.
    baseline, last = read_metrics(str(tmp_path / "eval_rollout"))
    assert (baseline["step"], last["step"]) == (0, 200)
    assert outcome.metrics["mean_return"] == last["mean_return"] > baseline["mean_return"] + 0.5
    assert outcome.exports.keys() == {"best", "latest"}


def test_it_keeps_one_training_checkpoint_and_every_policy_checkpoint(short):
    folder, outcome = short
    assert support.saved_steps(folder) == [40]
    assert support.saved_steps(folder / "policy") == [0, 15, 30, 40]
    full, policy = support.values(outcome.checkpoint), support.values(folder / "policy")
    layers = {f"{n}/{part}" for n in ("mlp/hidden_0", "rewards") for part in ("weights", "biases")}
    assert policy.keys() == {"global_step", *layers}
    assert {"online_tally", "rewards/weights/Adam"} < full.keys()
    np.testing.assert_equal(policy, {name: full[name] for name in policy})


def test_a_policy_checkpoint_serves_the_model_rebuilt_from_the_run(short):
    folder, _ = short
    with CheckpointPredictor(load_model(folder), folder / "policy/model.ckpt-0") as predictor:
        predictor.restore()
        assert predictor.global_step == 0
        assert predictor.predict({STATE: np.zeros((2, 8))})["rewards"].shape == (2, 5)
    operative = (folder / "operative_config-0.gin").read_text()
    assert "train_online.num_envs = 4" in operative
    assert "LinearSchedule.end = 0.02" in operative


def test_metrics_are_logged_against_training_steps_and_environment_steps(short):
    folder, _ = short
    rows = read_metrics(str(folder))
    assert [(row["step"], row["episodes"]) for row in rows] == [
        (n, 2 * n) for n in (10, 20, 30, 40)
    ]
    assert {"loss", "global_step/sec", "mean_return", "mean_length", "regret"} < rows[0].keys()
    (events,) = (folder / "by_environment_steps").iterdir()
    regrets = {
        event.step: value.simple_value
        for event in tf1.train.summary_iterator(str(events))
        for value in event.summary.value
        if value.tag == "regret"
    }
    assert regrets == {row["environment_steps"]: row["regret"] for row in rows}


def test_a_resumed_run_has_the_weights_counters_and_averages_of_an_unbroken_one(short, tmp_path):
    bandit(tmp_path, 20, *QUICK)
    resumed = bandit(tmp_path, 40, *QUICK)
    np.testing.assert_equal(support.values(resumed.checkpoint), support.values(short[1].checkpoint))
    assert resumed.metrics == short[1].metrics


def test_a_finished_run_is_left_as_it_is(short):
    before = support.snapshot(short[0])
    assert bandit(short[0], 40, *QUICK) == short[1]
    assert support.snapshot(short[0]) == before


def test_a_signal_saves_the_step_and_the_counters(tmp_path):
    load_config("bandit.gin", QUICK)
    seen = []

    def interrupt(episode):
        seen.append(episode)
        if len(seen) == 9:  # The first of the third round, before step 5.
            signal.raise_signal(signal.SIGTERM)
        return 0

    with pytest.raises(SystemExit):
        train_online(model_dir=tmp_path, metrics={"zero": interrupt})
    tally = json.loads(Reader(str(tmp_path / "model.ckpt-5")).read("online_tally").item())
    assert tally["episodes"] == 12


class Probe(support.Linear):
    """Acts with its bias, which each step raises by 0.001. The loss is the least reward."""

    def get_feature_specification(self, mode):
        return {"x": Spec((1,), tf.float32, STATE)}

    def get_label_specification(self, mode):
        return {"reward": Spec((), tf.float32)}

    def inference_network_fn(self, features, labels, mode, config=None, params=None):
        dense = tf.keras.layers.Dense(1, name="dense")  # Keras layers ignore `reuse`.
        return {"action": dense(0 * features.x)}

    def model_train_fn(self, features, labels, inference_outputs, *_):
        action = tf.reduce_mean(inference_outputs["action"])
        return tf.reduce_min(labels.reward) + tf.stop_gradient(action) - action

    def create_optimizer(self, params=None):
        return tf1.train.GradientDescentOptimizer(0.001)


def test_each_round_acts_with_the_newest_weights_and_trains_on_its_own_episodes_alone(tmp_path):
    support.configure(save_summary_steps=1, keep_checkpoint_max=2)
    train_online(Probe(), Counter, tmp_path, 9, num_envs=2, steps_per_round=3, batch_size=8)
    oldest = [row["loss"] for row in read_metrics(str(tmp_path))]
    assert oldest == pytest.approx([0] * 3 + [0.003] * 3 + [0.006] * 3, abs=1e-6)
    assert support.saved_steps(tmp_path) == [0, 9]


def test_a_model_with_moving_averages_acts_with_them():
    model = support.Linear(use_avg_model_params=True)
    with tf.Graph().as_default(), tf1.Session() as session:
        model.model_fn({"x": tf.ones([1, 3])}, {"y": tf.ones([1, 1])}, TRAIN)
        predictor = LivePredictor(model, ())
        session.run(tf1.global_variables_initializer())
        session.run(tf1.global_variables("linear/b/ExponentialMovingAverage")[0].assign([5]))
        predictor.start(session)
        assert predictor.predict({"x": np.ones((1, 3))})["y"] == 3 + 5


@pytest.mark.parametrize(
    ("binding", "error", "message"),
    [
        ("RewardModel.observation_spec = {'state': (8,)}", DataError, "observation/state \\(8,\\)"),
        ("RewardModel.device_type = 'tpu'", ConfigError, "not on a TPU"),
        ("train_online.num_envs = 0", ConfigError, "num_envs is 0"),
        ("train_online.env = None", ConfigError, "train_online.env is None"),
        ("train_online.metrics = {'loss': @SumOfInfo()}", ConfigError, "a name that t2r does not"),
    ],
)
def test_a_wrong_setting_is_refused_before_anything_is_saved(tmp_path, binding, error, message):
    with pytest.raises(error, match=message):
        bandit(tmp_path, 1, *QUICK, binding)
    assert support.snapshot(tmp_path) == {}


def test_a_run_of_ordinary_training_is_not_taken_over(tmp_path):
    model = RewardModel({STATE: (8,)}, 5)
    support.train(tmp_path, 1, model, create_exporters_fn=support.no_exports)
    gin.clear_config()
    with pytest.raises(CheckpointError, match="is not from train_online"):
        train_online(model, "t2r/Bandit-v0", tmp_path)


def test_a_count_may_be_written_as_gin_s_float(tmp_path):
    assert bandit(tmp_path, "1e1", *QUICK, "train_online.batch_size = 4e0").step == 10


@pytest.mark.parametrize("source_is_online", [True, False])
def test_a_warm_start_with_optimizer_state_goes_on_from_the_source_s_step(
    short, tmp_path, source_is_online
):
    source = short[1].checkpoint
    if not source_is_online:
        load_config("bandit.gin")
        source = support.train(tmp_path / "offline", 40, configured_model()).checkpoint
    start = f"default_init_from_checkpoint_fn.checkpoint = '{source}'"
    state = "default_init_from_checkpoint_fn.load_optimizer_state = True"
    outcome = bandit(tmp_path / "run", 44, *QUICK, start, state)
    assert support.saved_steps(tmp_path / "run/policy") == [40, 44]
    assert outcome.metrics["collect/episodes"] == 8  # Two rounds of four; none of the source's.
    assert support.values(outcome.checkpoint)["beta1_power"] == pytest.approx(0.9**45, rel=1e-4)


def test_an_infinite_weight_reaches_no_policy_checkpoint(tmp_path):
    class Overflowing(Probe):
        def create_train_op(self, *args):
            with tf.control_dependencies([super().create_train_op(*args)]):
                return tf1.trainable_variables("dense/bias")[0].assign([np.inf])

    with pytest.raises(NonFiniteError, match="not finite at step 1:\n  dense/bias"):
        train_online(Overflowing(), Counter, tmp_path, 5, num_envs=1, policy_checkpoint_steps=1)
    assert support.saved_steps(tmp_path / "policy") == [0]
