"""Short names for the TensorFlow 1 types that annotations use.

The Estimator's are in `t2r.compat.estimator`, since naming them means loading it.
"""

from typing import TypeAlias

from t2r.compat import tf, tf1

Session: TypeAlias = tf1.Session
SessionConfig: TypeAlias = tf1.ConfigProto
Coordinator: TypeAlias = tf1.train.Coordinator
Hook: TypeAlias = tf1.train.SessionRunHook
Listener: TypeAlias = tf1.train.CheckpointSaverListener
RunArgs: TypeAlias = tf1.train.SessionRunArgs
RunContext: TypeAlias = tf1.train.SessionRunContext
RunValues: TypeAlias = tf1.train.SessionRunValues
Optimizer: TypeAlias = tf1.train.Optimizer
Saver: TypeAlias = tf1.train.Saver
Scaffold: TypeAlias = tf1.train.Scaffold

Runnable: TypeAlias = tf.Operation | tf.Tensor  # Such as a train op.


def is_hook(value: object) -> bool:
    return isinstance(value, tf1.train.SessionRunHook)


def is_listener(value: object) -> bool:
    """One object may be both a hook and a listener."""
    return isinstance(value, tf1.train.CheckpointSaverListener)
