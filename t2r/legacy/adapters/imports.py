"""Switches the old names on when a config first needs them, and not before."""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator

from absl import flags

from t2r import legacy
from t2r.compat.gin import register_in_place_of
from t2r.config import porting
from t2r.config.imports import OldNames
from t2r.legacy.adapters import train_eval
from t2r.legacy.adapters.interfaces import derives_from

_MODELS = "tensor2robot.models.abstract_model"


class OldNamesOnDemand(OldNames):
    def prepare(self, module: str) -> None:
        if _enable_for(module) and porting.is_in(module, porting.LIBRARY):
            _adopt_config()

    @contextlib.contextmanager
    def watching(self, module: str) -> Iterator[None]:
        had_models = _MODELS in sys.modules
        sys.meta_path.insert(0, tripwire := _Tripwire())
        try:
            yield
        finally:
            sys.meta_path.remove(tripwire)
        # A t2r model may borrow Tensor2Robot's layers, so only its models decide.
        if _MODELS in sys.modules and (not had_models or _has_their_model(module)):
            _adopt_config()


class _Tripwire:
    """An import finder that enables the old names just before Python first imports old code.

    Waiting for the import to fail would not do: a second try registers its gin names twice.
    """

    _is_tripped = False

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if self._is_tripped or not porting.is_old(name):
            return None
        self._is_tripped = True
        return importlib.util.find_spec(name) if _enable_for(name) else None


def _enable_for(module: str) -> bool:
    """Does nothing if the checkout is missing. The import then fails, and is explained."""
    if porting.is_in(module, porting.LIBRARY) and not importlib.util.find_spec(porting.LIBRARY):
        return False
    legacy.enable()
    return True


def _has_their_model(module: str) -> bool:
    members = vars(sys.modules[module]).values() if module in sys.modules else ()
    return any(isinstance(each, type) and derives_from(each, "models") for each in members)


def _adopt_config() -> None:
    legacy.enable(tf1=True)  # It needs tf.contrib, so its users wrote for TensorFlow 1.
    # Tensor2Robot's trainer imports this before it reads a config, which may count on that.
    importlib.import_module(porting.TRAINER_MODULE)
    register_in_place_of(train_eval.SELECTOR, train_eval.train_eval_model)
    porting.mark_tensor2robot_config()
    flags.FLAGS.mark_as_parsed()  # Old code reads absl's flags, which then have their defaults.
