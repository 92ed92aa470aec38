"""Copies variables out of a session, and writes them as a checkpoint if they are finite."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from t2r.checkpoints import writing
from t2r.checkpoints.names import owner_of
from t2r.checkpoints.reader import is_finite, is_usable
from t2r.checkpoints.saver import Saved
from t2r.compat import tf1
from t2r.compat.types import Session
from t2r.training.hooks.steps import non_finite


class Snapshots:
    """Make it when `session` is new: state that is infinite then may stay so."""

    def __init__(self, tensors: Sequence[Saved], session: Session) -> None:
        self._tensors, self._session = tensors, session
        trainable = {v.name.removesuffix(":0") for v in tf1.trainable_variables()}
        state = {
            each.name: each.tensor
            for each in tensors
            if each.name not in trainable and owner_of(each.name, trainable) is None
        }
        self._may_be_infinite = {  # Such as a running minimum.
            name for name, value in session.run(state).items() if not is_finite(np.asarray(value))
        }

    def take(self, step: int) -> list[npt.ArrayLike]:
        values = self._session.run([each.tensor for each in self._tensors])
        # In a cluster the other workers have gone on, and the name and the content must agree.
        return [
            step if each.name == "global_step" else value
            for each, value in zip(self._tensors, values, strict=True)
        ]

    def write(self, prefix: str, step: int, snapshot: list[npt.ArrayLike]) -> None:
        """Needs no session, so another thread can do it while training goes on."""
        values = [each.holding(value) for each, value in zip(self._tensors, snapshot, strict=True)]
        bad = [
            name
            for name, _, value in values
            if not is_usable(value, may_be_infinite=name in self._may_be_infinite)
        ]
        if bad:
            raise non_finite(f"These variables are not finite at step {step}:", bad)
        writing.write_checkpoint(prefix, values)
