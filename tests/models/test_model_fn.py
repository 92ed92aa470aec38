import gin
import numpy as np
import pytest

from t2r.compat import EVAL, PREDICT, TRAIN, tf, tf1
from t2r.compat.slim import slim
from t2r.config import GinConfigSaverHook
from t2r.errors import ConfigError, SpecError
from t2r.models import create_gradient_descent_optimizer
from tests.support import Linear, linear_with, train, values

X, Y = np.float32([[1, 2, 3], [0, 0, 1]]), np.float32([[0], [0]])
SGD = {"create_optimizer_fn": lambda: create_gradient_descent_optimizer(1.0)}
# With w = 1 the errors are (6, 1), so the gradient of their mean square is X' (6, 1).
GRADIENT_W, GRADIENT_B = np.array([6, 12, 19]), 7


@pytest.fixture
def graph():
    with tf.Graph().as_default():
        tf1.train.create_global_step()
        yield


def build(model, mode, config=None, params=None):
    labels = None if mode == PREDICT else {"y": tf.constant(Y)}
    return model.model_fn({"x": tf.constant(X)}, labels, mode, config, params)


def after_steps(model, steps=1):
    spec = build(model, TRAIN)
    with tf1.train.MonitoredSession(tf1.train.ChiefSessionCreator(spec.scaffold)) as session:
        for _ in range(steps):
            session.run(spec.train_op)
        return session.run({v.name.removesuffix(":0"): v for v in tf1.global_variables()})


def test_inputs_and_the_mode_are_checked(graph):
    with pytest.raises(ValueError, match=r"Unknown mode 'test'; expected 'train'"):
        build(Linear(), "test")
    with pytest.raises(SpecError, match=r"x: expected float32 \(batch, 4\), got float32 \(2, 3\)"):
        build(Linear(width=4), PREDICT)


@pytest.mark.parametrize(
    ("method", "mode", "result"),
    [
        ("inference_network_fn", PREDICT, lambda: None),
        ("inference_network_fn", PREDICT, lambda: ({}, [], [])),
        ("inference_network_fn", PREDICT, lambda: ({}, "ops")),
        ("model_train_fn", TRAIN, lambda: 1.0),
        ("model_train_fn", TRAIN, lambda: tf.zeros([2])),
        ("model_train_fn", EVAL, lambda: {"loss": tf.zeros([])}),
        ("model_eval_fn", EVAL, lambda: [1]),
        ("model_eval_fn", EVAL, lambda: {"m": tf.zeros([])}),
        ("create_export_outputs_fn", PREDICT, lambda: tf.zeros([2])),
        ("create_export_outputs_fn", PREDICT, lambda: ({"y": tf.zeros([2])}, {"e": 1})),
        ("create_optimizer", TRAIN, lambda: tf.keras.optimizers.Adam()),
        ("create_train_op", TRAIN, lambda: None),
        ("scaffold_fn", TRAIN, lambda: "scaffold"),
    ],
)
def test_any_other_return_value_says_what_was_expected(graph, method, mode, result):
    with pytest.raises(ValueError, match=f"Custom.{method}.* returned .*; expected"):
        build(linear_with(**{method: lambda *_: result()}), mode)


@pytest.mark.parametrize(("width", "names"), [(1, {"regression"}), (2, set())])
def test_a_single_scalar_output_also_gets_a_regression_signature(graph, width, names):
    spec = build(
        linear_with(create_export_outputs_fn=lambda *_: {"o": tf.zeros([2, width])}), PREDICT
    )
    assert set(spec.export_outputs) == {"serving_default", *names}
    assert isinstance(spec.export_outputs["serving_default"], tf.estimator.export.PredictOutput)


def test_train_outputs_reach_the_metrics_and_the_model_is_left_unchanged(graph):
    model = linear_with(
        model_train_fn=lambda *_: (tf.constant(2.0), {"extra": tf.constant(5.0)}),
        model_eval_fn=lambda *a: {"sum": tf1.metrics.mean(a[4] + a[5]["extra"])},
    )
    before = dict(vars(model))
    _, update = build(model, EVAL).eval_metric_ops["sum"]
    with tf1.train.MonitoredSession() as session:
        assert session.run(update) == 7
    assert vars(model) == before


def test_every_kind_of_update_op_runs_exactly_once_a_step(graph):
    def network(self, features, *rest):
        returned, both = (
            tf1.get_variable(n, initializer=0, trainable=False).assign_add(1) for n in "rb"
        )
        tf1.add_to_collection(tf1.GraphKeys.UPDATE_OPS, both)
        slim.batch_norm(features.x, decay=0.5, scope="slim")
        tf1.layers.batch_normalization(features.x, momentum=0.5, training=True, name="v1")
        tf.keras.layers.BatchNormalization(momentum=0.5, name="keras")(features.x, training=True)
        inner = tf.keras.layers.BatchNormalization(momentum=0.5, name="functional")
        source = tf.keras.Input([3])
        tf.keras.Model(source, inner(source, training=True))(features.x)
        return Linear.inference_network_fn(self, features, *rest), [returned, both]

    state = after_steps(linear_with(inference_network_fn=network), steps=2)
    assert (state["r"], state["b"], state["global_step"]) == (2, 2, 2)
    for name in ("slim", "v1", "keras", "functional"):
        np.testing.assert_allclose(state[f"{name}/moving_mean"], 0.75 * X.mean(0))


