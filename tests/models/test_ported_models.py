"""Models written against Tensor2Robot's base classes, with only the imports changed."""

import functools
import math

import gin
import pytest

from t2r import models
from t2r.checkpoints import default_init_from_checkpoint_fn, save_variables
from t2r.compat import EVAL, PREDICT, TRAIN, tf, tf1
from t2r.compat.slim import slim
from t2r.data import AbstractInputGenerator, DefaultRandomInputGenerator
from t2r.errors import ConfigError
from tests.models.test_families import Classification, Critic, Regression, X, doubled
from tests.support import Linear, linear_with, no_exports, train, values

REGRESSED = {"x": X}, {"y": [1.0, 1.0]}  # The squared error is 5.
CLASSIFIED = {"x": X}, {"y": [1.0, 0.0]}
CRITICISED = {"state/x": X, "action": X}, {"reward": X}  # The errors are 3 and -3.
LOG_LOSS = math.log(1 + math.exp(-2))
ABSOLUTE = tf1.losses.absolute_difference


def loss_of(base, batch, arguments=None, **methods):
    with tf.Graph().as_default():
        tensors = ({k: tf.constant(v) for k, v in part.items()} for part in batch)
        spec = type("Ported", (base,), methods)(**(arguments or {})).model_fn(*tensors, EVAL)
        with tf1.train.MonitoredSession() as session:
            return pytest.approx(session.run(spec.loss), rel=1e-4)


def penalised(self, features, scope, **_):
    """Each kind of layer registers its penalty differently. They are 1, 10, 100 and 1000."""
    one, x = tf1.ones_initializer(), features.x

    def times(factor):
        return lambda weight: factor * tf.reduce_sum(weight)

    tf1.get_variable("plain", [], initializer=one, regularizer=times(1))
    slim.fully_connected(x, 1, weights_initializer=one, weights_regularizer=times(10))
    tf1.layers.dense(x, 1, kernel_initializer=one, kernel_regularizer=times(100))
    tf.keras.layers.Dense(1, kernel_initializer=one, kernel_regularizer=times(1000), name="k")(x)
    return doubled(x, scope)


@pytest.mark.parametrize("taken", [slice(0), slice(None), slice(1), slice(1, 3)])
def test_each_regulariser_counts_once_whichever_the_loss_has(taken):
    def loss_fn(self, *arguments):
        own = tf1.losses.get_regularization_losses()[taken]
        return tf.add_n([Regression.loss_fn(self, *arguments), *own])

    assert loss_of(Regression, REGRESSED, a_func=penalised, loss_fn=loss_fn) == 5 + 1111


def test_a_critic_s_loss_has_either_signature():
    def theirs(self, features, labels, inference_outputs):
        return Critic.loss_fn(self, features, labels, inference_outputs) + features.action[0, 0]

    def ours(self, labels, inference_outputs, mode, params=None):
        return 2 * Critic.loss_fn(self, labels, inference_outputs, mode, params)

    def total(self, features, labels, inference_outputs, *_):
        self.loss_fn(features=features, labels=labels, inference_outputs=inference_outputs)
        return tf1.losses.get_total_loss()

    assert loss_of(Critic, CRITICISED, loss_fn=theirs) == 10
    assert loss_of(Critic, CRITICISED, loss_fn=ours) == 18
    assert loss_of(Critic, CRITICISED, model_train_fn=total) == 9
    assert loss_of(Critic, CRITICISED, {"loss_function": ABSOLUTE}) == 3


def test_a_classifier_needs_neither_reuse_nor_mode():
    def a_func(self, features, scope, mode, config=None, params=None):
        return {"a_predicted": tf.sigmoid(doubled(features.x, scope))}

    def loss_fn(self, labels, inference_outputs):
        return 2 * Classification.loss_fn(self, labels, inference_outputs)

    assert loss_of(Classification, CLASSIFIED, a_func=a_func, loss_fn=loss_fn) == 2 * LOG_LOSS
    assert loss_of(Classification, CLASSIFIED, {"loss_function": ABSOLUTE}) == 1 / (1 + math.e**2)


