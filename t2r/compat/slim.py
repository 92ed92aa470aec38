"""Loads tf-slim 1.1.0, after restoring the private TensorFlow names that it still uses."""

import importlib
import warnings

from tensorflow.python.framework import ops
from tensorflow.python.layers import normalization
from tensorflow.python.ops import array_ops, control_flow_ops, variable_scope
from tensorflow.python.util import lazy_loader

from t2r.compat import keras, tf, tf1

_MOVED = {
    ops: {"Tensor": tf.Tensor, "IndexedSlices": tf.IndexedSlices},
    array_ops: {"stack": tf.stack, "unstack": tf.unstack},
    control_flow_ops: {
        "Assert": tf1.Assert,
        "case": tf1.case,
        "cond": tf1.cond,
        "while_loop": tf1.while_loop,
    },
    variable_scope: {"variable": tf1.Variable},
}

keras.use_legacy_keras()
warnings.filterwarnings("ignore", r"`(layer\.apply|tf\.(layers|nn\.rnn_cell)\.\w+)` is deprecated")
for _module, _names in _MOVED.items():
    for _name, _value in _names.items():
        if not hasattr(_module, _name):
            setattr(_module, _name, _value)
normalization.normalization = lazy_loader.LazyLoader(
    "normalization", vars(normalization), "tf_keras.src.legacy_tf_layers.normalization"
)

slim = importlib.import_module("tf_slim")
