import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2r.compat import tf
from t2r.layers.noise import noise_from


def noise(*inputs):
    return noise_from(map(tf.constant, inputs), (2, 3)).numpy()


def test_nearby_inputs_get_independent_standard_normal_noise():
    states = np.float32(np.random.default_rng(0).normal(0.5, 0.01, (5000, 4)))
    drawn = noise(states).reshape(5000, 6)
    assert drawn.mean() == pytest.approx(0, abs=0.03)
    np.testing.assert_allclose(np.cov(drawn.T), np.eye(6), atol=0.1)


@given(st.lists(st.floats(width=32, allow_nan=False), min_size=2, max_size=6))
def test_the_noise_of_an_example_is_the_same_in_any_batch(values):
    states, images = np.float32(values), np.full((len(values), 8, 8, 3), 255, np.uint8)
    np.testing.assert_array_equal(noise(states, images)[-1:], noise(states[-1:], images[-1:]))