def test_a_critic_takes_a_batch_of_actions_only_to_predict():
    specs = Critic(action_batch_size=5).get_feature_specification
    assert (specs(PREDICT).action.shape, specs(PREDICT).state.x.shape) == ([5, 1], [1])
    assert specs(TRAIN).action.shape == [1]


def with_scaffold(self, params):
    optimizer = tf1.train.GradientDescentOptimizer(0.0)
    bias = tf1.trainable_variables()[1]
    seven = bias.assign([7.0])
    self._scaffold_fn = lambda: tf1.train.Scaffold(init_fn=lambda _, session: session.run(seven))
    return optimizer


def test_a_scaffold_set_by_create_optimizer_applies_to_training_alone(tmp_path):
    outcome = train(tmp_path, 1, linear_with(create_optimizer=with_scaffold), evaluate=True)
    assert values(outcome.checkpoint)["linear/b"] == [7]


def test_a_task_s_scaffold_is_refused(tmp_path):
    task = models.Task(linear_with(create_optimizer=with_scaffold), DefaultRandomInputGenerator())
    with pytest.raises(ConfigError, match="'a' sets _scaffold_fn"):
        train(tmp_path, 1, models.MultiTaskModel({"a": task}), input_generator_train=None)


def test_a_warm_start_may_be_set_after_the_constructor(tmp_path):
    source = save_variables(tmp_path / "source", {"linear/b": tf.Variable([7.0])})
    model = Linear()
    model._init_from_checkpoint_fn = functools.partial(
        default_init_from_checkpoint_fn, source, allow_partial_restore=True
    )
    train(tmp_path / "run", 1, model, create_exporters_fn=no_exports)
    assert values(tmp_path / "run/model.ckpt-0")["linear/b"] == [7]


def test_a_model_s_own_synchronous_optimizer_gets_its_hook():
    def create_optimizer(self, params):
        inner = tf1.train.GradientDescentOptimizer(0.1)
        self._sync_replicas_optimizer = tf1.train.SyncReplicasOptimizer(inner, 1)
        return self._sync_replicas_optimizer

    model = linear_with(create_optimizer=create_optimizer)
    with tf.Graph().as_default():
        spec = model.model_fn({"x": tf.zeros([1, 3])}, {"y": tf.ones([1, 1])}, TRAIN)
    wanted = type(model._sync_replicas_optimizer.make_session_run_hook(True))
    assert [type(hook) for hook in spec.training_hooks].count(wanted) == 1


def first_step(optimizer):
    variable = tf.Variable(0.0)
    optimizer.apply_gradients([(tf.constant(-3.0), variable)])
    return pytest.approx(variable.numpy(), rel=1e-4)


def test_the_default_optimizer_is_the_adam_that_has_settings():
    assert first_step(models.default_create_optimizer_fn(False)) == 1e-4
    assert first_step(Linear()._create_optimizer_fn(True)) == 1e-3
    gin.parse_config("default_create_optimizer_fn.learning_rate = 0.5")
    assert first_step(Linear().create_optimizer()) == 0.5
    gin.parse_config("create_adam_optimizer.beta1 = 0.5")
    with pytest.raises(ConfigError, match="only one can apply"):
        Linear().create_optimizer()


def test_use_summaries_is_not_taken_for_a_learning_rate():
    with pytest.raises(ConfigError, match="use_summaries=True by name"):
        models.create_momentum_optimizer(True)


def test_the_device_can_be_changed():
    model = Linear()
    model.device_type = "gpu"
    assert model.is_device_gpu and not Linear().is_device_gpu
    with pytest.raises(ConfigError, match="'GPU'"):
        model.device_type = "GPU"


def test_a_generator_that_would_preprocess_leaves_that_to_the_base_class():
    class Generator(AbstractInputGenerator):
        def create_dataset(self, mode, params=None):
            data = tf.data.Dataset.from_tensors(({"x": [[1.0, 2, 3]]}, {"y": [[4.0]]}))
            return data if self._preprocess_fn is None else data.map(self._preprocess_fn)

    generator = Generator()
    generator.set_specification_from_model(Linear(), EVAL)
    assert [labels["y"] for _, labels in generator.create_dataset_input_fn(EVAL)()] == [4]