@pytest.mark.parametrize(
    ("binding", "step_w", "step_b"),
    [
        ("clip_gradient_norm = 0", GRADIENT_W, GRADIENT_B),
        ("clip_gradient_norm = 1", GRADIENT_W / 541**0.5, 1),
        ("clip_global_norm = 1", GRADIENT_W / 590**0.5, 7 / 590**0.5),
        ("frozen_variables = '/w'", 0, GRADIENT_B),
        ("filter_trainables_fn = ['/w']", GRADIENT_W, 0),
        ("gradient_multipliers = {'/b': 2}", GRADIENT_W, 14),
    ],
)
def test_the_step_matches_the_hand_computed_gradient(graph, binding, step_w, step_b):
    gin.parse_config(f"create_train_op.{binding}")
    state = after_steps(Linear(**SGD))
    np.testing.assert_allclose(state["linear/w"][:, 0], 1 - step_w, rtol=1e-5)
    np.testing.assert_allclose(state["linear/b"], -step_b, rtol=1e-5)


def test_a_filter_that_matches_nothing_is_an_error(graph):
    gin.parse_config("create_train_op.frozen_variables = 'encoder/'")
    with pytest.raises(ConfigError, match="'encoder/' matches no variable"):
        build(Linear(), TRAIN)


@pytest.mark.parametrize("is_added", [False, True])
def test_regularizers_are_available_once_and_ignoring_them_warns(graph, caplog, is_added):
    def network(self, features, *_):
        ones, l2 = tf1.ones_initializer(), tf.keras.regularizers.L2(1.0)
        net = tf.keras.layers.Dense(1, kernel_initializer=ones, kernel_regularizer=l2)(features.x)
        return {"y": tf1.layers.dense(net, 1, kernel_initializer=ones, kernel_regularizer=l2)}

    def loss(self, features, labels, outputs, *_):
        penalty = tf1.losses.get_regularization_loss() if is_added else 0.0
        return 0 * tf.reduce_sum(outputs["y"]) + penalty

    spec = build(linear_with(inference_network_fn=network, model_train_fn=loss), TRAIN)
    with tf1.train.MonitoredSession() as session:
        assert session.run(spec.loss) == (3 + 1) * is_added
    assert ("ignores 2 regularization losses" in caplog.text) != is_added


def test_automatic_keras_names_are_warned_of_once(caplog):
    layer = type("Unusual", (tf.keras.layers.Dense,), {})
    model = linear_with(inference_network_fn=lambda self, features, *_: layer(1)(features.x))
    for _ in range(2):
        with tf.Graph().as_default():
            build(model, PREDICT)
    assert caplog.text.count("automatic names (unusual)") == 1


def test_the_warm_start_comes_after_the_train_op_and_summaries_and_only_in_training():
    calls = []
    model = linear_with(
        {"init_from_checkpoint_fn": lambda: calls.append(len(tf1.global_variables()))},
        add_summaries=lambda *_: calls.append("summaries"),
    )
    for mode in (TRAIN, EVAL, PREDICT):
        with tf.Graph().as_default():
            build(model, mode)
    assert calls == ["summaries", 1 + 2 * 3 + 2, "summaries"]  # The step, w, b, and Adam's state.


@pytest.mark.parametrize(("binding", "kept"), [("", 3), ("tf.train.Saver.max_to_keep = 9", 9)])
def test_the_saver_follows_the_run_config_unless_it_is_bound(graph, binding, kept):
    gin.parse_config(binding)
    config = tf.estimator.RunConfig(keep_checkpoint_max=3, keep_checkpoint_every_n_hours=2)
    build(Linear(), TRAIN, config)
    (saver,) = tf1.get_collection(tf1.GraphKeys.SAVERS)
    assert (saver.saver_def.max_to_keep, saver.saver_def.keep_checkpoint_every_n_hours) == (kept, 2)
    assert saver._save_relative_paths


def test_a_scaffold_s_saver_and_init_fn_are_honoured(tmp_path):
    def scaffold_fn(self):
        named = {f"renamed/{v.op.name}": v for v in tf1.global_variables() if "linear" in v.name}
        others = {v.op.name: v for v in tf1.global_variables() if "linear" not in v.name}
        set_b = named["renamed/linear/b"].assign([5.0])
        return tf1.train.Scaffold(
            init_fn=lambda _, s: s.run(set_b), saver=tf1.train.Saver(named | others)
        )

    outcome = train(tmp_path, 2, linear_with(scaffold_fn=scaffold_fn), evaluate=True)
    assert values(tmp_path / "model.ckpt-0")["renamed/linear/b"] == 5
    assert outcome.metrics["loss"] > 25


