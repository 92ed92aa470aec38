"""One group of a `MultiOptimizer`: its settings, and the optimizer that follows them."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import gin

from t2r.checkpoints.names import VariableFilter
from t2r.compat import tf, tf1
from t2r.compat.optimizers import apply_across_replicas
from t2r.config.state import call_with_defaults
from t2r.errors import ConfigError, ModelError
from t2r.models.optim.clipping import Gradients, clip_together
from t2r.models.optim.optimizers import create_adam_optimizer
from t2r.models.optim.wrapping import WrappingOptimizer


@gin.configurable(module="t2r.models")
class OptimizerGroup:
    """Some of a model's variables, and how a `MultiOptimizer` trains them.

    Args:
        variables: A function of a variable, or regular expressions on its name.
        create_optimizer_fn: Returns a `tf.compat.v1.train.Optimizer`, schedule included. It is
            called in the gin scope that this group was made in.
        loss: The key of a scalar in the model's `train_outputs`. None is the model's loss.
        every: With n, only steps n, 2n, ... update these variables and their optimizer's state.
        clip_global_norm: The largest norm of this group's gradients together. 0 is no limit.
    """

    def __init__(
        self,
        variables: VariableFilter | None = None,
        create_optimizer_fn: Callable[..., Any] = create_adam_optimizer,
        loss: str | None = None,
        every: int = 1,
        clip_global_norm: float = 0.0,
    ) -> None:
        self._gin_scope = gin.current_scope()

        def require(is_valid: Any, name: str, value: Any, expected: str) -> None:
            if not is_valid:
                setting = "/".join([*self._gin_scope, f"OptimizerGroup.{name}"])
                raise ConfigError(f"{setting} is {value!r}; expected {expected}.")

        require(
            callable(variables) or (variables and isinstance(variables, str | list | tuple | set)),
            "variables",
            variables,
            "regular expressions such as ['^critic/'], or a function of a variable",
        )
        require(
            callable(create_optimizer_fn),
            "create_optimizer_fn",
            create_optimizer_fn,
            "a function. In gin, write @name without parentheses",
        )
        require(isinstance(loss, str | None), "loss", loss, "a key of train_outputs, or None")
        require(type(every) is int and every > 0, "every", every, "a whole number from 1 up")
        require(
            isinstance(clip_global_norm, int | float) and clip_global_norm >= 0,
            "clip_global_norm",
            clip_global_norm,
            "a norm, or 0 for no limit",
        )
        self.variables: Any = variables
        self.loss, self.every, self.clip_global_norm = loss, every, clip_global_norm
        self._create_optimizer_fn = create_optimizer_fn

    def _create_optimizer(self, use_summaries: bool) -> Any:
        create = self._create_optimizer_fn
        with gin.config_scope(self._gin_scope or gin.current_scope()):
            if use_summaries or "use_summaries" not in inspect.signature(create).parameters:
                return create()
            return call_with_defaults(create, use_summaries=False)


class GroupOptimizer(WrappingOptimizer):
    """A group's optimizer with its clipping and pace.

    It sits inside the device's wrapper, so on a TPU it sees the gradients of the whole batch.
    """

    def __init__(self, name: str, group: OptimizerGroup, use_summaries: bool) -> None:
        self._group = group
        self.own_step: tf.Variable | None = None
        # With the last slash, a scope is entered as it is, and never numbered by order of use.
        self._scope = f"{tf1.get_default_graph().get_name_scope()}/{name}/".lstrip("/")
        with tf1.name_scope(self._scope):
            super().__init__(group._create_optimizer(use_summaries), name)
        if not isinstance(self._inner, tf1.train.Optimizer) or hasattr(self._inner, "_groups"):
            raise ConfigError(
                f"create_optimizer_fn of the optimizer group '{name}' returned a "
                f"{type(self._inner).__name__}; expected a single tf.compat.v1.train.Optimizer."
            )

    def apply_gradients(
        self, grads_and_vars: Any, global_step: None = None, name: None = None
    ) -> Any:
        pairs = list(grads_and_vars)
        if self._group.every > 1 and (old := [v for _, v in pairs if v.op.type == "VariableV2"]):
            raise ModelError(
                f"The optimizer group '{self.get_name()}' has every = {self._group.every}, which "
                f"needs resource variables. Create {listed(old)} without use_resource=False."
            )
        if self._group.clip_global_norm:
            pairs = clip_together(pairs, self._group.clip_global_norm, summed_on_tpu=True)
        if self._group.every == 1 or not tf.distribute.has_strategy():
            return self._when_due(lambda: self._inner.apply_gradients(pairs))

        # Replicas cannot meet inside a tf.cond, so they meet first.
        def update(strategy: tf.distribute.Strategy, pairs: Gradients) -> Any:
            return self._when_due(lambda: apply_across_replicas(self._inner, strategy, pairs))

        return tf.distribute.get_replica_context().merge_call(update, args=(pairs,))

    def _when_due(self, apply: Callable[[], Any]) -> Any:
        def update() -> tf.Tensor:
            with tf1.name_scope(self._scope):  # It names Adam's beta powers.
                applied = apply()
            with tf.control_dependencies([applied]):
                return tf.constant(True)

        if self._group.every == 1:
            return update()
        step = tf1.train.get_or_create_global_step() if self.own_step is None else self.own_step
        is_due = tf.equal((step.read_value() + 1) % self._group.every, 0)
        return tf.cond(is_due, update, lambda: tf.constant(False))


def listed(variables: Sequence[tf.Variable]) -> str:
    names = [variable.name.removesuffix(":0") for variable in variables]
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
