import shutil

import gin
import numpy as np
import pytest

from t2r.compat import TRAIN, tf, tf1
from t2r.data import EpisodeInputGenerator, EpisodeWriter, read_episodes
from t2r.data.sources.convert import import_episodes
from t2r.errors import ConfigError, DataError
from t2r.experiment import load_config, load_model
from t2r.models import BehaviorCloningModel
from t2r.numerics import NumpyRunningStatistics
from t2r.serving import CheckpointPredictor, ExportedSavedModelPredictor
from t2r.training import train_eval_model

STATE = "observation/state"


def expert(state):
    """Far from unit scale, with one joint that never moves."""
    return np.stack([50 * (state[..., 0] - 20_000) + 300, np.full(state.shape[:-1], 7.0)], -1)


def write_store(path, offset=0.0, **extra):
    rng = np.random.default_rng(0)
    with EpisodeWriter(path, episodes_per_file=10) as writer:
        for _ in range(10):
            state = np.float32(rng.normal([20_000 + offset, 0], size=(21, 2)))
            action = np.float32([*expert(state[:-1]), [0, 0]])
            writer.write({STATE: state, "action": action, **extra})
    return path


def train(data, run, steps, *bindings):
    defaults = [f"DATA = {str(data)!r}", f"STEPS = {steps}", "mlp.sizes = (32,)"]
    load_config("bc.gin", [*defaults, "tf.estimator.RunConfig.tf_random_seed = 0", *bindings])
    return train_eval_model(model_dir=run)


def predict(predictor, features):
    predictor.restore()
    try:
        return predictor.predict(features)
    finally:
        predictor.close()


