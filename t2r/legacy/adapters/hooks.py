"""A Tensor2Robot hook builder behind t2r's interface."""

import os
from typing import cast

from t2r import files
from t2r.compat import tf1
from t2r.compat.estimator import Estimator
from t2r.compat.types import Hook, Listener, Session
from t2r.legacy.adapters.interfaces import OldHookBuilder, OldModel
from t2r.log import logger
from t2r.models import AbstractT2RModel
from t2r.training import HookBuilder
from t2r.training.arguments import as_list


class AdaptedHookBuilder(HookBuilder):
    def __init__(self, theirs: OldHookBuilder, model: OldModel) -> None:
        self._theirs, self._model = theirs, model

    def create_hooks(
        self, t2r_model: AbstractT2RModel, estimator: Estimator
    ) -> list[Hook | Listener]:
        hooks: list[Hook | Listener] = []
        for hook in self._theirs.create_hooks(self._model, estimator) or ():
            if not _saves_into(hook, estimator.model_dir):
                hooks.append(hook)
                continue
            logger.warning(
                "%s's own schedule of checkpoints does not apply, since t2r writes them all. Its "
                "listeners run at each, as set by tf.estimator.RunConfig.save_checkpoints_secs.",
                type(self._theirs).__name__,
            )
            hooks += map(_NeverStopping, hook._listeners)
        return hooks


def _saves_into(hook: Hook, model_dir: str) -> bool:
    if not isinstance(hook, tf1.train.CheckpointSaverHook):
        return False
    return os.path.normpath(files.normalize(hook._checkpoint_dir)) == os.path.normpath(model_dir)


class _NeverStopping(Listener):
    """Tensor2Robot's listeners return their export's path, which would read as a wish to stop."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self.begin, self.before_save, self.end = listener.begin, listener.before_save, listener.end

    def after_save(self, session: Session, global_step_value: int) -> None:
        self._listener.after_save(session, global_step_value)


def adapt_hook_builders(given: object, model: OldModel) -> list[object]:
    """Anything that is not Tensor2Robot's is left for the trainer to take or refuse."""
    return [
        each
        if isinstance(each, HookBuilder | type) or not hasattr(each, "create_hooks")
        else AdaptedHookBuilder(cast(OldHookBuilder, each), model)
        for each in as_list(given)
    ]
