"""TensorFlow Serving's warm-up file: requests that it replays when it loads a version."""

import os
from collections.abc import Mapping

import numpy as np

from t2r import files
from t2r.compat import tf

_FILE = "assets.extra/tf_serving_warmup_requests"


def write_warmup(version_dir: str, requests: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    """Writes one request for each signature."""
    # It imports TensorFlow, which `t2r.compat` must be the first to do.
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    path = os.path.join(version_dir, _FILE)
    files.make_dirs(os.path.dirname(path))
    with tf.io.TFRecordWriter(path) as writer:
        for signature, arrays in requests.items():
            inputs = {key: tf.make_tensor_proto(array) for key, array in arrays.items()}
            request = {"model_spec": {"signature_name": signature}, "inputs": inputs}
            log = PredictionLog(predict_log={"request": request})
            writer.write(log.SerializeToString(deterministic=True))
