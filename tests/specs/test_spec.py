import pytest

from t2r.compat import tf
from t2r.errors import SpecError
from t2r.specs import ExtendedTensorSpec as Spec

IMAGE = Spec((8, 8, 3), tf.uint8, "camera", True, True, data_format="png")


@pytest.mark.parametrize("key", ["shape", "dtype", "name", "is_optional", "is_sequence"])
def test_none_keeps_a_value_in_a_copy(key):
    assert Spec.from_spec(IMAGE, **{key: None}) == IMAGE


def test_a_copy_can_be_a_scalar_that_is_required_and_not_encoded():
    copy = Spec.from_spec(IMAGE, (), tf.float32, is_optional=False, data_format=None)
    assert copy == Spec((), tf.float32, "camera", is_sequence=True)


def test_a_batch_dimension_goes_before_the_new_shape():
    assert Spec.from_spec(IMAGE, batch_size=4).shape.as_list() == [4, 8, 8, 3]
    assert Spec.from_spec(IMAGE, shape=5, batch_size=-1).shape.as_list() == [None, 5]
    with pytest.raises(SpecError, match="whole number"):
        Spec.from_spec(IMAGE, batch_size=0.5)