@pytest.mark.parametrize(("task", "count"), [("chief", 1), ("worker", 0)])
def test_only_the_chief_saves_the_config(graph, monkeypatch, tmp_path, task, count):
    cluster = '{"chief": ["localhost:1"], "worker": ["localhost:2"]}'  # Never contacted.
    monkeypatch.setenv(
        "TF_CONFIG", f'{{"cluster": {cluster}, "task": {{"type": "{task}", "index": 0}}}}'
    )
    spec = build(Linear(), TRAIN, tf.estimator.RunConfig(str(tmp_path)))
    assert sum(isinstance(hook, GinConfigSaverHook) for hook in spec.training_hooks) == count


def test_tf2_summary_writers_are_started_and_run(tmp_path):
    def add_summaries(self, features, labels, outputs, loss, train_outputs, mode, *_):
        writer = tf.summary.create_file_writer(str(tmp_path / "v2"))
        self.writer_init_ops = {mode: writer.init()}
        with writer.as_default():
            tf.summary.scalar("mine", loss, step=tf1.train.get_global_step())

    train(tmp_path / "run", 3, linear_with(add_summaries=add_summaries), loop=True)
    events = [
        e for path in (tmp_path / "v2").iterdir() for e in tf1.train.summary_iterator(str(path))
    ]
    assert [value.tag for event in events for value in event.summary.value] == ["mine"] * 3


def test_the_model_fn_works_in_a_bare_estimator(tmp_path):
    estimator = tf.estimator.Estimator(
        Linear(use_avg_model_params=True).model_fn, str(tmp_path), params={"eval_name": "held"}
    )
    data = lambda: tf.data.Dataset.from_tensors(({"x": X}, {"y": Y}))  # noqa: E731
    assert estimator.train(data).evaluate(data, name="held")["global_step"] == 1
    assert (tmp_path / "eval_held/operative_config-1.gin").exists()
    assert next(estimator.predict(data))["y"] == pytest.approx([6], abs=0.01)


def test_keras_layers_follow_the_mode_and_stay_frozen(graph):
    def network(self, features, *_):
        dense = tf.keras.layers.Dense(3, kernel_initializer="ones", name="dense")
        trunk = tf.keras.Sequential([dense], name="trunk")
        net = trunk(features.x)
        trunk.trainable = False
        net = tf.keras.layers.BatchNormalization(momentum=0.5, name="bn")(net)
        return {"y": net[:, :1] + trunk(features.x)[:, :1]}

    state = after_steps(linear_with(SGD, inference_network_fn=network))
    (kernel,) = (value for name, value in state.items() if name.endswith("kernel"))
    assert (kernel == 1).all()
    np.testing.assert_allclose(state["bn/moving_mean"], [0.5 * (6 + 1) / 2] * 3)


def test_a_layer_kept_from_an_earlier_graph_is_explained(tmp_path):
    layer = tf.keras.layers.Dense(1, name="kept")
    model = linear_with(inference_network_fn=lambda self, features, *_: {"y": layer(features.x)})
    with pytest.raises(ValueError, match="not in __init__"):
        train(tmp_path, 1, model)


def test_a_model_s_own_moving_average_is_not_taken_for_t2r_s(graph):
    def network(*arguments):
        outputs = Linear.inference_network_fn(*arguments)
        return outputs, tf.train.ExponentialMovingAverage(0.5).apply(tf1.trainable_variables())

    with pytest.raises(ValueError, match="another name="):
        build(linear_with({"use_avg_model_params": True}, inference_network_fn=network), TRAIN)


def test_a_summary_inside_a_loop_is_reported_and_does_not_stop_training(graph, caplog):
    def add_summaries(self, features, *_):
        tf.map_fn(lambda row: (tf1.summary.scalar("inner", row[0]), row)[1], features.x)

    assert after_steps(linear_with(add_summaries=add_summaries))["global_step"] == 1
    assert "1 summaries are made inside tf.cond or a loop" in caplog.text


def test_the_tpu_run_config_inherits_the_run_config_s_bindings():
    gin.parse_config("""
        tf.estimator.RunConfig.tf_random_seed = 3
        tf.estimator.RunConfig.save_summary_steps = 5
        tf.estimator.tpu.RunConfig.save_summary_steps = 7
        tf.estimator.tpu.TPUConfig.iterations_per_loop = 9
    """)
    config = Linear().get_tpu_run_config()
    assert (config.tf_random_seed, config.save_summary_steps) == (3, 7)
    assert config.tpu_config.iterations_per_loop == 9


@pytest.mark.parametrize("is_added", [True, False])
def test_a_regularizer_of_get_variable_counts_and_is_missed_only_if_left_out(
    tmp_path, caplog, is_added
):
    def loss(self, *_):
        gain = tf1.get_variable("gain", initializer=3.0, regularizer=tf.square)
        return gain + (tf1.losses.get_regularization_loss() if is_added else 0)

    model = linear_with(model_train_fn=loss)
    train(tmp_path, 1, model, create_exporters_fn=lambda *_: [])
    assert f"loss {12 if is_added else 3}," in caplog.text
    assert ("ignores 1 regularization" in caplog.text) != is_added
