import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2r import specs
from t2r.compat import tf
from t2r.errors import SpecError
from t2r.specs import ExtendedTensorSpec as Spec

any_spec = st.builds(
    Spec,
    st.lists(st.integers(1, 3) | st.none(), max_size=3),
    st.sampled_from([tf.float32, tf.float64, tf.bfloat16, tf.int64, tf.uint8, tf.bool, tf.string]),
    is_sequence=st.booleans(),
)


@given(st.dictionaries(st.sampled_from(["a", "b/c", "b/d"]), any_spec))
def test_data_made_from_specs_matches_them(structure):
    with tf.Graph().as_default():
        batches = (
            specs.make_random_numpy(structure),
            specs.make_constant_numpy(structure, 1),
            specs.make_placeholders(structure),
        )
        for batch in batches:
            assert list(specs.validate_and_pack(structure, batch, True)) == list(structure)
    specs.assert_equal(structure, specs.make_random_numpy(structure, batch_size=None))


def test_a_mismatch_lists_every_offending_key():
    expected = {name: Spec((3,), tf.float32) for name in ("fine", "shape", "dtype", "position")}
    good = np.zeros((5, 3), np.float32)
    actual = {"fine": good, "shape": good[:, :2], "dtype": good.astype(int), "positon": good}
    with pytest.raises(SpecError) as error:
        specs.validate_and_flatten(expected, actual, ignore_batch=True)
    assert str(error.value).splitlines()[1:] == [
        "  shape: expected float32 (batch, 3), got float32 (5, 2)",
        "  dtype: expected float32 (batch, 3), got int64 (5, 3)",
        "  position: expected float32 (3,), but it is missing. Did you mean 'positon'?",
    ]


def test_optional_keys_may_be_absent_but_not_wrong_and_extra_keys_are_dropped():
    expected = {"x": tf.TensorSpec((1,)), "o": Spec((2,), tf.float32, is_optional=True)}
    one = np.zeros(1, np.float32)
    assert list(specs.validate_and_pack(expected, {"x": one, "extra": one})) == ["x"]
    with pytest.raises(SpecError, match="o: expected"):
        specs.assert_required(expected, {"x": one, "o": one})
    with pytest.raises(SpecError, match="extra: not expected"):
        specs.assert_equal({"x": one}, {"x": one, "extra": one})


def test_a_batch_is_needed_exactly_when_it_is_ignored():
    expected = {"x": Spec((3,), tf.float32)}
    with pytest.raises(SpecError):
        specs.assert_required(expected, {"x": np.zeros(3, np.float32)}, ignore_batch=True)
    with pytest.raises(SpecError):
        specs.assert_required(expected, {"x": np.zeros((1, 3), np.float32)})


def test_copies_get_a_prefix_and_a_batch_and_keep_the_rest():
    copy = specs.copy_tensorspec({"x": Spec((3,), tf.int32, "n", dataset_key="d")}, "p", 4).x
    assert copy == Spec((4, 3), tf.int32, "p/n", dataset_key="d")


def test_casts_touch_only_their_own_dtype():
    batch = {"f": tf.constant([1.5]), "i": tf.constant([2])}
    narrow = specs.cast_float32_to_bfloat16(batch)
    assert (narrow.f.dtype, narrow.i.dtype) == (tf.bfloat16, tf.int32)
    assert specs.cast_bfloat16_to_float32(narrow).f.numpy().tolist() == [1.5]
    assert (
        specs.cast_float32_to_bfloat16(batch, {"f": Spec((1,), tf.float32)}).f.dtype == tf.float32
    )


@pytest.mark.parametrize(
    "wrong", [{"data_format": "gif"}, {"dtype": "flaot"}, {"shape": (), "varlen_default_value": 0}]
)
def test_a_malformed_spec_is_refused(wrong):
    with pytest.raises(SpecError):
        Spec(**{"shape": (3,), "dtype": "float32"} | wrong)
