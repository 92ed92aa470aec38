"""All knowledge of the versions and private names of TensorFlow and gin.

The rest of t2r gets `tf` from here. TensorFlow loads when `tf`, `tf1` or `HAS_OWN_ESTIMATOR` is
first asked for, so `t2r.compat.gin` works without it. `t2r.compat.estimator` adds the Estimator,
and `t2r.compat.slim` adds tf-slim.
"""

import os
from typing import TYPE_CHECKING

from t2r.compat.importing import check_version as check_version
from t2r.compat.importing import load_tensorflow

__all__: list[str] = []

# TensorFlow reads this to choose between Keras 3 and the Keras that works in graph mode.
os.environ["TF_USE_LEGACY_KERAS"] = "1"

# The values of `tf.estimator.ModeKeys`, for the packages that must not load the Estimator.
TRAIN, EVAL, PREDICT = "train", "eval", "infer"

if TYPE_CHECKING:
    import tensorflow as tf

    tf1 = tf.compat.v1
    HAS_OWN_ESTIMATOR: bool
else:

    def __getattr__(name: str) -> object:
        if name not in ("tf", "tf1", "HAS_OWN_ESTIMATOR"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        tf = load_tensorflow()
        has_own_estimator = check_version(tf.__version__) == (2, 15)
        globals().update(tf=tf, tf1=tf.compat.v1, HAS_OWN_ESTIMATOR=has_own_estimator)
        return globals()[name]
