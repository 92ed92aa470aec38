"""The switches of the techniques that make training fast."""

import ctypes
import dataclasses
import os
import platform

import gin

from t2r.compat import tf1
from t2r.compat.types import SessionConfig
from t2r.errors import require_count

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # From glibc's malloc.h.


@gin.configurable(module="t2r.training")
@dataclasses.dataclass(frozen=True)
class TrainingSpeed:
    """Settings for the techniques that speed training up. Each can be turned off.

    The input's cache is set on the input generator, as `cache_mb`.

    Args:
        in_graph_loop: Whether to take many steps in one session call.
        steps_per_call: The most steps in one call, and so the most batches read ahead.
        xla: Whether XLA compiles that loop. None decides from the ops in the graph.
        one_op_at_a_time: Whether ops run in turn on the training thread, each still using every
            core. None does that on up to 4 cores, where ops that run side by side only collide.
        keep_freed_memory: Whether glibc keeps up to 256 MB of freed memory for the next step,
            which would otherwise fault each large tensor's pages in anew. It lasts for the process.
        background_saving: Whether training goes on while a checkpoint is written.
    """

    in_graph_loop: bool = True
    steps_per_call: int = 100
    xla: bool | None = None
    one_op_at_a_time: bool | None = None
    keep_freed_memory: bool = True
    background_saving: bool = True

    def __post_init__(self) -> None:
        count = require_count(self.steps_per_call, "TrainingSpeed.steps_per_call")
        object.__setattr__(self, "steps_per_call", count)


def tune_allocator(speed: TrainingSpeed) -> None:
    if speed.keep_freed_memory and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The most that it allows.
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_TOP_PAD, 64 << 20)


def with_threading(speed: TrainingSpeed, given: SessionConfig | None) -> SessionConfig:
    """`given` with the threading applied, unless it sets its own."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted = (cores or 1) <= 4 if speed.one_op_at_a_time is None else speed.one_op_at_a_time
    config = tf1.ConfigProto()
    config.CopyFrom(given or tf1.ConfigProto(allow_soft_placement=True))
    if wanted and not config.inter_op_parallelism_threads:
        config.inter_op_parallelism_threads = -1
    return config
