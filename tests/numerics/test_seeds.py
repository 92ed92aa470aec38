import numpy as np
import pytest

from t2r import numerics
from t2r.compat import tf
from t2r.numerics.seeds import seeded


def draw(seed, step, compiled=False):
    @tf.function(jit_compile=compiled)
    def two_draws(step):
        with seeded(seed, step):
            return (
                numerics.random_uniform([4000]),
                numerics.random_uniform([4000]),
                numerics.random_normal([4000]),
            )

    return np.stack(two_draws(tf.constant(step, tf.int64)))


def test_draws_repeat_for_a_seed_and_step_and_differ_otherwise():
    first = draw(1, 5)
    assert (first == draw(1, 5)).all()
    for other in (first[1], draw(2, 5)[0], draw(1, 6)[0]):
        assert abs(np.corrcoef(first[0], other)[0, 1]) < 0.06


def test_xla_draws_the_same_numbers_and_they_have_the_right_moments():
    uniform, _, normal = plain = draw(1, 5)
    np.testing.assert_allclose(draw(1, 5, compiled=True), plain, atol=1e-5)
    assert (uniform.mean(), uniform.var()) == pytest.approx((1 / 2, 1 / 12), abs=0.015)
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.05)
