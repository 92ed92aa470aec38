import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2r.errors import ConfigError, SpecError
from t2r.policies import Bounds, CEMPolicy
from tests.policies.fakes import STATE, FakePredictor

SQUARE = Bounds([-1, 0], [1, 4])


def critic():
    """The best action is the state itself."""
    return FakePredictor(
        lambda f: {"q_predicted": -np.square(f["a"] - f[STATE]).sum(1, keepdims=True)},
        {STATE: (2,), "a": (2,)},
        {"a": "action"},
    )


def test_each_row_of_a_batch_finds_its_own_optimum_or_the_nearest_bound():
    policy = CEMPolicy(critic(), SQUARE, samples=200, elites=20, iterations=8)
    policy.reset(0)
    found = policy.act_batch({STATE: np.array([[0.5, 1], [-0.3, 3], [5, -5]])})["action"]
    np.testing.assert_allclose(found, [[0.5, 1], [-0.3, 3], [1, 0]], atol=0.02)


@given(seed=st.integers(0, 999), iterations=st.integers(1, 3))
def test_it_returns_the_best_of_all_it_tried_and_tries_only_within_the_bounds(seed, iterations):
    predictor, state = critic(), np.array([0.9, 0.1])
    policy = CEMPolicy(predictor, SQUARE, iterations=iterations)
    policy.reset(seed)
    action = policy.act({STATE: state})["action"]
    tried = np.concatenate([call["a"] for call in predictor.calls])
    assert len(tried) == 64 * iterations
    assert ((tried >= SQUARE.low) & (tried <= SQUARE.high)).all()
    np.testing.assert_array_equal(action, tried[np.square(tried - state).sum(1).argmin()])


def test_it_searches_continuous_and_discrete_parts_together():
    def value(f):
        return {"q_predicted": -np.square(f["action/x"][:, 0] - 0.25) - (f["action/mode"] != 2)}

    predictor = FakePredictor(value, {STATE: (1,), "action/x": (1,), "action/mode": ()})
    bounds = {"action/x": Bounds([0], [1]), "action/mode": Bounds(0, 3, discrete=True)}
    policy = CEMPolicy(predictor, bounds, iterations=4)
    policy.reset(0)
    action = policy.act({STATE: [0.0]})
    assert action["action/mode"] == 2
    assert action["action/x"] == pytest.approx(0.25, abs=0.02)


def test_what_it_cannot_search_is_refused():
    with pytest.raises(ConfigError, match="needs finite action bounds"):
        CEMPolicy(critic(), Bounds([0, 0], [1, np.inf]))
    with pytest.raises(ConfigError, match="65 elites, 64 samples"):
        CEMPolicy(critic(), SQUARE, elites=65)
    with pytest.raises(SpecError, match="none reads 'action/arm'"):
        CEMPolicy(critic(), {"action/arm": SQUARE})
    with pytest.raises(SpecError, match=r"gives q_predicted .*expected one value, 'q'"):
        CEMPolicy(critic(), SQUARE, output="q").act({STATE: [0, 0]})


def test_its_counts_are_whole_numbers_above_0_in_any_spelling():
    predictor = critic()
    CEMPolicy(predictor, SQUARE, samples=1e2, elites=1e1, iterations=3.0).act({STATE: [0, 0]})
    assert [len(call["a"]) for call in predictor.calls] == [100, 100, 100]
    with pytest.raises(ConfigError, match=r"CEMPolicy\.iterations is 0"):
        CEMPolicy(predictor, SQUARE, iterations=0)
