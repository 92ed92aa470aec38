"""Old names for old programs: `tf.estimator`, `tf.contrib`, `gin.tf` and Tensor2Robot's proto."""

from t2r.legacy import old_gin, tensor2robot, tensorflow_names, version1

__all__ = ["enable"]


def enable(tf1: bool = False) -> None:
    """Supplies the names that Estimator and Tensor2Robot programs import, as `t2r run` does.

    Call it before those imports. It lasts for the rest of the process, and a second call is
    harmless. It does not import TensorFlow, so the program can still set variables that
    TensorFlow reads as it loads.

    Args:
        tf1: Whether `import tensorflow` gives the version 1 API from now on, except in installed
            libraries. This also turns version 2 behaviour off, which holds for the whole process.
    """
    tensorflow_names.supply()
    old_gin.supply()
    tensor2robot.supply()
    if tf1:
        version1.supply()
