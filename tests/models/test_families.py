import math

import numpy as np
import pytest

from t2r import models
from t2r.compat import EVAL, tf, tf1
from t2r.compat.slim import slim
from t2r.errors import ConfigError, ModelError
from t2r.specs import ExtendedTensorSpec as Spec
from t2r.testing import assert_model_conforms
from tests.support import Linear

ONE = Spec((1,), tf.float32)


def doubled(x, scope):
    return slim.fully_connected(
        x, 1, None, weights_initializer=tf1.constant_initializer(2), scope=scope
    )


class Specs:
    def get_feature_specification(self, mode):
        return {"x": ONE}

    def get_label_specification(self, mode):
        return {"y": Spec((), tf.float32)}


class Regression(Specs, models.RegressionModel):
    def a_func(self, features, scope, mode, config=None, params=None, reuse=tf1.AUTO_REUSE):
        return {"inference_output": doubled(features.x, scope)}


class Classification(Specs, models.ClassificationModel):
    def a_func(self, features, scope, **_):
        return tf.sigmoid(doubled(features.x, scope))


class Critic(models.CriticModel):
    def get_state_specification(self):
        return {"x": ONE}

    def get_action_specification(self):
        return ONE

    def q_func(self, features, scope, **_):
        return {"q_predicted": doubled(features.state.x + features.action, scope)[:, 0]}


def mlp():
    image = Spec((4, 4, 3), tf.uint8, data_format="png")
    return models.MLPRegressionModel(
        {"arm": {"pose": (3,)}, "image": image}, {"a": (2, 2), "b": ()}, [8]
    )


@pytest.mark.parametrize("make", [Regression, Classification, Critic, mlp])
def test_each_family_conforms(make):
    assert_model_conforms(make())


def test_conformance_fails_for_a_model_that_does_not_learn():
    model = Linear(create_optimizer_fn=lambda: models.create_gradient_descent_optimizer(0.0))
    with pytest.raises(AssertionError, match="changed no variable"):
        assert_model_conforms(model)


X = [[1.0], [-1.0]]


@pytest.mark.parametrize(
    ("model", "features", "labels", "loss"),
    [
        (Regression, {"x": X}, {"y": [1.0, 1.0]}, (1 + 9) / 2),
        (Classification, {"x": X}, {"y": [1.0, 0.0]}, math.log(1 + math.exp(-2))),
        (Critic, {"state/x": X, "action": X}, {"reward": X}, 9),
    ],
)
def test_losses_match_by_hand_without_broadcasting(model, features, labels, loss):
    with tf.Graph().as_default():
        tensors = ({k: tf.constant(v) for k, v in part.items()} for part in (features, labels))
        spec = model().model_fn(*tensors, EVAL)
        with tf1.train.MonitoredSession() as session:
            assert session.run(spec.loss) == pytest.approx(loss, rel=1e-4)


def test_a_missing_output_key_is_named():
    model = type("Wrong", (Regression,), {"a_func": lambda *_, **__: {"action": 1}})()
    with tf.Graph().as_default(), pytest.raises(ModelError, match="'inference_output'"):
        model.model_fn({"x": tf.zeros([1, 1])}, {"y": tf.zeros([1])}, EVAL)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (lambda: models.create_constant_learning_rate(0.5), {0: 0.5, 99: 0.5}),
        (
            lambda: models.create_exp_decaying_learning_rate(1, 10, 0.25),
            {9: 1, 10: 0.25, 25: 1 / 16},
        ),
        (lambda: models.create_exp_decaying_learning_rate(1, 10, 0.25, False), {5: 0.5}),
        (
            lambda: models.create_piecewise_learning_rate([2, 4], [3, 2, 1]),
            {1: 3, 2: 2, 3: 2, 4: 1},
        ),
        (
            lambda: models.create_warmup_cosine_learning_rate(1, 4, 14, 0.2),
            {0: 0.25, 4: 1, 9: 0.6, 99: 0.2},
        ),
    ],
)
def test_schedules_match_by_hand(schedule, expected):
    with tf.Graph().as_default():
        rate, step = schedule(), tf1.train.get_or_create_global_step()
        with tf1.Session() as session:
            for number, value in expected.items():
                step.load(number, session)
                assert session.run(rate) == pytest.approx(value)


@pytest.mark.parametrize(
    ("create", "expected"),
    [
        (models.create_adam_optimizer, -2e-3),
        (lambda: models.create_gradient_descent_optimizer(0.1), -0.6),
        (lambda: models.create_momentum_optimizer(lambda: 0.1, 0.5), -0.3 - 0.45),
    ],
)
def test_two_steps_on_a_slope_of_three(create, expected):
    variable, optimizer = tf.Variable(0.0), create()
    for _ in range(2):
        optimizer.apply_gradients([(tf.constant(3.0), variable)])
    np.testing.assert_allclose(variable.numpy(), expected, rtol=1e-4)


def test_a_called_optimizer_reference_is_explained():
    with pytest.raises(ConfigError, match="without parentheses"):
        Linear(create_optimizer_fn=models.create_adam_optimizer())
