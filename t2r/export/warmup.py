"""TensorFlow Serving's warm-up file: `PredictionLog` records, which it replays on loading.

The four nested messages are spelt out here, which saves depending on `tensorflow-serving-api`.
"""

import os
from collections.abc import Mapping

import numpy as np

from t2r import files
from t2r.compat import tf

_FILE = "assets.extra/tf_serving_warmup_requests"


def _field(number: int, payload: bytes) -> bytes:
    """A length-delimited protobuf field."""
    head, length = bytearray([number << 3 | 2]), len(payload)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + payload


def _prediction_log(signature: str, inputs: Mapping[str, np.ndarray]) -> bytes:
    request = _field(1, _field(3, signature.encode()))  # model_spec.signature_name
    for key, array in inputs.items():
        tensor = tf.make_tensor_proto(array).SerializeToString()
        request += _field(2, _field(1, key.encode()) + _field(2, tensor))  # inputs[key]
    return _field(6, _field(1, request))  # predict_log.request


def write_warmup(version_dir: str, requests: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    """Writes one request for each signature."""
    path = os.path.join(version_dir, _FILE)
    files.make_dirs(os.path.dirname(path))
    with tf.io.TFRecordWriter(path) as writer:
        for signature, inputs in requests.items():
            writer.write(_prediction_log(signature, inputs))
