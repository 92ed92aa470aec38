import numpy as np
import pytest

from t2r.compat import PREDICT, TRAIN, tf
from t2r.errors import ModelError, SpecError
from t2r.preprocessors import SpecTransformationPreprocessor
from t2r.specs import ExtendedTensorSpec as Spec

BATCH = {"x": np.uint8([[51]])}


def preprocessor(function, key="x"):
    class Stored(SpecTransformationPreprocessor):
        def _transform_in_feature_specification(self, specs):
            self.update_spec(specs, key, dtype=tf.uint8)
            return specs

        def _preprocess_fn(self, features, labels, mode):
            return function(features, labels)

    return Stored(lambda _: {"x": Spec((1,), tf.float32)}, lambda _: {"y": Spec((), tf.int64)})


def test_stored_specs_become_the_model_s_with_labels_or_without():
    scaling = preprocessor(lambda features, labels: ({"x": features.x / np.float32(255)}, labels))
    features, labels = scaling.preprocess(BATCH, {"y": np.array([3])}, TRAIN)
    assert (features.x.item(), labels.y.item()) == (pytest.approx(0.2), 3)
    assert scaling.preprocess(BATCH, None, PREDICT)[1] is None


def test_a_wrong_output_or_key_is_named():
    with pytest.raises(SpecError, match=r"(?s)Stored's features.*x: expected float32"):
        preprocessor(lambda *both: both).preprocess(BATCH, None, PREDICT)
    with pytest.raises(ModelError, match=r"expected \(features, labels\)"):
        preprocessor(lambda features, _: features).preprocess(BATCH, None, PREDICT)
    with pytest.raises(SpecError, match="No spec 'z'"):
        preprocessor(None, key="z").get_in_feature_specification(TRAIN)
