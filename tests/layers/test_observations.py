import numpy as np
import pytest

from t2r.compat import tf, tf1
from t2r.errors import ConfigError
from t2r.layers import encode_observations, film_resnet
from t2r.layers.resnet import film

CAMERAS = ["top", "wrist"]


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf1.Session() as session:
        yield session


def observations():
    shapes = {"top": (2, 16, 16, 3), "wrist": (8, 12, 1), "task": (5,), "state": (2, 3)}
    return {key: tf1.placeholder(tf.float32, [None, *shape]) for key, shape in shapes.items()}


def test_film_starts_as_a_no_op_then_scales_and_shifts_each_channel(session):
    modulated = film(tf.fill([1, 2, 2, 2], 3.0), tf.constant([[2.0]]))
    session.run(tf1.global_variables_initializer())
    assert (session.run(modulated) == 3).all()
    session.run(tf1.global_variables("film/weights")[0].assign([[1, -1, 10, 20]]))
    assert session.run(modulated)[0, 1, 1].tolist() == [3 * 3 + 20, 3 * -1 + 40]


def test_each_camera_has_a_steered_encoder_and_examples_do_not_mix(session):
    inputs, rng = observations(), np.random.default_rng(0)
    code = encode_observations(inputs, CAMERAS, film_resnet, ["task"])
    films = tf1.global_variables(".*film/weights")
    assert sorted({each.name.split("/")[1] for each in films}) == CAMERAS
    session.run(tf1.global_variables_initializer())
    feed = {tensor: rng.normal(size=(3, *tensor.shape[1:])) for tensor in inputs.values()}
    unsteered = session.run(code, feed)
    session.run([each.assign(rng.normal(size=each.shape)) for each in films])
    together, alone = (
        session.run(code, feed),
        session.run(code, {t: v[1:2] for t, v in feed.items()}),
    )
    assert np.abs(together - unsteered).max() > 0.01
    np.testing.assert_allclose(together[1:2], alone, atol=1e-4)


def test_a_condition_that_cannot_be_used_is_refused(session):
    with pytest.raises(ConfigError, match="Did you mean 'task'"):
        encode_observations(observations(), CAMERAS, film_resnet, ["tasks"])
    with pytest.raises(ConfigError, match="camera_encoder = @film_resnet"):
        encode_observations(observations(), CAMERAS, condition_keys=["task"])
