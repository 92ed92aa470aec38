"""The shortest way from Python into a session."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from tensorflow.core.protobuf import config_pb2, meta_graph_pb2

from t2r.compat.types import Session

SignatureDef: TypeAlias = meta_graph_pb2.SignatureDef


def make_callable(
    session: Session, feeds: Sequence[str], fetches: Sequence[str]
) -> Callable[..., list[np.ndarray]]:
    """Runs on the calling thread, with none of `Session.run`'s checks: give it exact dtypes."""
    options = config_pb2.CallableOptions(feed=feeds, fetch=fetches)
    options.run_options.inter_op_thread_pool = -1
    return session._make_callable_from_options(options)
