"""What sequence taggers took from `tf.contrib`: the fused LSTM, and a linear-chain CRF."""

from collections.abc import Callable
from typing import TypeAlias

from t2r.compat import tf, tf1

_Steps: TypeAlias = tf.Tensor | list[tf.Tensor]  # Time comes first.
_State: TypeAlias = tuple[tf.Tensor, tf.Tensor]


class LSTMBlockFusedCell:
    """An LSTM over a whole sequence. It has the original's variables, but is a loop, not one op."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        reuse: bool | None = None,
        dtype: tf.DType | None = None,
        name: str = "lstm_fused_cell",
    ) -> None:
        self.num_units = num_units
        self._name, self._reuse = name, reuse
        self._scope: tf1.VariableScope | None = None
        clip = cell_clip if cell_clip and cell_clip > 0 else None
        self._cell = tf1.nn.rnn_cell.LSTMCell(
            num_units, use_peephole, clip, forget_bias=forget_bias, reuse=reuse, dtype=dtype
        )

    def __call__(
        self,
        inputs: _Steps,
        initial_state: _State | None = None,
        dtype: tf.DType | None = None,
        sequence_length: tf.Tensor | None = None,
        scope: str | None = None,
    ) -> tuple[_Steps, _State]:
        is_list = isinstance(inputs, list)
        steps = tf.stack(inputs) if is_list else inputs
        state = None if initial_state is None else tf1.nn.rnn_cell.LSTMStateTuple(*initial_state)
        named = self._scope or scope or (self._name if self._reuse else None)
        with tf1.variable_scope(named, self._name) as self._scope:
            self._cell._set_scope(self._scope)  # Or the cell would add a level to the names.
            outputs, state = tf1.nn.dynamic_rnn(
                self._cell, steps, sequence_length, state, dtype, time_major=True, scope=self._scope
            )
        return tf.unstack(outputs) if is_list else outputs, state


class TimeReversedFusedRNN:
    """Runs a fused cell from each sequence's end to its start."""

    def __init__(self, cell: Callable[..., tuple[_Steps, _State]]) -> None:
        self._cell = cell

    def __call__(
        self,
        inputs: _Steps,
        initial_state: _State | None = None,
        dtype: tf.DType | None = None,
        sequence_length: tf.Tensor | None = None,
        scope: str | None = None,
    ) -> tuple[_Steps, _State]:
        def flip(steps: _Steps) -> _Steps:
            if isinstance(steps, list) or sequence_length is None:
                return steps[::-1]
            return tf.reverse_sequence(steps, sequence_length, seq_axis=0, batch_axis=1)

        outputs, state = self._cell(flip(inputs), initial_state, dtype, sequence_length, scope)
        return flip(outputs), state


def crf_log_likelihood(
    inputs: tf.Tensor,
    tag_indices: tf.Tensor,
    sequence_lengths: tf.Tensor,
    transition_params: tf.Tensor | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The log-likelihood of each row's tags, and the transition scores, which it may create."""
    if transition_params is None:
        transition_params = tf1.get_variable("transitions", [int(inputs.shape[2])] * 2)
    live = tf.sequence_mask(sequence_lengths, tf.shape(inputs)[1], inputs.dtype)
    tags = tf.one_hot(tag_indices, tf.shape(inputs)[2], dtype=inputs.dtype) * live[:, :, None]
    moves = tf.tensordot(tags[:, :-1], transition_params, 1) * tags[:, 1:]
    score = tf.reduce_sum(inputs * tags, [1, 2]) + tf.reduce_sum(moves, [1, 2])
    totals = _forward(inputs, transition_params, sequence_lengths, tf.reduce_logsumexp)[-1]
    return score - tf.reduce_logsumexp(totals, 1) * live[:, 0], transition_params


def crf_decode(
    potentials: tf.Tensor, transition_params: tf.Tensor, sequence_length: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The best tags of each row, with 0 past its end, and their score."""
    best = _forward(potentials, transition_params, sequence_length, tf.reduce_max)
    lengths = tf.cast(sequence_length, tf.int32)
    arrivals = tf.transpose(transition_params)

    def step_back(later: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
        has_next = tf.cast(time + 1 < lengths, best.dtype)[:, None]
        return tf.argmax(best[time] + has_next * tf.gather(arrivals, later), 1, tf.int32)

    times = tf.range(tf.shape(best)[0])
    tags = tf.transpose(tf.scan(step_back, times, tf.zeros_like(lengths), reverse=True))
    return tags * tf.sequence_mask(lengths, tf.size(times), tf.int32), tf.reduce_max(best[-1], 1)


def _forward(
    inputs: tf.Tensor, transitions: tf.Tensor, lengths: tf.Tensor, reduce: Callable[..., tf.Tensor]
) -> tf.Tensor:
    """By time, row and tag, the reduced score of all paths that end there. An ended row stays."""
    steps = tf.transpose(inputs, [1, 0, 2])
    times = tf.range(tf.shape(steps)[0])
    moves = (times[:, None] > 0) & (times[:, None] < tf.cast(lengths, tf.int32))

    def step(scores: tf.Tensor, given: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        unary, does_move = given
        return tf1.where(does_move, unary + reduce(scores[:, :, None] + transitions, 1), scores)

    return tf.scan(step, (steps, moves), steps[0])
