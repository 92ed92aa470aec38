"""What `tf.contrib` added to training: an optimizer that averages, and a saving hook."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from tensorflow.python.training.saving.saveable_object_util import op_list_to_dict

from t2r.compat import tf, tf1
from t2r.compat.types import Optimizer, Saver, Session

_Pair: TypeAlias = tuple[tf.Tensor | None, tf.Variable]  # A gradient and its variable.


class ContribMovingAverageOptimizer(tf1.train.Optimizer):
    """Wraps an optimizer, and keeps a moving average of each variable that it trains."""

    def __init__(
        self,
        opt: Optimizer,
        average_decay: float = 0.9999,
        num_updates: tf.Tensor | None = None,
        sequential_update: bool = True,
    ) -> None:
        super().__init__(use_locking=False, name="MovingAverageOptimizer")
        self._optimizer = opt
        self._ema = tf1.train.ExponentialMovingAverage(average_decay, num_updates)
        self._sequential_update = sequential_update
        self._partners: dict[str, str] = {}  # From a variable's name to its average's, and back.

    def compute_gradients(self, *args: object, **kwargs: object) -> list[_Pair]:
        return self._optimizer.compute_gradients(*args, **kwargs)

    def apply_gradients(
        self,
        grads_and_vars: Iterable[_Pair],
        global_step: tf.Variable | None = None,
        name: str | None = None,
    ) -> tf.Operation:
        pairs = list(grads_and_vars)
        step = self._optimizer.apply_gradients(pairs, global_step=global_step, name=name)
        trained = [variable for gradient, variable in pairs if gradient is not None]
        with tf.control_dependencies([step] if self._sequential_update else []):
            averaging = self._ema.apply(trained)
        for variable in trained:
            own, average = variable.op.name, self._ema.average(variable).op.name
            self._partners.update({own: average, average: own})
        return tf.group(step, averaging, name="train_with_avg")

    def swapping_saver(
        self,
        var_list: Iterable[tf.Variable] | Mapping[str, object] | None = None,
        name: str = "swapping_saver",
        **kwargs: object,
    ) -> Saver:
        """A Saver that stores each average under its variable's name, and the reverse."""
        if not self._partners:
            raise RuntimeError("Call apply_gradients or minimize before swapping_saver.")
        named = tf1.global_variables() if var_list is None else var_list
        if not isinstance(named, Mapping):
            named = op_list_to_dict(list(named), convert_variable_to_tensor=False)
        # A partitioned variable is saved as the list of its parts.
        saved = {key: getattr(v, "_variable_list", v) for key, v in dict(named).items()}
        by_name = {_name(variable): variable for variable in tf.nest.flatten(saved)}

        def swap(variable: object) -> object:
            partner = self._partners.get(_name(variable))
            if partner and partner not in by_name:
                raise ValueError(f"var_list has {_name(variable)}, so it needs {partner} too.")
            return by_name[partner] if partner else variable

        return tf1.train.Saver(tf.nest.map_structure(swap, saved), name=name, **kwargs)


def _name(saved: object) -> str:
    return getattr(saved, "name", "").partition(":")[0]


class AsyncCheckpointSaverHook(tf1.train.CheckpointSaverHook):
    """Saves in the foreground. As in the original, a listener's result cannot stop training."""

    def _save(self, session: Session, step: int) -> bool:
        super()._save(session, step)
        return False
