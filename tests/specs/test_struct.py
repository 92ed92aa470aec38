import collections
import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2r.compat import tf
from t2r.errors import SpecError
from t2r.specs import ExtendedTensorSpec as Spec
from t2r.specs import TensorSpecStruct, flatten_spec_structure

names = st.sampled_from(["a", "b", "ab", "c_1"])
trees = st.recursive(st.integers(), lambda inner: st.dictionaries(names, inner, min_size=1))


def paths(tree, prefix=""):
    if not isinstance(tree, dict):
        return [(prefix[:-1], tree)]
    return [pair for key, child in tree.items() for pair in paths(child, f"{prefix}{key}/")]


@given(st.dictionaries(names, trees))
def test_any_nesting_flattens_to_its_paths_in_order(tree):
    struct = flatten_spec_structure(tree)
    assert list(struct.items()) == paths(tree)
    for path, leaf in paths(tree):
        node = struct
        for part in path.split("/"):
            node = getattr(node, part)
        assert node == leaf


def test_a_sub_structure_is_a_live_view():
    struct = TensorSpecStruct(state=TensorSpecStruct())
    view = struct.state
    view.image = 1
    struct["state/pose"] = 2
    assert dict(struct) == {"state/image": 1, "state/pose": 2}
    del view.image
    assert dict(view) == {"pose": 2}
    assert list(struct) == ["state/pose"]


def test_named_tuples_and_lists_flatten_and_none_is_dropped():
    pair = collections.namedtuple("Pair", "left right")
    flat = flatten_spec_structure(pair([1, 2], {"gone": None, "kept": 3}))
    assert dict(flat) == {"left/0": 1, "left/1": 2, "right/kept": 3}


def test_it_works_with_nest_data_and_deepcopy():
    struct = TensorSpecStruct({"b/x": np.arange(4), "a": np.arange(4) * 2})
    assert tf.nest.map_structure(len, struct).b.x == 4
    dataset = tf.data.Dataset.from_tensor_slices(struct).map(lambda each: each.a + each.b.x)
    assert list(dataset.as_numpy_iterator()) == [0, 3, 6, 9]
    specs = TensorSpecStruct(
        {"s/i": Spec((2, 2, 3), tf.uint8, data_format="png", is_optional=True)}
    )
    clone = copy.deepcopy(specs)
    assert clone == specs
    del clone.s.i
    assert specs.s.i.data_format == "png"


def test_mistakes_are_named():
    struct = TensorSpecStruct(image=1)
    with pytest.raises(AttributeError, match="Did you mean 'image'"):
        _ = struct.imgae
    with pytest.raises(SpecError, match="'image' is a tensor"):
        struct["image/red"] = 2
    with pytest.raises(SpecError, match="'a/b' occurs twice"):
        flatten_spec_structure({"a": {"b": 1}, "a/b": 2})


@pytest.mark.parametrize("caught", [KeyError, AttributeError])
def test_a_missing_key_is_caught_as_from_a_dict_or_from_tensor2robot(caught):
    with pytest.raises(caught):
        TensorSpecStruct(a=1)["b"]
