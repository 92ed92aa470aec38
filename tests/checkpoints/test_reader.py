import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from t2r.checkpoints import KeepBest, KeepEvery, KeepLast, folder, save_variables, writing
from t2r.checkpoints.difference import Difference
from t2r.checkpoints.folder import Checkpoint
from t2r.checkpoints.reader import Entry, Reader
from t2r.checkpoints.retention import to_remove
from t2r.compat import tf
from t2r.errors import CheckpointError

STORED = {f"layer_{n}/w": np.arange(5, dtype=np.float32) + n for n in range(4)}


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    run = tmp_path_factory.mktemp("intact")
    for step in (9, 10):
        save_variables(run / f"model.ckpt-{step}", {n: tf.Variable(v) for n, v in STORED.items()})
    return run


def test_every_way_to_name_a_checkpoint_gives_its_prefix(intact):
    for name in ("", "model.ckpt-10", "model.ckpt-10.index", "model.ckpt-10.data-00000-of-00001"):
        assert folder.resolve(intact / name) == f"{intact}/model.ckpt-10"
    with pytest.raises(CheckpointError, match=r"Its folder has model\.ckpt-9, model\.ckpt-10"):
        folder.resolve(intact / "model.ckpt-11")


@settings(max_examples=150)
@given(st.sampled_from(["index", "data-00000-of-00001"]), st.integers(0, 10**6), st.integers(-1, 7))
def test_a_flipped_bit_or_a_cut_is_found_or_harmless(intact, tmp_path_factory, part, position, bit):
    run = shutil.copytree(intact, tmp_path_factory.mktemp("damaged") / "run")
    data = bytearray((run / f"model.ckpt-10.{part}").read_bytes())
    position %= len(data)
    if bit < 0:
        del data[position:]
    else:
        data[position] ^= 1 << bit
    (run / f"model.ckpt-10.{part}").write_bytes(data)
    try:
        reader = Reader(f"{run}/model.ckpt-10")
        found = {name: reader.read(name).tolist() for name in reader.entries}
    except CheckpointError as error:
        assert "model.ckpt-10 is damaged" in str(error)
    else:
        assert found == {name: value.tolist() for name, value in STORED.items()}


def test_a_git_lfs_pointer_is_named(intact, tmp_path):
    shutil.copytree(intact, tmp_path / "run")
    (tmp_path / "run/model.ckpt-10.data-00000-of-00001").write_text(
        "version https://git-lfs.github.com/spec/v1\n"
    )
    with pytest.raises(CheckpointError, match="Git LFS pointer"):
        Reader(folder.resolve(tmp_path / "run"))


def test_a_held_checkpoint_outlives_its_pruning(intact, tmp_path):
    run = shutil.copytree(intact, tmp_path / "run")
    with writing.held(f"{run}/model.ckpt-9") as private:
        writing.remove_checkpoint(f"{run}/model.ckpt-9")
        np.testing.assert_array_equal(Reader(private).read("layer_1/w"), STORED["layer_1/w"])
    with writing.held(f"{run}/model.ckpt-9") as private:
        assert private is None
    assert len(list(run.iterdir())) == 2


def entries(*names):
    return {name: Entry(tf.TensorShape([3, 8, 16]), tf.float32) for name in names}


def test_a_difference_folds_slots_and_offers_the_rename():
    model, stored = (
        entries("encoder/conv1d/kernel", *(f"encoder/{layer}/kernel{slot}" for slot in slots))
        for layer, slots in (("conv1d_1", ("", "/Adam", "/Adam_1")), ("conv1d_3", ("",)))
    )
    assert Difference(model, stored).lines() == [
        "  missing  encoder/conv1d_1/kernel (3, 8, 16), and its 2 optimizer slots",
        "  unused   encoder/conv1d_3/kernel (3, 8, 16)    <- same shape; an unnamed layer?",
    ]
    assert (
        Difference(model, stored)
        .rename_binding()
        .endswith("= {'encoder/conv1d_3/': 'encoder/conv1d_1/'}")
    )
    moved = Difference(entries("new/a/w", "new/b/w"), entries("old/a/w", "old/b/w"))
    assert moved.rename_binding().endswith("= {'old/': 'new/'}")


@given(
    st.lists(
        st.tuples(st.integers(1, 40), st.floats(0, 1) | st.just(np.nan)), min_size=1, max_size=20
    )
)
def test_pruning_after_each_save_keeps_what_the_rules_ask_of_the_whole_history(saves):
    rules = [KeepLast(2), KeepEvery(steps=50), KeepEvery(hours=1), KeepBest(2)]
    history, present = [], []
    for step, (_, loss) in zip(np.cumsum([gap for gap, _ in saves]), saves, strict=True):
        history.append(Checkpoint(int(step), step * 40.0, str(step), {"loss": loss}))
        present.append(history[-1])
        present = [each for each in present if each not in to_remove(present, rules, 0.0)]
    steps = [each.step for each in history]
    best = sorted((c.metrics["loss"], c.step) for c in history if not np.isnan(c.metrics["loss"]))[
        :2
    ]
    marks = [*range(50, steps[-1] + 1, 50), *range(90, steps[-1] + 1, 90)]
    periodic = [min(step for step in steps if step >= mark) for mark in marks]
    assert {each.step for each in present} == {*steps[-2:], *periodic, *(step for _, step in best)}


def test_the_state_file_is_tensorflow_s_own_in_both_directions(tmp_path):
    times = {"model.ckpt-1": 1700000000.25, 'dé"mo.ckpt-2': 1700000001.0}
    paths = [str(tmp_path / name) for name in times]
    tf.compat.v1.train.update_checkpoint_state(
        str(tmp_path), paths[-1], paths, all_model_checkpoint_timestamps=list(times.values())
    )
    assert folder.read_state(str(tmp_path)) == times
    (tmp_path / "checkpoint").write_bytes(b'model_checkpoint_path: "\xff')
    assert folder.read_state(str(tmp_path)) == {}
    folder.write_state(str(tmp_path), list(map(Checkpoint, (1, 2), times.values(), paths)))
    state = tf.train.get_checkpoint_state(str(tmp_path))
    assert (state.model_checkpoint_path, state.all_model_checkpoint_paths) == (paths[-1], paths)
    assert state.all_model_checkpoint_timestamps == list(times.values())
