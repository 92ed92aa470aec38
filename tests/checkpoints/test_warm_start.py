import json
import shutil

import gin
import numpy as np
import pytest

from t2r.checkpoints import default_init_from_checkpoint_fn, save_variables
from t2r.compat import tf, tf1
from t2r.compat.slim import slim
from t2r.errors import CheckpointError, ConfigError
from t2r.models import create_gradient_descent_optimizer
from tests.support import Linear, assert_same_bits, linear_with, train, values


def warm_start(checkpoint, **options):
    for name, value in {"checkpoint": str(checkpoint), **options}.items():
        gin.bind_parameter(f"default_init_from_checkpoint_fn.{name}", value)


def loaded(shapes, *sources):
    """The first values of variables that start at -1, after each source's arguments are applied."""
    with tf.Graph().as_default():
        variables = {n: tf1.get_variable(n, initializer=-tf.ones(s)) for n, s in shapes.items()}
        for source in sources:
            default_init_from_checkpoint_fn(**source)
        with tf1.train.MonitoredSession() as session:
            return session.run(variables)


@pytest.fixture
def source(tmp_path):
    numbers = {"enc/l1/w": 1.0, "enc/l2/w": 2.0, "head/w": [3.0, 3.0]}
    return save_variables(
        tmp_path / "source/model.ckpt-7", {n: tf.Variable(v) for n, v in numbers.items()}
    )


def test_a_trunk_starts_from_a_real_estimator_run_and_outlives_it(shared_data, tmp_path, caplog):
    def network(self, features, *_):
        net = tf1.layers.dense(features.x, 100, tf.nn.relu, name="dnn/hiddenlayer_0")
        net = tf1.layers.dense(net, 70, tf.nn.relu, name="dnn/hiddenlayer_1")
        return {"y": tf1.layers.dense(net, 1, name="head")}

    original, run = shared_data / "checkpoints/estimator_run", tmp_path / "run"
    shutil.copytree(original, tmp_path / "source", copy_function=shutil.copyfile)
    (tmp_path / "source").chmod(0o700)
    warm_start(tmp_path / "source", filter_restorables_fn=lambda v: v.name.startswith("dnn/"))
    model = linear_with(inference_network_fn=network)
    train(run, 2, model)
    theirs, ours = values(original / "model.ckpt-1000"), values(run / "model.ckpt-0")
    for name in ("0/kernel", "0/bias", "1/kernel", "1/bias"):
        np.testing.assert_array_equal(
            ours[f"dnn/hiddenlayer_{name}"], theirs[f"dnn/hiddenlayer_{name}"]
        )
    assert ours["global_step"] == 0
    for text in (caplog.text, (run / "warm_start.txt").read_text()):
        for line in (
            "loaded dnn/hiddenlayer_1/kernel",
            "fresh  head/bias",
            "unused dnn/logits/bias",
        ):
            assert line in text
        assert "Adagrad" not in text
    assert json.loads((run / "warm_start.json").read_text())["fresh"] == [
        "head/bias",
        "head/kernel",
    ]
    shutil.rmtree(tmp_path / "source")
    assert train(run, 4, model, evaluate=True).step == 4


def test_statistics_load_the_optimizer_starts_fresh_and_averages_begin_at_the_weights(tmp_path):
    def network(self, features, labels, mode, *_):
        features.x = slim.batch_norm(features.x, is_training=mode == "train", scope="bn")
        return Linear.inference_network_fn(self, features, labels, mode)

    train(tmp_path / "a", 5, linear_with(inference_network_fn=network))
    warm_start(tmp_path / "a")
    train(
        tmp_path / "b", 1, linear_with({"use_avg_model_params": True}, inference_network_fn=network)
    )
    old, new = values(tmp_path / "a"), values(tmp_path / "b/model.ckpt-0")
    assert old["bn/moving_mean"].all()
    np.testing.assert_array_equal(new["bn/moving_mean"], old["bn/moving_mean"])
    np.testing.assert_array_equal(new["linear/w/ExponentialMovingAverage"], old["linear/w"])
    assert not new["linear/w/Adam"].any()
    assert (new["global_step"], new["beta1_power"]) == (0, np.float32(0.9))


def test_with_optimizer_state_and_step_a_renamed_model_goes_on_exactly(tmp_path):
    train(tmp_path / "whole", 6, Linear("new"))
    train(tmp_path / "old", 3, Linear("old"))
    warm_start(
        tmp_path / "old", rename={"^old/w$": "new/w", "^old/b$": "new/b"}, load_optimizer_state=True
    )
    train(tmp_path / "new", 6, Linear("new"))
    assert_same_bits(tmp_path / "whole", tmp_path / "new")


def test_a_source_s_averages_can_be_taken(tmp_path):
    fast = {"create_optimizer_fn": create_gradient_descent_optimizer, "use_avg_model_params": True}
    train(tmp_path, 3, Linear(**fast))
    result = loaded({"linear/b": [1]}, {"checkpoint": tmp_path, "use_moving_averages": True})
    stored = values(tmp_path)
    assert result["linear/b"] == stored["linear/b/ExponentialMovingAverage"] != stored["linear/b"]


def test_it_is_strict_unless_partial_restore_is_allowed(source):
    shapes = {"enc/l1/w": [], "head/w": [5], "extra": [9]}
    with pytest.raises(
        CheckpointError, match=r"(?s)missing  extra.*reshaped head/w \(2,\).*allow_partial"
    ):
        loaded(shapes, {"checkpoint": source})
    result = loaded(shapes, {"checkpoint": source, "allow_partial_restore": True})
    assert [each.max() for each in result.values()] == [1, -1, -1]


