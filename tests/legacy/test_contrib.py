"""The table of `tf.contrib` and its hand-written parts, without turning the old names on."""

import itertools

import numpy as np
import pytest

import t2r.compat.estimator
import t2r.compat.slim  # noqa: F401
from t2r.compat import tf, tf1
from t2r.legacy.contrib.modules import import_old
from t2r.legacy.contrib.table import TABLE

contrib = import_old("tensorflow.contrib")


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf1.Session() as session:
        yield session


def test_every_name_in_the_table_exists():
    missing = []
    for path in TABLE:
        module = contrib
        for part in path.split("."):
            module = getattr(module, part)
        missing += [f"{path}.{name}" for name in dir(module) if not hasattr(module, name)]
    assert missing == []


def test_a_deep_path_gives_slim_s_module_and_not_one_that_slim_imports():
    ops = contrib.framework.python.ops
    assert ops.variables.model_variable is contrib.slim.model_variable
    assert ops.arg_scope is contrib.slim.arg_scope


def test_a_missing_name_gives_its_successor_and_can_be_probed():
    assert getattr(contrib, "gan", None) is None
    with pytest.raises(AttributeError, match=r"contrib\.seq2seq\.Decoder is not.*addons"):
        _ = contrib.seq2seq.Decoder


def test_tile_batch_repeats_each_row_in_place(session):
    rows = np.arange(6).reshape(3, 2)
    tiled = contrib.seq2seq.tile_batch({"x": rows}, 2)["x"]
    np.testing.assert_array_equal(session.run(tiled), rows.repeat(2, 0))


def test_the_swapping_saver_stores_the_average_under_the_variable_s_name(session, tmp_path):
    weight = tf1.get_variable("w", initializer=0.0)
    optimizer = contrib.opt.MovingAverageOptimizer(tf1.train.GradientDescentOptimizer(1.0), 0.75)
    step = optimizer.minimize(-weight)
    session.run(tf1.global_variables_initializer())
    session.run(step)
    path = optimizer.swapping_saver().save(session, str(tmp_path / "model"))
    assert tf.train.load_variable(path, "w") == 0.25
    assert tf.train.load_variable(path, "w/ExponentialMovingAverage") == 1.0


def test_the_crf_agrees_with_trying_every_path(session):
    random = np.random.default_rng(0)
    unary, moves = random.normal(size=(3, 4, 3)), random.normal(size=(3, 3))
    tags, lengths = random.integers(3, size=(3, 4)), [4, 2, 1]
    likelihood, _ = contrib.crf.crf_log_likelihood(tf.constant(unary), tags, lengths, moves)
    decoded = contrib.crf.crf_decode(tf.constant(unary), moves, lengths)
    likelihood, (best_tags, best_scores) = session.run([likelihood, decoded])
    for row, n in enumerate(lengths):
        scores = {
            path: unary[row, range(n), path].sum() + sum(moves[m] for m in itertools.pairwise(path))
            for path in itertools.product(range(3), repeat=n)
        }
        best, total = max(scores, key=scores.get), np.logaddexp.reduce(list(scores.values()))
        assert likelihood[row] == pytest.approx(scores[tuple(tags[row, :n])] - total)
        assert list(best_tags[row]) == [*best, *[0] * (4 - n)]
        assert best_scores[row] == pytest.approx(scores[best])


def test_the_fused_lstm_agrees_with_the_op_that_the_original_ran(session):
    steps = tf.constant(np.random.default_rng(0).normal(size=(4, 2, 3)), tf.float32)
    contrib.rnn.LSTMBlockFusedCell(5)(steps, dtype=tf.float32)
    backward = contrib.rnn.TimeReversedFusedRNN(contrib.rnn.LSTMBlockFusedCell(5))
    outputs, _ = backward(steps, dtype=tf.float32, sequence_length=[4, 4])
    kernel, bias = tf1.global_variables()[2:]
    assert (kernel.op.name, bias.op.name) == ("lstm_fused_cell_1/kernel", "lstm_fused_cell_1/bias")
    state, unused = tf.zeros([2, 5]), dict.fromkeys(["wci", "wcf", "wco"], tf.zeros([5]))
    expected = tf.raw_ops.BlockLSTM(
        seq_len_max=4, x=steps[::-1], cs_prev=state, h_prev=state, w=kernel, b=bias, **unused
    ).h[::-1]
    session.run(tf1.global_variables_initializer())
    np.testing.assert_allclose(*session.run([outputs, expected]), atol=1e-5)
