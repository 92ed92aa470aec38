"""One group of a `MultiOptimizer`: its settings, and the optimizer that follows them."""

import inspect
from collections.abc import Callable, Sequence

import gin

from t2r.checkpoints.names import VariableFilter
from t2r.compat import tf, tf1
from t2r.compat.types import Optimizer, Runnable
from t2r.compat.variables import Gradients, apply_across_replicas
from t2r.config.state import call_with_defaults
from t2r.errors import ConfigError, ModelError, require_count
from t2r.models.optim.clipping import clip_together
from t2r.models.optim.optimizers import create_adam_optimizer
from t2r.models.optim.wrapping import WrappingOptimizer


@gin.configurable(module="t2r.models")
class OptimizerGroup:
    """Some of a model's variables, and how a `MultiOptimizer` trains them.

    Args:
        variables: Chooses the group's variables: a function of a variable, or regular expressions
            on its name.
        create_optimizer_fn: A function that returns the group's `tf.compat.v1.train.Optimizer`. It
            is called in the gin scope that this group was made in.
        loss: The loss to minimise, as the key of a scalar in the model's `train_outputs`. By
            default the model's own loss.
        every: How often the group is updated. With n, only steps n, 2n, ... change its variables
            and its optimizer's state.
        clip_global_norm: The largest norm of this group's gradients together. 0 is no limit.
    """

    def __init__(
        self,
        variables: VariableFilter | None = None,
        create_optimizer_fn: Callable[..., Optimizer] = create_adam_optimizer,
        loss: str | None = None,
        every: int = 1,
        clip_global_norm: float = 0.0,
    ) -> None:
        self._gin_scope = gin.current_scope()
        owner = "/".join([*self._gin_scope, "OptimizerGroup"])

        def require(is_valid: object, name: str, value: object, expected: str) -> None:
            if not is_valid:
                raise ConfigError(f"{owner}.{name} is {value!r}; expected {expected}.")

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
        require(
            isinstance(clip_global_norm, int | float) and clip_global_norm >= 0,
            "clip_global_norm",
            clip_global_norm,
            "a norm, or 0 for no limit",
        )
        self.variables, self.loss, self.clip_global_norm = variables, loss, clip_global_norm
        self.every = require_count(every, f"{owner}.every")
        self._create_optimizer_fn = create_optimizer_fn

    def _create_optimizer(self, use_summaries: bool) -> Optimizer:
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

    def apply_gradients(
        self, grads_and_vars: Gradients, global_step: None = None, name: None = None
    ) -> Runnable:
        pairs = list(grads_and_vars)
        old = [variable for _, variable in pairs if variable.op.type == "VariableV2"]
        if self._group.every > 1 and old and tf1.control_flow_v2_enabled():
            raise ModelError(
                f"The optimizer group '{self.get_name()}' has every = {self._group.every}, which "
                f"needs resource variables. Create {listed(old)} without use_resource=False."
            )
        if self._group.clip_global_norm:
            pairs = clip_together(pairs, self._group.clip_global_norm, summed_on_tpu=True)
        if self._group.every == 1 or not tf.distribute.has_strategy():
            return self._when_due(lambda: self.inner.apply_gradients(pairs))

        # Replicas cannot meet inside a tf.cond, so they meet first.
        def update(strategy: tf.distribute.Strategy, pairs: Gradients) -> Runnable:
            return self._when_due(lambda: apply_across_replicas(self.inner, strategy, pairs))

        return tf.distribute.get_replica_context().merge_call(update, args=(pairs,))

    def _when_due(self, apply: Callable[[], Runnable]) -> tf.Tensor:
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
