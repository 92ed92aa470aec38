import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from t2r.checkpoints import convert, folder, restore_variables, save_variables
from t2r.checkpoints.reader import Reader
from t2r.compat import tf, tf1
from t2r.errors import CheckpointError
from tests.support import values


def make():
    a, b = tf.Variable([1.0, 2.0], name="net/a"), tf.Variable(3.0, name="net/b")
    train = tf1.train
    pairs = [
        (train.AdamOptimizer(0.1), [a, b]),
        (train.AdamOptimizer(0.2, 0.5), [a]),
        (train.MomentumOptimizer(0.1, 0.9), [b]),
    ]
    return [a, b], pairs


def step(pairs):
    previous = []
    for optimizer, variables in pairs:
        with tf.control_dependencies(previous):
            previous = [optimizer.apply_gradients([(2 * v.read_value(), v) for v in variables])]
    return previous


@pytest.fixture(scope="module")
def graph_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("graph")
    with tf.Graph().as_default(), tf1.Session() as session:
        op, saver = step(make()[1]), tf1.train.Saver()
        session.run(tf1.global_variables_initializer())
        for number in (1, 2):
            session.run(op)
            saver.save(session, str(run / "model.ckpt"), number)
    return run


def test_eager_code_goes_on_from_a_graph_s_checkpoint_after_it_is_pruned(graph_run, tmp_path):
    for path in graph_run.glob("model.ckpt-1.*"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    variables, pairs = make()
    restore_variables(tmp_path, variables, pairs)
    for path in tmp_path.iterdir():
        path.unlink()
    step(pairs)
    ours = values(save_variables(tmp_path / "eager", variables, pairs))
    theirs = values(graph_run / "model.ckpt-2")
    assert ours.keys() == theirs.keys()
    for name, value in theirs.items():
        np.testing.assert_allclose(ours[name], value, rtol=1e-6, err_msg=name)


def test_a_misfit_changes_nothing(graph_run):
    variables = {"net/a": tf.Variable([0.0, 0.0]), "net/c": tf.Variable(0.0)}
    with pytest.raises(CheckpointError, match="missing  net/c"):
        restore_variables(graph_run, variables)
    assert not variables["net/a"].numpy().any()


def test_the_object_based_form_restores_into_modules(graph_run, tmp_path):
    convert.convert(
        Reader(folder.resolve(graph_run)), str(tmp_path / "objects"), convert.OBJECT_BASED
    )
    net = tf.Module()
    net.a = tf.Variable([0.0, 0.0])
    tf.train.Checkpoint(net=net).read(
        str(tmp_path / "objects")
    ).expect_partial().assert_existing_objects_matched()
    np.testing.assert_array_equal(net.a, values(graph_run)["net/a"])


names = st.lists(
    st.sampled_from(["a", "b_1", "Adam", "save", "name", "x.y"]), min_size=1, max_size=3
).map("/".join)


@settings(max_examples=15)
@given(st.sets(names, min_size=1, max_size=5))
def test_converting_there_and_back_keeps_every_name_and_value(tmp_path_factory, names):
    root = tmp_path_factory.mktemp("convert")
    expected = {name: float(number) for number, name in enumerate(sorted(names))}
    save_variables(root / "a", {name: tf.Variable(value) for name, value in expected.items()})
    convert.convert(Reader(f"{root}/a"), f"{root}/b", convert.OBJECT_BASED)
    convert.convert(Reader(f"{root}/b"), f"{root}/c", convert.NAME_BASED)
    assert values(root / "c") == expected