def statistics(run, key=STATE):
    return NumpyRunningStatistics.from_checkpoint(run, f"statistics/{key}")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    extra = {
        "observation/images/top": np.zeros((21, 20, 40, 3), np.uint8),
        "observation/note": ["text"] * 21,
    }
    return write_store(tmp_path_factory.mktemp("store"), **extra)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run whose data has since been deleted, and the states that it trained on."""
    folder = tmp_path_factory.mktemp("trained")
    data = write_store(folder / "data")
    rate = "create_warmup_cosine_learning_rate.peak_learning_rate = 2e-2"
    outcome = train(data, folder / "run", 500, rate)
    states = np.concatenate([episode.steps[STATE][:-1] for episode in read_episodes(data)][:9])
    shutil.rmtree(data)
    return outcome, states


def test_the_export_takes_and_returns_physical_units(trained):
    outcome, states = trained
    outputs = predict(ExportedSavedModelPredictor(outcome.exports["latest"]), {STATE: states})
    assert list(outputs) == ["action"]
    np.testing.assert_allclose(outputs["action"][:, 0], expert(states)[:, 0], atol=5)
    np.testing.assert_array_equal(outputs["action"][:, 1], 7)


def test_statistics_are_of_the_training_steps_alone(trained):
    outcome, states = trained
    found = statistics(outcome.model_dir)
    assert found.count == len(states) == 180
    np.testing.assert_allclose(found.mean, states.mean(0, np.float64), rtol=1e-12)
    np.testing.assert_allclose(found.variance, states.var(0, np.float64), rtol=1e-9)


def test_the_model_is_rebuilt_when_its_data_is_gone(trained):
    outcome, states = trained
    predictor = CheckpointPredictor(load_model(outcome.model_dir), outcome.model_dir)
    np.testing.assert_allclose(
        predict(predictor, {STATE: states})["action"], expert(states), atol=5
    )


@pytest.mark.slow
def test_a_warm_start_keeps_the_statistics_of_its_source(trained, tmp_path):
    source = trained[0].model_dir
    binding = f"default_init_from_checkpoint_fn.checkpoint = {source!r}"
    train(write_store(tmp_path / "moved", offset=5), tmp_path / "run", 1, binding)
    np.testing.assert_array_equal(statistics(tmp_path / "run").mean, statistics(source).mean)


@pytest.mark.slow
def test_online_statistics_count_each_training_batch_once(tmp_path):
    online = "BehaviorCloningModel.online_statistics = True"
    train(write_store(tmp_path / "data"), tmp_path / "run", 45, online)
    found = statistics(tmp_path / "run", "action")
    assert found.count == 45 * 64
    np.testing.assert_allclose(found.mean, [300, 7], rtol=0.05)


def test_specs_follow_the_data_and_the_windows(store):
    model = BehaviorCloningModel(EpisodeInputGenerator(store), history=2, chunk=3, image_size=16)

    def shapes(specs):
        return {key: tuple(spec.shape) for key, spec in specs.items()}

    camera = "observation/images/top"
    assert shapes(model.get_feature_specification(TRAIN)) == {camera: (2, 8, 16, 3), STATE: (2, 2)}
    assert shapes(model.preprocessor.get_in_feature_specification(TRAIN))[camera] == (2, 20, 40, 3)
    assert shapes(model.get_label_specification(TRAIN)) == {"action": (3, 2), "action_mask": (3,)}


def test_stored_specs_build_the_model_without_episodes():
    stored = {STATE: {"shape": (5,), "dtype": "float32"}, "action": {"shape": (), "dtype": "int64"}}
    model = BehaviorCloningModel(stored_specs=stored, history=2.0)
    assert model.get_feature_specification(TRAIN)[STATE].shape == (2, 5)
    with tf.Graph().as_default(), pytest.raises(ConfigError, match="episodes is None"):
        model.inference_network_fn({STATE: tf.zeros([1, 2, 5])}, None, TRAIN)


def test_specs_enter_the_config_only_in_the_scope_that_named_the_data(store):
    gin.parse_config(f"""
        NOTHING = None
        BehaviorCloningModel.episodes = %NOTHING
        arm/BehaviorCloningModel.episodes = @EpisodeInputGenerator()
        EpisodeInputGenerator.path = {str(store)!r}
    """)
    BehaviorCloningModel(EpisodeInputGenerator())
    with gin.config_scope("arm"):
        BehaviorCloningModel()
    assert "stored_specs" not in gin.get_bindings(BehaviorCloningModel)
    bound = gin.query_parameter("arm/BehaviorCloningModel.stored_specs")
    assert bound[STATE] == {"shape": (2,), "dtype": "float32"}


def test_padding_in_a_chunk_costs_nothing_and_each_key_has_its_own_method(store):
    model = BehaviorCloningModel(
        EpisodeInputGenerator(store), [STATE], chunk=2, normalization={"act*": "none"}
    )
    with tf.Graph().as_default(), tf1.Session() as session:
        labels = {
            "action": tf.constant([[[1.0, 3], [99, 99]]]),
            "action_mask": tf.constant([[1.0, 0]]),
        }
        outputs = model.inference_network_fn({STATE: tf.zeros([1, 2])}, labels, TRAIN)
        loss = model.model_train_fn(None, labels, outputs, TRAIN)
        session.run(tf1.global_variables_initializer())
        assert session.run(loss) == (1 + 9) / 2  # The head starts at zero.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observation_keys": ["observation/stat"]}, "Did you mean 'observation/state'"),
        ({"observation_keys": ["observation/note"]}, "matches none of"),
        ({"observation_keys": ["*"]}, "both observed and predicted"),
        ({"normalization": {"reward": "range"}}, "normalization has 'reward', which matches none"),
        ({"action_normalization": "minmax"}, "expected one of"),
        ({"online_statistics": True, "device_type": "tpu"}, "TPU cannot update statistics"),
    ],
)
def test_wrong_settings_are_refused(store, options, message):
    with pytest.raises(ConfigError, match=message):
        BehaviorCloningModel(EpisodeInputGenerator(store), **options)


def test_nan_in_the_data_is_named_before_training(tmp_path):
    data = write_store(tmp_path / "data", **{"observation/force": np.full(21, np.nan, "f")})
    with pytest.raises(DataError, match="'observation/force' has NaN"):
        train(data, tmp_path / "run", 1)


def test_bc_gin_asks_for_its_data(tmp_path):
    load_config("bc.gin")
    with pytest.raises(ConfigError, match="DATA='path'"):
        train_eval_model(model_dir=tmp_path)


def assert_beats_the_mean_action(outcome, data):
    actions = np.concatenate([episode.steps["action"] for episode in read_episodes(data)])
    assert outcome.metrics["mse/action"] < 0.7 * actions.var(0).mean()


QUICK = (
    "EpisodeInputGenerator.batch_size = 16",
    "BehaviorCloningModel.image_size = 24",
    "create_warmup_cosine_learning_rate.peak_learning_rate = 1e-2",
)


@pytest.mark.slow
@pytest.mark.long
def test_bc_gin_learns_bridge_from_a_camera_and_the_state(shared_data, tmp_path):
    data = shared_data / "episodes/bridge_rlds/bridge_dataset"
    keys = "BehaviorCloningModel.observation_keys = ['observation/image_0', 'observation/state']"
    assert_beats_the_mean_action(train(data, tmp_path, 200, keys, *QUICK), data)


@pytest.mark.slow
@pytest.mark.long
def test_bc_gin_learns_the_complete_episode_of_g1(shared_data, tmp_path):
    pytest.importorskip("av")
    source, data = shared_data / "episodes/g1_lerobot_v21", tmp_path / "g1"
    report = import_episodes(source, data, skip_missing=True, jpeg_quality=90)
    assert (report.episodes, report.steps, len(report.skipped)) == (1, 221, 99)
    outcome = train(data, tmp_path / "run", 40, *QUICK)
    assert_beats_the_mean_action(outcome, data)
    features = {
        "observation/images/cam_high": np.zeros((1, 480, 640, 3), np.uint8),
        STATE: np.zeros((1, 26), np.float32),
    }
    outputs = predict(ExportedSavedModelPredictor(outcome.exports["latest"]), features)
    assert outputs["action"].shape == (1, 26)
