import json

import numpy as np
import pytest

from t2r.checkpoints import save_variables
from t2r.compat import tf
from t2r.data import DefaultRecordInputGenerator
from t2r.errors import NonFiniteError, SpecError
from t2r.export import DefaultExportGenerator
from t2r.manifest.assets import parse_assets
from t2r.preprocessors import SpecTransformationPreprocessor
from t2r.serving import CheckpointPredictor, ExportedSavedModelPredictor
from t2r.specs import ExtendedTensorSpec as Spec
from tests import support
from tests.support import Linear, linear_with, train, values


class Percent(SpecTransformationPreprocessor):
    def _transform_in_feature_specification(self, specs):
        self.update_spec(specs, "x", dtype=tf.int32, name="percent")

    def _preprocess_fn(self, features, labels, mode):
        features.x = tf.cast(features.x, tf.float32) / 100
        return features, labels


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), 3, Linear(preprocessor_cls=Percent))


def expected_for(outcome, percent):
    weights = values(outcome.checkpoint)
    return np.array(percent) / 100 @ weights["linear/w"] + weights["linear/b"]


PLAIN = """
import json, sys
import tensorflow as tf
signatures = tf.saved_model.load(sys.argv[1], ["serve"]).signatures
record = tf.train.Example()
record.features.feature["percent"].int64_list.value.extend([1, 2, 3])
arrays = [signatures["serving_default"](x=tf.constant([[1, 2, 3]] * n))["y"] for n in (1, 5)]
parsed = signatures["tf_example"](tf.constant([record.SerializeToString()]))["y"]
assert "t2r" not in sys.modules
print(json.dumps([sorted(signatures), tf.concat([*arrays, parsed], 0).numpy().tolist()]))
"""


def test_plain_tensorflow_runs_both_signatures_with_the_preprocessor_inside(outcome):
    result = support.python("-c", PLAIN, outcome.exports["latest"])
    assert result.returncode == 0, result.stderr
    names, answers = json.loads(result.stdout)
    assert names == ["regression", "serving_default", "tf_example"]
    np.testing.assert_allclose(answers, expected_for(outcome, [[1, 2, 3]] * 7), rtol=1e-5)


def test_the_assets_describe_the_stored_inputs(outcome):
    with open(f"{outcome.exports['latest']}/assets.extra/t2r_assets.pbtxt") as file:
        text = file.read()
    assert 'key: "x"\n    value {\n      shape: 3\n      dtype: 3\n      name: "percent"' in text
    assert parse_assets(text)[2] == 3


def warm_up_requests(version):
    """As TensorFlow Serving's own message class reads them: (signature, inputs)."""
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    records = tf.data.TFRecordDataset(f"{version}/assets.extra/tf_serving_warmup_requests")
    logs = [PredictionLog.FromString(record) for record in records.as_numpy_iterator()]
    assert {log.WhichOneof("log_type") for log in logs} == {"predict_log"}
    return [
        (
            log.predict_log.request.model_spec.signature_name,
            {key: tf.make_ndarray(each) for key, each in log.predict_log.request.inputs.items()},
        )
        for log in logs
    ]


def test_each_warm_up_request_is_answered_by_the_signature_that_it_names(outcome):
    requests = warm_up_requests(outcome.exports["latest"])
    assert [(name, {k: v.shape for k, v in inputs.items()}) for name, inputs in requests] == [
        ("serving_default", {"x": (1, 3)}),
        ("tf_example", {"input_example_tensor": (1,)}),
    ]
    signatures = tf.saved_model.load(outcome.exports["latest"]).signatures
    for name, inputs in requests:
        answer = signatures[name](**{key: tf.constant(array) for key, array in inputs.items()})
        np.testing.assert_allclose(answer["y"], [values(outcome.model_dir)["linear/b"]])


@pytest.mark.parametrize("is_stored", [False, True])
def test_an_export_takes_the_optional_features_that_training_had(tmp_path, caplog, is_stored):
    def network(self, features, *rest):
        features.x += features.get("offset", 0.0)
        return Linear.inference_network_fn(self, features, *rest)

    specs = {"x": Spec((3,), tf.float32), "offset": Spec((1,), tf.float32, is_optional=True)}
    model = linear_with(get_feature_specification=lambda *_: specs, inference_network_fn=network)
    record = {"x": [0.0] * 3, "y": [0.0]} | ({"offset": [0.0]} if is_stored else {})
    generator = DefaultRecordInputGenerator(
        support.write_records(tmp_path / "data", [record]), batch_size=1
    )
    outcome = train(tmp_path / "run", 1, model, input_generator_train=generator)
    for predictor in (
        ExportedSavedModelPredictor(outcome.exports["latest"]),
        CheckpointPredictor(model, tmp_path / "run"),
    ):
        predictor.restore()
        assert predictor.predict({"x": [[1, 1, 1]], "offset": [[1]]})["y"] == (
            6 if is_stored else 3
        )
        if is_stored:
            with pytest.raises(SpecError, match=r"offset: .* missing"):
                predictor.predict({"x": [[1, 1, 1]]})
    assert ("trained without ['offset']" in caplog.text) != is_stored


def test_non_finite_weights_are_not_exported(tmp_path):
    weights = {"linear/w": tf.ones([3, 1]), "linear/b": [np.inf], "global_step": np.int64(1)}
    save_variables(tmp_path / "model.ckpt-1", {name: tf.Variable(v) for name, v in weights.items()})
    with pytest.raises(NonFiniteError, match="linear/b"):
        DefaultExportGenerator().export(Linear(), tmp_path, tmp_path / "export")
    assert not (tmp_path / "export").exists()


def test_nested_keys_images_and_sequences_serve_in_plain_tensorflow(tmp_path):
    specs = {
        "arm/image": Spec((2, 2, 3), tf.uint8, data_format="png"),
        "arm/past": Spec((3,), tf.float32, is_sequence=True, dataset_key="other"),
        "unused": Spec((), tf.string),
    }

    def network(self, features, *rest):
        pixels = tf.reduce_sum(tf.cast(features.arm.image, tf.float32), [1, 2])
        features.x = pixels + tf.reduce_sum(features.arm.past, 1)
        return Linear.inference_network_fn(self, features, *rest)

    model = linear_with(get_feature_specification=lambda *_: specs, inference_network_fn=network)
    outcome = train(tmp_path, 1, model)
    weights = values(outcome.checkpoint)
    inputs = {
        "arm/image": tf.ones([1, 2, 2, 3], tf.uint8),
        "arm/past": tf.ones([1, 5, 3]),
        "unused": tf.constant([""]),
    }
    loaded = tf.saved_model.load(outcome.exports["latest"])
    answer = loaded.signatures["serving_default"](**inputs)["y"]
    np.testing.assert_allclose(answer, [9 * weights["linear/w"].sum() + weights["linear/b"]], 1e-5)
