import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2r.collect import make_environment, run_episodes
from t2r.collect.envs import spaces as flat
from t2r.collect.rollout.recording import Recorder
from t2r.collect.rollout.scores import score_policy, wilson_interval
from t2r.data import EpisodeWriter, read_episodes
from t2r.errors import ConfigError
from t2r.policies import Bounds, Policy
from tests.collect.envs.counter import Counter, spaces

STATE = "observation/state"


class Wild(Policy):
    """Its actions are far out of bounds."""

    global_step = 7

    def __init__(self):
        super().__init__(Bounds([-0.1], [0.1]))

    def act_batch(self, observations):
        return {"action": observations[STATE] * 100 - 50}


@pytest.mark.parametrize("terminates", [True, False])
def test_an_episode_has_copied_observations_clipped_actions_and_its_final_state(terminates):
    (episode,) = run_episodes([Counter(terminates)], Wild(), [1])
    assert episode.steps[STATE].ravel().tolist() == [0, 1, 2, 3]
    np.testing.assert_allclose(episode.steps["action"].ravel(), [-0.1, 0.1, 0.1, 0])
    np.testing.assert_allclose(episode.steps["reward"], [-0.1, 0.1, 0.1, 0])
    assert episode.steps["is_terminal"].tolist() == [False, False, False, terminates]
    assert (episode.length, episode.success) == (3, True)


def test_episodes_side_by_side_end_each_at_its_own_time_or_at_the_limit():
    episodes = run_episodes([Counter() for _ in range(3)], Wild(), [0, 1, 2], max_steps=3)
    assert [episode.length for episode in episodes] == [2, 3, 3]
    assert [episode.steps["is_terminal"][-1] for episode in episodes] == [True, True, False]
    assert [episode.success for episode in episodes] == [None, True, True]


def test_an_episode_that_never_mentions_success_counts_as_a_failure():
    score = score_policy(Counter(), Wild(), 30)
    failures = 30 - score.successes  # They last 2 steps and pay 0; the rest pay 0.1 or 0.2.
    assert 0 < failures < 30
    assert score.success_rate == score.successes / 30
    assert score.mean_return == pytest.approx(0.1 * (score.mean_length - 2))


@given(trials=st.integers(1, 500), share=st.floats(0, 1))
def test_the_interval_is_the_wilson_interval_of_scipy(trials, share):
    stats, successes = pytest.importorskip("scipy.stats"), round(share * trials)
    expected = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson_interval(successes, trials) == pytest.approx(tuple(expected), abs=1e-6)


LEAVES = st.sampled_from(
    [
        spaces.Box(-1, 2, (2, 3)),
        spaces.Box(0, 5, (2,), np.int32),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 4]),
        spaces.MultiBinary(3),
    ]
)
SPACES = st.recursive(
    LEAVES,
    lambda part: (
        st.lists(part, min_size=1, max_size=2).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("ab"), part, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


@given(space=SPACES, seed=st.integers(0, 99))
def test_actions_survive_flattening_and_the_bounds_hold_exactly_the_space(space, seed):
    space.seed(seed)
    action, bounds = flat.flat_action(space, space.sample()), flat.action_bounds(space)
    np.testing.assert_equal(flat.flat_action(space, flat.nested_action(space, action)), action)
    np.testing.assert_equal({key: bounds[key].clip(action[key]) for key in bounds}, action)
    for end in ("low", "high"):
        ends = {key: getattr(each, end) for key, each in bounds.items()}
        assert space.contains(flat.nested_action(space, ends))


def test_what_cannot_be_run_is_refused_with_a_cure():
    with pytest.raises(ConfigError, match=r"'observation/note' is Text.*Wrap it"):
        flat.flat_observation(spaces.Dict(note=spaces.Text(5)), {"note": "hello"})
    with pytest.raises(ConfigError, match="Give a Gymnasium id"):
        make_environment("Nowhere-v0")
    with pytest.raises(ConfigError, match="Only Meta-World has cameras"):
        make_environment("CartPole-v1", cameras=["side"])


def test_recording_keeps_the_metadata_keys_of_a_store_that_it_adds_to(tmp_path):
    with EpisodeWriter(tmp_path) as writer:
        writer.write(run_episodes([Counter()], Wild(), [1])[0].steps, {"success": True})
    policy = Wild()
    policy.global_step = -1
    with Recorder(Counter(), tmp_path) as recorder:
        lengths = [recorder.record(policy).length for _ in range(8)]
    stored = [episode.metadata for episode in read_episodes(tmp_path)][1:]
    assert stored == [{"success": length >= 3} for length in lengths]
