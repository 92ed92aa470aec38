import concurrent.futures
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2r.compat import EVAL, PREDICT, TRAIN, tf, tf1
from t2r.errors import CheckpointError, ConfigError, SpecError
from t2r.numerics import NumpyRunningStatistics, RunningStatistics

# Far from zero with a small spread, tiny, and constant.
DATA = (np.random.default_rng(0).normal(size=(600, 3)) * [1, 0.01, 0] + [20_000, 0, 7]).astype("f")


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf1.Session() as session:
        yield session


def twin(values):
    statistics = NumpyRunningStatistics(values.shape[1:])
    statistics.push(values)
    return statistics


def assert_describes(statistics, values):
    values = values.astype(np.float64)
    mean = values.sum(0) / len(values)
    assert statistics.count == len(values)
    np.testing.assert_allclose(statistics.mean, mean, rtol=1e-12)
    np.testing.assert_allclose(statistics.variance, ((values - mean) ** 2).mean(0), 1e-9, 1e-20)
    np.testing.assert_array_equal(statistics.minimum, values.min(0))
    np.testing.assert_array_equal(statistics.maximum, values.max(0))


@given(st.lists(st.integers(0, len(DATA))), st.booleans())
def test_any_way_of_pushing_or_merging_gives_the_two_pass_result(cuts, merge):
    statistics = NumpyRunningStatistics([3])
    for part in np.split(DATA, sorted(cuts)):
        statistics.merge(twin(part)) if merge else statistics.push(part)
    assert_describes(statistics, DATA)


def test_the_graph_gives_the_two_pass_result(session):
    statistics = RunningStatistics([3], initial=twin(DATA[:100]))
    values = tf1.placeholder(tf.float32, [None, 2, 3])
    push, merge = statistics.push(values), statistics.merge(twin(DATA[500:]))
    session.run(tf1.global_variables_initializer())
    for part in np.split(DATA[100:500], [0, 2, 50, 50]):
        session.run(push, {values: part.reshape(-1, 2, 3)})
    session.run(merge)
    assert_describes(statistics.to_numpy(session), DATA)
    assert not tf1.trainable_variables()
    assert {variable.dtype for variable in tf1.global_variables()} == {tf.float64}


@pytest.mark.parametrize("method", ["none", "standard", "range"])
def test_both_kinds_normalise_as_the_formula_says_and_back(session, method):
    exact = DATA[:, :2].astype(np.float64)
    expected = {
        "none": exact,
        "standard": (exact - exact.mean(0)) / exact.std(0),
        "range": 2 * (exact - exact.min(0)) / np.ptp(exact, axis=0) - 1,
    }[method]
    in_graph = RunningStatistics([2], initial=twin(exact))
    session.run(tf1.global_variables_initializer())
    for statistics, run in [(in_graph, session.run), (twin(exact), np.asarray)]:
        normalized = run(statistics.normalize(DATA[:, :2], method))
        assert normalized.dtype == np.float32
        np.testing.assert_allclose(normalized, expected, atol=1e-5)
        clipped = run(statistics.normalize(DATA[:, :2], method, clip=0.5))
        np.testing.assert_allclose(clipped, expected.clip(-0.5, 0.5), atol=1e-5)
        np.testing.assert_allclose(
            run(statistics.denormalize(normalized, method)), exact, 2e-7, 1e-8
        )


def test_a_least_scale_shrinks_wide_columns_and_only_centres_narrow_ones(session):
    values = np.array([[100, 0.1], [300, 0.3]])
    in_graph = RunningStatistics([2], initial=twin(values))
    session.run(tf1.global_variables_initializer())
    for statistics, run in [(in_graph, session.run), (twin(values), np.asarray)]:
        normalized = run(statistics.normalize(values, min_scale=1))
        np.testing.assert_allclose(normalized, [[-1, -0.1], [1, 0.1]])
        np.testing.assert_allclose(run(statistics.denormalize(normalized, min_scale=1)), values)


@pytest.mark.parametrize("method", ["standard", "range"])
def test_a_constant_column_that_moves_slightly_stays_small(session, method):
    statistics = RunningStatistics([2], initial=twin(np.array([[7, 0], [7, 1e-7]])))
    session.run(tf1.global_variables_initializer())
    moved = session.run(statistics.normalize([7.01, -0.01], method))
    np.testing.assert_allclose(moved, [0.01, -0.01], atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "expected"), [(TRAIN, [-1, 1]), (EVAL, [4, 8]), (PREDICT, [4, 8])]
)
def test_only_training_observes(session, mode, expected):
    statistics, values = RunningStatistics(), tf.constant([4.0, 8.0])
    with statistics.observe(values, mode):
        normalized = statistics.normalize(values)
    session.run(tf1.global_variables_initializer())
    found, _ = session.run([normalized, tf1.get_collection(tf1.GraphKeys.UPDATE_OPS)])
    assert found.tolist() == expected
    assert session.run(statistics.count) == (2 if mode == TRAIN else 0)


