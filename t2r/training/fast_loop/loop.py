"""Many training steps in one session call.

`model_fn` builds an ordinary one-step graph. Its step is then copied into a `tf.while_loop` over a
block of batches. Every step runs that same code, so the weights do not depend on how the steps
are split into calls. The loop hands out the tensors that the model summarises, and copies of the
summary ops read them outside.
"""

import concurrent.futures
import time
from collections.abc import Callable

import numpy as np

from t2r.compat import tf, tf1
from t2r.compat.graphs import as_op, copy_ops
from t2r.compat.step_errors import compile_failure
from t2r.compat.types import (
    Session,
)
from t2r.log import logger
from t2r.training.fast_loop.driver import Driver, FeedDict
from t2r.training.fast_loop.speed import TrainingSpeed
from t2r.training.fast_loop.step_graph import CannotLoop, StepGraph

_BLOCK_BYTES = 16 << 20
_SECONDS_PER_CALL = 0.4  # Signals and timed saves wait for a call to end.


class CompileFailed(Exception):
    """XLA refused the loop, before any step was taken."""


class InGraphLoop(Driver):
    """Feeds each call a block of batches, which a thread has read ahead from `dataset`."""

    def __init__(
        self,
        step: Driver,
        dataset: tf.data.Dataset,
        inputs: list[tf.Tensor],
        speed: TrainingSpeed,
        is_interrupted: Callable[[], bool],
    ) -> None:
        self._is_interrupted = is_interrupted
        if not isinstance(dataset, tf.data.Dataset) or not inputs:
            raise CannotLoop("the input is no tf.data.Dataset")
        if not all(isinstance(t, tf.Tensor) and t.shape.is_fully_defined() for t in inputs):
            raise CannotLoop("the batches have no fixed shape (batch with drop_remainder=True)")
        graph = StepGraph.cut(inputs, [step.train_op, step.loss], step.summary)
        self._xla = _wants_xla(graph, speed)
        batch_bytes = sum(tensor.shape.num_elements() * tensor.dtype.size for tensor in inputs)
        self._length = int(np.clip(_BLOCK_BYTES // max(batch_bytes, 1), 1, speed.steps_per_call))
        with tf.device("/cpu:0"):
            self._blocks = tf1.data.make_initializable_iterator(dataset.batch(self._length))
            self._next_block = tf.nest.flatten(self._blocks.get_next())
        self._block = [tf1.placeholder(t.dtype, [None, *t.shape]) for t in inputs]
        self._range = tf1.placeholder(tf.int32, [2])
        super().__init__(*self._build(graph, step, inputs))

    def _build(
        self, graph: StepGraph, step: Driver, inputs: list[tf.Tensor]
    ) -> tuple[tf.Operation, tf.Tensor, tf.Tensor | None]:
        carried = [step.loss, *graph.captured]

        def batch(block: list[tf.Tensor], index: tf.Tensor) -> dict[object, tf.Tensor]:
            return {t.ref(): tf.gather(part, index) for t, part in zip(inputs, block, strict=True)}

        @tf.function(jit_compile=self._xla, autograph=False)
        def steps(block: list[tf.Tensor], first: tf.Tensor, end: tf.Tensor) -> list[tf.Tensor]:
            def body(index: tf.Tensor, *_: tf.Tensor) -> list[tf.Tensor]:
                copies = copy_ops(graph.ops, batch(block, index))
                with tf.control_dependencies([copies[as_op(step.train_op)]]):
                    return [index + 1, *(tf.identity(copies[t.ref()]) for t in carried)]

            return tf.while_loop(
                lambda index, loss, *_: tf.logical_and(index < end, tf.math.is_finite(loss)),
                body,
                [first, *map(_zeros_like, carried)],
                shape_invariants=[first.shape, *(tensor.shape for tensor in carried)],
                parallel_iterations=1,
            )

        end, loss, *captured = steps(self._block, self._range[0], self._range[1])
        if step.summary is None:
            return end.op, loss, None
        with tf.control_dependencies([end]):
            known = {t.ref(): value for t, value in zip(graph.captured, captured, strict=True)}
            copies = copy_ops(graph.summary_ops, known | batch(self._block, end - 1))
        return end.op, loss, copies[step.summary.ref()]

    def start(self, session: Session, step: int) -> None:
        session.run(self._blocks.initializer)
        self._reader = concurrent.futures.ThreadPoolExecutor(1, "t2r-input")
        self._coming = self._reader.submit(session.run, self._next_block)
        self._values: list[np.ndarray] = [np.empty(0)]
        self._position, self._pace = 0, 1
        if self._xla:
            zeros = {
                t: np.zeros([self._length, *t.shape[1:]], t.dtype.as_numpy_dtype)
                for t in self._block
            }
            try:
                session.run(self.train_op, zeros | {self._range: [0, 0]})
            except tf.errors.OpError as error:
                raise CompileFailed(compile_failure(error)) from error

    def plan(self, session: Session, step: int, limit: int) -> tuple[int, FeedDict]:
        if self._position == len(self._values[0]):
            # A slow input takes long to fill a block, and a signal must not wait for that.
            while not concurrent.futures.wait([self._coming], 0.1).done:
                if self._is_interrupted():
                    raise tf.errors.OutOfRangeError(
                        None, None, "Ends training as the input's end does."
                    )
            self._values, self._position = self._coming.result(), 0
            self._coming = self._reader.submit(session.run, self._next_block)
        first = self._position
        self._count = min(limit, self._pace, len(self._values[0]) - first)
        self._position += self._count
        self._started = time.monotonic()
        feed: FeedDict = dict(zip(self._block, self._values, strict=True))
        return self._count, feed | {self._range: np.array([first, self._position], np.int32)}

    def ran(self, loss: float) -> dict[str, float]:
        seconds_per_step = (time.monotonic() - self._started) / self._count
        self._pace = max(int(_SECONDS_PER_CALL / max(seconds_per_step, 1e-6)), 1)
        return super().ran(loss)


def _wants_xla(graph: StepGraph, speed: TrainingSpeed) -> bool:
    if speed.xla is not None:
        return speed.xla
    reason = graph.why_not_xla(sum(v.shape.num_elements() or 0 for v in tf1.trainable_variables()))
    if reason:
        logger.info("Training without XLA: %s.", reason)
    return reason is None


def _zeros_like(tensor: tf.Tensor) -> tf.Tensor:
    return tf.zeros([size or 0 for size in tensor.shape] if tensor.shape.rank else [], tensor.dtype)