def test_loading_nothing_names_the_source(source):
    with pytest.raises(CheckpointError, match=f"{source} would load nothing"):
        loaded({"other": [4]}, {"checkpoint": source, "allow_partial_restore": True})


@pytest.mark.parametrize(
    ("rename", "expected"),
    [
        ({"l1": "l2", "l2": "l1"}, {"enc/l1/w": 2, "enc/l2/w": 1}),
        ({"^enc/": "", r"l(\d)/w": r"w\1"}, {"w1": 1, "w2": 2}),
        ([("enc/l1", "first"), ("enc/", "rest/")], {"first/w": 1, "rest/l2/w": 2}),
    ],
)
def test_rules_apply_in_order_until_a_name_fits(source, rename, expected):
    assert loaded(dict.fromkeys(expected, ()), {"checkpoint": source, "rename": rename}) == expected


def test_a_rule_that_matches_nothing_and_two_sources_for_one_variable_are_errors(source):
    shapes = {"enc/l1/w": []}
    with pytest.raises(ConfigError, match="'decoder/' matches no variable"):
        loaded(shapes, {"checkpoint": source, "rename": {"decoder/": "x/"}})
    with pytest.raises(CheckpointError, match="two sources for 'enc/l1/w'"):
        loaded(shapes, {"checkpoint": source, "rename": {"l2": "l1"}})
    with pytest.raises(CheckpointError, match="two sources for enc/l1/w"):
        loaded(shapes, {"checkpoint": source}, {"checkpoint": source})


def test_several_sources_feed_one_model_through_gin(tmp_path):
    for name, value in {"w": [[2.0]] * 3, "b": [3.0]}.items():
        path = save_variables(tmp_path / name / "ckpt", {f"linear/{name}": tf.Variable(value)})
        gin.bind_parameter(f"{name}/default_init_from_checkpoint_fn.checkpoint", path)
        gin.bind_parameter(
            f"{name}/default_init_from_checkpoint_fn.filter_restorables_fn", f"/{name}$"
        )
    gin.parse_config(
        "AbstractT2RModel.init_from_checkpoint_fn = "
        "[@w/default_init_from_checkpoint_fn, @b/default_init_from_checkpoint_fn]"
    )
    train(tmp_path / "run", 1)
    first = values(tmp_path / "run/model.ckpt-0")
    assert (first["linear/w"].sum(), first["linear/b"]) == (6, 3)


VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


@pytest.mark.parametrize(
    ("path", "prefix", "key", "name", "rename"),
    [
        ("checkpoints/tf1_auto_named", "model.ckpt", "Variable_10", "w", {"^Variable_10$": "w"}),
        (
            "checkpoints/tf2_keras",
            "variables/variables",
            f"layer_with_weights-1/kernel{VALUE}",
            "d1/kernel",
            {"layer_with_weights-": "d"},
        ),
        (
            "checkpoints/tf2_sonnet_mlp",
            "checkpoint-1",
            f"module/_layers/1/w{VALUE}",
            "mlp/linear_1/w",
            None,
        ),
        (
            "checkpoints/tf2_sonnet_mlp",
            "checkpoint-1",
            f"module/_layers/2/w{VALUE}",
            "w2",
            {r"module/_layers/(\d)/w/\.ATTR.*": r"w\1"},
        ),
        (
            "exports/tensor2robot_tf114",
            "variables/variables",
            "MockT2RModel.dense.0/kernel",
            "k",
            {r"^Mock.*\.0/kernel$": "k"},
        ),
    ],
)
def test_real_checkpoints_of_every_kind_are_sources(shared_data, path, prefix, key, name, rename):
    expected = values(shared_data / path / prefix)[key]
    result = loaded({name: expected.shape}, {"checkpoint": shared_data / path, "rename": rename})
    np.testing.assert_array_equal(result[name], expected)


def test_a_missing_shard_is_named(shared_data):
    path = shared_data / "checkpoints/missing_shard"
    name, shape = next(pair for pair in tf.train.list_variables(str(path)) if pair[1])
    with (
        tf.Graph().as_default(),
        pytest.raises(CheckpointError, match="data-00001-of-00002 is missing"),
    ):
        dtype = tf.train.load_checkpoint(str(path)).get_variable_to_dtype_map()[name]
        tf1.get_variable(name, shape, dtype)
        default_init_from_checkpoint_fn(path)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("parts", [(3, 1), (1, 2), (3, 2)])
def test_single_file_and_partitioned_checkpoints_load(tmp_path, version, parts):
    def make(count, start):
        partitioner = tf1.fixed_size_partitioner(count) if count > 1 else None
        initial = tf.range(start, start + 6, dtype=tf.float32)
        return tf1.get_variable(
            "table", [6] if partitioner else None, initializer=initial, partitioner=partitioner
        )

    with tf.Graph().as_default(), tf1.Session() as session:
        make(parts[0], 10)
        session.run(tf1.global_variables_initializer())
        tf1.train.Saver(write_version=version).save(session, str(tmp_path / "old.ckpt"))
    with tf.Graph().as_default(), tf1.Session() as session:
        table = make(parts[1], 0)
        default_init_from_checkpoint_fn(tmp_path)
        session.run(tf1.global_variables_initializer())
        assert session.run(tf.convert_to_tensor(table)).tolist() == list(range(10, 16))