def test_pushes_at_once_lose_no_update():
    config = tf1.ConfigProto(inter_op_parallelism_threads=4, use_per_session_threads=True)
    with tf.Graph().as_default(), tf1.Session(config=config) as session:
        statistics, row = RunningStatistics([3]), tf1.placeholder(tf.float32, [3])
        push = statistics.push(row)
        session.run(tf1.global_variables_initializer())
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda values: session.run(push, {row: values}), DATA))
        assert_describes(statistics.to_numpy(session), DATA)


def test_state_moves_from_a_checkpoint_through_numpy_into_another_graph(session, tmp_path):
    with tf1.variable_scope("model"):
        RunningStatistics([3], "state", initial=twin(DATA[:200]))
    session.run(tf1.global_variables_initializer())
    tf1.train.Saver().save(session, str(tmp_path / "model.ckpt"))
    state = NumpyRunningStatistics.from_checkpoint(tmp_path, "model/state")
    state.push(DATA[200:])
    with tf.Graph().as_default():
        statistics = RunningStatistics([3])
        with tf1.train.MonitoredSession() as other:
            statistics.load(state, other)
            assert_describes(statistics.to_numpy(other), DATA)
    with pytest.raises(CheckpointError, match=r"it has \['model/state'\]"):
        NumpyRunningStatistics.from_checkpoint(tmp_path, "state")


def test_wrong_shapes_and_methods_are_refused():
    with pytest.raises(SpecError, match=r"shape \(3,\), but the values are \(3, 2\)"):
        twin(DATA).push(np.zeros((3, 2)))
    with pytest.raises(SpecError, match="do not fit"):
        twin(DATA).merge(NumpyRunningStatistics([1]))
    with pytest.raises(ConfigError, match="'minmax'; expected one of"):
        twin(DATA).normalize(DATA, "minmax")


def test_one_server_of_several_holds_all_that_the_mutex_guards():
    with tf.Graph().as_default(), tf1.device(tf1.train.replica_device_setter(2)):
        RunningStatistics([3])
        assert [variable.device for variable in tf1.global_variables()] == ["/job:ps/task:0"] * 5


MIRRORED = """
from t2r.compat import tf, tf1
from t2r.numerics import RunningStatistics

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf1.distribute.MirroredStrategy(["/cpu:0", "/cpu:1"])

def replica():
    number = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.float32)
    values, statistics = [0.0, 2.0] + 4 * number, RunningStatistics()
    with statistics.observe(values, "train"):
        return statistics.normalize(values, "range")

with tf.Graph().as_default(), strategy.scope():
    results = strategy.experimental_local_results(strategy.run(replica))
    with tf1.Session(config=tf1.ConfigProto(device_count={"CPU": 2})) as session:
        session.run(tf1.global_variables_initializer())
        print(*(round(3 * value) for result in session.run(results) for value in result))
"""


@pytest.mark.slow
def test_mirrored_replicas_all_count():
    done = subprocess.run([sys.executable, "-c", MIRRORED], capture_output=True, text=True)
    assert done.stdout.split() == ["-3", "-1", "1", "3"], done.stderr


CLUSTER = """
import concurrent.futures, fcntl, os, socket, struct
from t2r.compat import tf, tf1
from t2r.numerics import RunningStatistics

SET_FLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
cluster = {"ps": ["localhost:2000"], "worker": ["localhost:2001", "localhost:2002"]}
tasks = [("worker", 0), ("worker", 1), ("ps", 0)]
servers = [tf.distribute.Server(cluster, *task) for task in tasks]

def connect(worker):
    place = tf1.train.replica_device_setter(1, worker_device=f"/job:worker/task:{worker}")
    with tf.Graph().as_default(), tf1.device(place):
        statistics, session = RunningStatistics([20_000]), tf1.Session(servers[worker].target)
        session.run(tf1.global_variables_initializer())
        return session, statistics.push(tf.fill([20_000], 2.0 * worker)), statistics

workers = [connect(0), connect(1)]
with concurrent.futures.ThreadPoolExecutor(6) as pool:
    list(pool.map(lambda worker: worker[0].run(worker[1]), workers * 100))
state = workers[0][2].to_numpy(workers[0][0])
print(state.count, state.mean[0].round(9), state.variance[0].round(9), flush=True)
os._exit(0)  # TensorFlow cannot stop a server.
"""


@pytest.mark.slow
def test_workers_of_a_parameter_server_lose_no_update():
    # TensorFlow's servers listen on every interface, so they get a network with loopback alone.
    private = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("cannot make a private network namespace")
    command = [*private, sys.executable, "-c", CLUSTER]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["200.0", "1.0", "1.0"], done.stderr
