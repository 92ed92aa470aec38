import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2r.errors import ConfigError
from t2r.policies import (
    Bounds,
    EpsilonGreedyExploration,
    GaussianExploration,
    LinearSchedule,
    OrnsteinUhlenbeckExploration,
)
from tests.policies.fakes import STATE, Still

KINDS = [GaussianExploration, OrnsteinUhlenbeckExploration, EpsilonGreedyExploration]


def run(policy, steps=1, rows=20_000, seed=0, key="action"):
    policy.reset(seed)
    return np.array([policy.act_batch({STATE: np.zeros(rows)})[key] for _ in range(steps)])


def correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_gaussian_noise_has_its_deviation_and_no_memory():
    first, second = run(GaussianExploration(Still(), 0.5), steps=2)
    assert first.std() == pytest.approx(0.5, rel=0.02)
    assert correlation(first, second) == pytest.approx(0, abs=0.02)


def test_ornstein_uhlenbeck_noise_keeps_its_deviation_and_forgets_at_the_rate_theta():
    policy = OrnsteinUhlenbeckExploration(Still(), 0.5, theta=0.2)
    noise = run(policy, steps=4)
    np.testing.assert_allclose(noise.std(axis=(1, 2)), 0.5, rtol=0.02)
    assert correlation(noise[0], noise[3]) == pytest.approx(0.8**3, abs=0.02)
    assert correlation(noise[3], run(policy, seed=1)) == pytest.approx(0, abs=0.02)


def test_epsilon_greedy_draws_every_arm_evenly():
    arms = run(EpsilonGreedyExploration(Still(Bounds(0, 3, discrete=True)), 0.4))
    shares = np.bincount(arms.ravel()) / arms.size
    np.testing.assert_allclose(shares, [0.7, 0.1, 0.1, 0.1], atol=0.01)


def test_noise_leaves_a_discrete_part_alone():
    bounds = {"action/x": Bounds(-9, 9), "action/mode": Bounds(0, 3, discrete=True)}
    policy = GaussianExploration(Still(bounds), 2.0)
    assert not run(policy, key="action/mode").any()
    assert run(policy, key="action/x").all()


@pytest.mark.parametrize(("step", "stddev"), [(-1, 2), (0, 2), (50, 1.25), (100, 0.5), (999, 0.5)])
def test_a_schedule_follows_the_training_step_of_the_policy(step, stddev):
    still = Still()
    policy = GaussianExploration(still, LinearSchedule(2, 0.5, 100))
    still.global_step = step
    assert run(policy).std() == pytest.approx(stddev, rel=0.02)


@given(kind=st.sampled_from(KINDS), seed=st.integers(0, 2**62))
def test_exploring_stays_in_bounds_and_repeats_with_its_seed(kind, seed):
    policy = kind(Still(Bounds([-0.5, 0], [0.1, 2])), 1.0)
    first, again, other = (run(policy, 3, 8, each) for each in (seed, seed, seed + 1))
    assert ((first >= policy.bounds["action"].low) & (first <= policy.bounds["action"].high)).all()
    assert (first == again).all()
    assert (first != other).any()


def test_wrong_settings_are_refused():
    with pytest.raises(ConfigError, match=r"epsilon is 1\.5; expected 0 to 1"):
        EpsilonGreedyExploration(Still(), 1.5)
    with pytest.raises(ConfigError, match="Use EpsilonGreedyExploration"):
        GaussianExploration(Still(Bounds(0, 1, discrete=True)))
    with pytest.raises(ConfigError, match=r"write @LinearSchedule\(\)"):
        GaussianExploration(Still(), LinearSchedule)
