"""On logical CPU devices."""

import gin
import numpy as np
import pytest

from t2r.compat import tf, tf1
from t2r.data import DefaultRecordInputGenerator
from t2r.errors import ConfigError, ModelError
from t2r.manifest.metrics import read_metrics
from t2r.numerics import RunningStatistics
from tests import support
from tests.support import Linear, values
from tests.training.programs.tpu_support import Rich

TWO_CPUS = """
tf.estimator.RunConfig.train_distribute = @tf.distribute.MirroredStrategy()
tf.distribute.MirroredStrategy.devices = ['/cpu:0', '/cpu:1']
"""


class Regularized(Linear):
    def inference_network_fn(self, features, labels, mode, *rest):
        statistics = RunningStatistics([3])
        with statistics.observe(features.x, mode):
            x = statistics.normalize(features.x)
        x = tf1.layers.dense(x, 3, kernel_regularizer=tf.nn.l2_loss, name="v1")
        x *= tf1.get_variable("gain", initializer=1.0, regularizer=tf.square)
        x += tf.Variable(0.0, name="offset")
        penalty = tf.keras.regularizers.L2(0.1)
        features.x = tf.keras.layers.Dense(3, kernel_regularizer=penalty, name="keras")(x)
        return super().inference_network_fn(features, labels, mode, *rest)

    def model_train_fn(self, features, labels, outputs, *rest):
        tf1.losses.mean_squared_error(labels.y, outputs["y"])
        tf1.losses.absolute_difference(labels.y, outputs["y"], 0.0, reduction="weighted_sum")
        return tf1.losses.get_total_loss()


def train(folder, steps, batch_size, model, **kwargs):
    generator = DefaultRecordInputGenerator(str(folder.parent / "data"), batch_size=batch_size)
    kwargs.setdefault("create_exporters_fn", support.no_exports)
    return support.train(folder, steps, model, input_generator_train=generator, **kwargs)


def test_two_replicas_give_the_weights_of_one_at_twice_the_batch(tmp_path):
    def model():
        # Adam would hide gradients that are off by a factor.
        optimizer = lambda: tf1.train.MomentumOptimizer(0.01, 0.9)  # noqa: E731
        return Regularized(create_optimizer_fn=optimizer, use_avg_model_params=True)

    support.linear_records(tmp_path / "data", 40)
    gin.parse_config("create_train_op.clip_gradient_norm = 4\ncreate_train_op.clip_global_norm = 6")
    source = train(tmp_path / "source", 1, 8, model())
    gin.bind_parameter("default_init_from_checkpoint_fn.checkpoint", source.checkpoint)
    one = train(tmp_path / "one", 12, 8, model(), evaluate=True)
    gin.parse_config(TWO_CPUS)
    train(tmp_path / "two", 3, 4, model(), loop=True)
    two = train(tmp_path / "two", 12, 4, model(), evaluate=True, create_exporters_fn=None)
    expected, found = values(one.checkpoint), values(two.checkpoint)
    assert found.keys() == expected.keys() and found["statistics/count"] == 8 + 12 * 8
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-4, 1e-5, err_msg=name)
    losses = [read_metrics(each.model_dir)[-1]["loss"] for each in (one, two)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    assert two.metrics == pytest.approx(one.metrics, rel=1e-4) and "latest" in two.exports


def test_gradients_from_tf_gradients_are_averaged_too(tmp_path):
    def by_hand(self, loss, optimizer, *_):
        variables = tf1.trainable_variables()
        pairs = zip(tf.gradients(loss, variables), variables, strict=True)
        return optimizer.apply_gradients(pairs, tf1.train.get_global_step())

    xs, ys = support.linear_records(tmp_path / "data", 8)
    gin.parse_config(TWO_CPUS)
    descent = {"create_optimizer_fn": lambda: tf1.train.GradientDescentOptimizer(1.0)}
    outcome = train(tmp_path / "run", 1, 4, support.linear_with(descent, create_train_op=by_hand))
    errors = xs.sum(1) - ys[:, 0]
    assert values(outcome.checkpoint)["linear/b"] == pytest.approx(-2 * errors.mean(), rel=1e-5)
    assert read_metrics(outcome.model_dir)[0]["loss"] == pytest.approx((errors**2).mean(), rel=1e-5)


def test_batch_norm_trains_mirrored_and_goes_on_in_one_replica(tmp_path):
    class Devices(tf1.train.SessionRunHook):
        def after_create_session(self, session, coord):
            seen.extend(device.device_type for device in session.list_devices())

    seen = []
    support.linear_records(tmp_path / "data", 40)
    gin.parse_config(TWO_CPUS)
    mirrored = train(tmp_path / "run", 2, 4, Rich(), train_hook_builders=support.Hooks(Devices()))
    found = values(mirrored.checkpoint)
    assert seen.count("CPU") == 2
    assert found["norm/moving_mean"].all() and found["keras_norm/moving_mean"].all()
    assert "spread" in read_metrics(mirrored.model_dir)[-1]
    gin.clear_config()
    assert train(tmp_path / "run", 3, 8, Rich()).step == 3


def test_a_models_mistake_keeps_its_own_error(tmp_path):
    gin.parse_config(TWO_CPUS)
    with pytest.raises(ModelError, match=r"^Custom.model_train_fn returned None"):
        support.train(tmp_path, 1, support.linear_with(model_train_fn=lambda *_: None))


@pytest.mark.parametrize(
    ("binding", "words"),
    [
        ("train_distribute = @MultiWorkerMirroredStrategy()", "cannot run: .*parameter servers"),
        ("train_distribute = 'mirrored'", "The one strategy that t2r takes"),
        ("eval_distribute = @MirroredStrategy()", "Evaluation runs on one device"),
        (
            "train_distribute = @MirroredStrategy()\nMirroredStrategy.devices = ['/gpu:63']",
            "has GPU:63, and TensorFlow sees",
        ),
    ],
)
def test_a_strategy_that_cannot_run_is_refused(tmp_path, binding, words):
    gin.parse_config(f"tf.estimator.RunConfig.{binding}")
    with pytest.raises(ConfigError, match=words):
        support.train(tmp_path, 1)
