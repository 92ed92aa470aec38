import numpy as np
import pytest

from t2r.compat import tf, tf1
from t2r.errors import ConfigError
from t2r.layers import cem_search

LOW, HIGH = [-1, 0], [1, 4]
TARGETS = np.float32([[0.5, 1], [-0.3, 3], [5, -5]])


def search(**settings):
    tried = []

    def score(actions):
        tried.append(tf.broadcast_to(actions, [3, *actions.shape[1:]]))
        return -tf.reduce_sum(tf.square(actions - TARGETS[:, None]), axis=2)

    with tf.Graph().as_default(), tf1.Session() as session:
        tf1.set_random_seed(0)
        results = cem_search(score, LOW, HIGH, **settings)
        session.run(tf1.global_variables_initializer())
        return session.run([*results, tried])


def test_each_example_finds_its_own_optimum_or_the_nearest_bound():
    actions, _, _ = search(samples=200, elites=20, iterations=8)
    np.testing.assert_allclose(actions, [[0.5, 1], [-0.3, 3], [1, 0]], atol=0.02)


def test_by_default_it_returns_the_best_of_two_rounds_of_64_within_the_bounds():
    actions, scores, rounds = search()
    assert [each.shape[1] for each in rounds] == [64, 64]
    tried = np.concatenate(rounds, axis=1)
    assert ((tried >= LOW) & (tried <= HIGH)).all()
    distances = np.square(tried - TARGETS[:, None]).sum(axis=2)
    np.testing.assert_array_equal(actions, tried[range(3), distances.argmin(axis=1)])
    np.testing.assert_allclose(scores, -distances.min(axis=1), rtol=1e-5)


def test_a_round_is_drawn_from_the_mean_and_deviation_of_the_elites():
    _, _, (first, second) = search(samples=5000, elites=100)
    elites = first[0, np.square(first[0] - TARGETS[0]).sum(axis=1).argsort()[:100]]
    np.testing.assert_allclose(second[0].mean(axis=0), elites.mean(axis=0), atol=0.01)
    np.testing.assert_allclose(second[0].std(axis=0), elites.std(axis=0), rtol=0.05)


def test_more_elites_than_samples_are_refused():
    with pytest.raises(ConfigError, match="6 elites, 4 samples"):
        search(samples=4)
