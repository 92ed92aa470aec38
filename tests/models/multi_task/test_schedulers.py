import collections
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2r.errors import ConfigError
from t2r.models import ConstantScheduler, PiecewiseScheduler, RoundRobinScheduler
from t2r.models.multi_task.schedulers import turns

ONE_STEP_EACH = {"a": 1, "b": 1, "c": 1}


def shares(scheduler, start=0, count=4000):
    taken = itertools.islice(turns(scheduler, ONE_STEP_EACH, 0, start), count)
    counts = collections.Counter(task for task, _ in taken)
    return [counts[task] / count for task in ONE_STEP_EACH]


def test_round_robin_follows_the_listed_order_and_the_lengths():
    found = itertools.islice(turns(RoundRobinScheduler(), {"b": 2, "a": 3}, 0, 3), 3)
    assert list(found) == [("a", 5), ("b", 7), ("a", 10)]


def test_constant_weights_are_drawn_in_proportion_and_zero_never():
    found = shares(ConstantScheduler({"a": 3, "b": 0, "c": 1}))
    assert found == pytest.approx([0.75, 0, 0.25], abs=0.02) and found[1] == 0


def test_piecewise_probabilities_move_linearly_and_then_stay():
    scheduler = PiecewiseScheduler(
        {10**9: {"a": 5, "b": 0, "c": 0}, 5 * 10**9: {"a": 0, "b": 1, "c": 1}}
    )
    assert shares(scheduler) == [1, 0, 0]
    assert shares(scheduler, 2 * 10**9) == pytest.approx([0.75, 0.125, 0.125], abs=0.02)
    assert shares(scheduler, 9 * 10**9) == pytest.approx([0, 0.5, 0.5], abs=0.02)


@given(st.tuples(*[st.integers(1, 3)] * 2), st.integers(0, 2**40), st.integers(0, 60))
def test_starting_at_any_step_gives_the_rest_of_the_same_turns(lengths, seed, step):
    scheduler = PiecewiseScheduler({0: {"a": 1, "b": 1}, 50: {"a": 1, "b": 4}})
    lengths = dict(zip("ab", lengths, strict=True))
    rest = (turn for turn in turns(scheduler, lengths, seed, 0) if turn[1] > step)
    resumed = turns(scheduler, lengths, seed, step)
    assert list(itertools.islice(resumed, 10)) == list(itertools.islice(rest, 10))


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ({"reach": 1, "psuh": 1}, "Did you mean 'push'"),
        ({"reach": 1}, r"leaves out \['push'\]"),
        ({"reach": 2, "push": -1}, "none negative"),
        ({"reach": 0, "push": 0}, "not all 0"),
        ([0.5, 0.5], "a weight for each task"),
    ],
)
def test_wrong_weights_are_explained(weights, words):
    with pytest.raises(ConfigError, match=f"ConstantScheduler.probabilities.*{words}"):
        ConstantScheduler(weights).check(["reach", "push"])
