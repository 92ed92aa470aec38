"""All knowledge of TensorFlow's versions and private names. The rest of t2r gets `tf` from here.

Importing this package loads TensorFlow alone. `t2r.compat.estimator` adds the Estimator, and
`t2r.compat.slim` adds tf-slim.
"""

import os

from t2r.compat.importing import collector_paused
from t2r.errors import InstallError
from t2r.log import logger

# TensorFlow reads this to choose between Keras 3 and the Keras that works in graph mode.
os.environ["TF_USE_LEGACY_KERAS"] = "1"

try:
    with collector_paused():
        import tensorflow as tf
except ModuleNotFoundError as error:
    if error.name != "tensorflow":
        raise
    raise InstallError(
        "This part of t2r needs TensorFlow, which is not installed. Install t2r with its "
        "dependencies (without --no-deps)."
    ) from error

from tensorflow.python.util import deprecation, module_wrapper

# All of graph mode is deprecated, so these warnings tell a user of t2r nothing.
deprecation._PRINT_DEPRECATION_WARNINGS = False
module_wrapper._PER_MODULE_WARNING_LIMIT = 0

__all__: list[str] = []

tf1 = tf.compat.v1

# The values of `tf.estimator.ModeKeys`, for the packages that must not load the Estimator.
TRAIN, EVAL, PREDICT = "train", "eval", "infer"

TESTED = ((2, 15), (2, 22))


def check_version(version: str) -> tuple[int, int]:
    """Returns (major, minor). Refuses what cannot work, and warns of what was never tried."""
    major, minor = (int(part) for part in version.split(".")[:2])
    if (major, minor) not in TESTED:
        message = (
            f"TensorFlow {version} is installed, and t2r is tested on 2.15 and 2.22 only. "
            "Run: pip install 'tensorflow==2.22.*' 'tf-keras==2.22.*'"
        )
        if not TESTED[0] < (major, minor) < (3, 0):
            raise InstallError(message)
        logger.warning(message)
    return major, minor


HAS_OWN_ESTIMATOR = check_version(tf.__version__) == (2, 15)
