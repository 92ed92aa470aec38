"""Several optimizers as one, each with its own variables, loss and pace."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import gin

from t2r.checkpoints.names import select
from t2r.compat import tf, tf1
from t2r.compat.types import Optimizer
from t2r.compat.variables import Gradient, Gradients
from t2r.errors import ConfigError, ModelError, did_you_mean
from t2r.models.optim.optimizer_group import GroupOptimizer, OptimizerGroup, listed


@gin.configurable(module="t2r.models")
class MultiOptimizer(tf1.train.Optimizer):
    """Trains groups of variables with an optimizer each, then adds 1 to the global step.

    Args:
        groups: An `OptimizerGroup` for each name. The name is a prefix of the group's summaries
            and counters, as in `critic/learning_rate`.
        use_summaries: Whether the groups write their learning rates as summaries.
    """

    def __init__(
        self, groups: Mapping[str, OptimizerGroup] | None = None, use_summaries: bool = True
    ) -> None:
        super().__init__(use_locking=False, name="MultiOptimizer")
        self._groups = _checked(groups)
        self._unwrapped = {
            name: _group_optimizer(name, group, use_summaries)
            for name, group in self._groups.items()
        }
        self._optimizers: dict[str, Optimizer] = self._unwrapped
        self._train_outputs: object = None

    def compute_gradients(
        self, loss: tf.Tensor, var_list: Sequence[tf.Variable] | None = None, **kwargs: Any
    ) -> Gradients:
        variables = tf1.trainable_variables() if var_list is None else list(var_list)
        losses = {name: self._loss_of(name, loss) for name in self._groups}
        gradients: dict[str, Gradient] = {}
        # A loss that is also summarised must have read its weights before they change.
        with tf.control_dependencies(list(losses.values())):
            for name, members in self._divide(variables).items():
                pairs = self._optimizers[name].compute_gradients(losses[name], members, **kwargs)
                if all(gradient is None for gradient, _ in pairs):
                    key = self._groups[name].loss
                    which = "The model's loss" if key is None else f"The loss '{key}'"
                    raise ModelError(
                        f"{which} has no gradient for any variable of the optimizer group "
                        f"'{name}' ({listed(members)}). Set the group's loss to one that "
                        "depends on them."
                    )
                gradients |= {variable.name: gradient for gradient, variable in pairs}
        return [(gradients[variable.name], variable) for variable in variables]

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Gradient, tf.Variable]],
        global_step: tf.Variable | None = None,
        name: str | None = None,
    ) -> tf.Operation:
        pairs = [pair for pair in grads_and_vars if pair[0] is not None]
        if not pairs:
            raise ModelError("MultiOptimizer was given no gradient to apply.")
        train_ops = tf1.get_collection(tf1.GraphKeys.TRAIN_OP)
        is_paced = any(group.every > 1 for group in self._groups.values())
        apply = self._apply_in_turn if is_paced and _is_shared(global_step) else self._apply
        with tf.control_dependencies([apply(pairs, global_step)]):
            done = tf.no_op(name or self.get_name())
        # Each group has listed its own update there, which is no whole step.
        tf1.get_collection_ref(tf1.GraphKeys.TRAIN_OP)[:] = [*train_ops, done]
        return done

    def get_slot(self, var: tf.Variable, name: str) -> tf.Variable | None:
        slots = (optimizer.get_slot(var, name) for optimizer in self._optimizers.values())
        return next((slot for slot in slots if slot is not None), None)

    def get_slot_names(self) -> list[str]:
        return sorted(
            {name for each in self._optimizers.values() for name in each.get_slot_names()}
        )

    def variables(self) -> list[tf.Variable]:
        return [variable for each in self._optimizers.values() for variable in each.variables()]

    def _apply(self, pairs: Gradients, step: tf.Variable | None) -> tf.Operation:
        gradients = {variable.name: gradient for gradient, variable in pairs}
        # One group's gradients may read another group's variables.
        with tf.control_dependencies(_tensors(pairs)):
            updates = [
                self._optimizers[name].apply_gradients([(gradients[v.name], v) for v in members])
                for name, members in self._divide([variable for _, variable in pairs]).items()
            ]
        with tf.control_dependencies(updates):
            return tf.no_op() if step is None else _add_one(step)

    def _apply_in_turn(self, pairs: Gradients, step: tf.Variable) -> tf.Operation:
        """Workers that read the same step would all update a paced group, or all skip it."""
        arrived = []  # At the servers, so that a worker which vanishes cannot keep the lock.
        for gradient, variable in pairs:
            with tf.device(variable.device):
                arrived.append((tf.identity(gradient), variable))
        with tf.device(step.device), tf.control_dependencies(_tensors(arrived)):
            lock = tf.raw_ops.MutexLock(mutex=tf.raw_ops.MutexV2(shared_name="t2r_step/mutex"))
            with tf.control_dependencies([lock]):
                applied = self._apply(arrived, step)
            with tf.control_dependencies([applied]):
                return tf.raw_ops.ConsumeMutexLock(mutex_lock=lock)

    def _loss_of(self, name: str, main_loss: tf.Tensor) -> tf.Tensor:
        key, outputs = self._groups[name].loss, self._train_outputs
        if key is None:
            return main_loss
        outputs = outputs._asdict() if hasattr(outputs, "_asdict") else outputs
        by_name = outputs if isinstance(outputs, Mapping) else {}
        keys = list(map(str, by_name))
        if key not in keys:
            raise ConfigError(
                f"The optimizer group '{name}' has loss = '{key}', and the model's train_outputs "
                f"hold {', '.join(keys) or 'nothing by name'}.{did_you_mean(key, keys)} "
                f"model_train_fn must return (loss, {{'{key}': ...}})."
            )
        loss = by_name[key]
        if not tf.is_tensor(loss):
            found = f"of type {type(loss).__name__}"
        elif not loss.dtype.is_floating or (loss.shape.rank and loss.shape.num_elements() != 1):
            found = f"a {loss.dtype.name} tensor of shape {loss.shape}"
        else:
            return loss if loss.shape.rank == 0 else tf.reshape(loss, [])
        raise ModelError(
            f"train_outputs['{key}'], the loss of the optimizer group '{name}', is {found}; "
            "expected a scalar float tensor, as from tf.reduce_mean."
        )

    def _divide(self, variables: list[tf.Variable]) -> dict[str, list[tf.Variable]]:
        """Each group's share of `variables`. A group that is frozen whole is left out."""
        known = {variable.name: variable for variable in [*tf1.trainable_variables(), *variables]}
        shares: dict[str, list[tf.Variable]] = {}
        owners: dict[str, str] = {}
        for name, group in self._groups.items():
            setting = f"The variables of the optimizer group '{name}'"
            chosen = {each.name for each in select(known.values(), group.variables, setting)}
            if not chosen:
                raise ConfigError(
                    f"{setting}: the function chooses none of {listed(list(known.values()))}."
                )
            members = [variable for variable in variables if variable.name in chosen]
            if taken := [variable for variable in members if variable.name in owners]:
                other = owners[taken[0].name]
                both = [variable for variable in taken if owners[variable.name] == other]
                raise ConfigError(
                    f"The optimizer groups '{other}' and '{name}' both take {listed(both)}. A "
                    "variable has one optimizer: narrow the variables of either group."
                )
            owners |= {variable.name: name for variable in members}
            if members:
                shares[name] = members
        if left := [variable for variable in variables if variable.name not in owners]:
            raise ConfigError(
                f"No optimizer group takes {listed(left)}. Add each to a group's variables, or "
                "freeze it with create_train_op.frozen_variables."
            )
        return shares


def _checked(groups: object) -> dict[str, OptimizerGroup]:
    """Sorted by name, so that the graph does not depend on how the config is ordered."""
    if not isinstance(groups, Mapping) or not groups:
        raise ConfigError(
            f"MultiOptimizer.groups is {groups!r}; expected groups by name, such as "
            "{'critic': @critic/OptimizerGroup(), 'actor': @actor/OptimizerGroup()}."
        )
    for name, group in groups.items():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
            raise ConfigError(
                f"MultiOptimizer.groups has the name {name!r}. Start with a letter, and go on "
                "with letters, digits, '_' and '-'."
            )
        if not isinstance(group, OptimizerGroup):
            raise ConfigError(
                f"MultiOptimizer.groups['{name}'] is {group!r}; expected an OptimizerGroup. In "
                f"gin, write @{name}/OptimizerGroup() with the parentheses."
            )
    return dict(sorted(groups.items()))


def _group_optimizer(name: str, group: OptimizerGroup, use_summaries: bool) -> GroupOptimizer:
    optimizer = GroupOptimizer(name, group, use_summaries)
    inner = optimizer.inner
    if not isinstance(inner, tf1.train.Optimizer) or isinstance(inner, MultiOptimizer):
        raise ConfigError(
            f"create_optimizer_fn of the optimizer group '{name}' returned a "
            f"{type(inner).__name__}; expected a single tf.compat.v1.train.Optimizer."
        )
    return optimizer


def _add_one(step: tf.Variable) -> tf.Operation:
    def add(_: tf.distribute.Strategy) -> tf.Operation:
        return tf.group(step.assign_add(1, read_value=False))

    return tf.distribute.get_replica_context().merge_call(add)


def _is_shared(step: tf.Variable | None) -> bool:
    return step is not None and tf.DeviceSpec.from_string(step.device).job == "ps"


def _tensors(pairs: Gradients) -> list[tf.Tensor]:
    gradients = [gradient for gradient, _ in pairs]
    return [t for t in tf.nest.flatten(gradients, expand_composites=True) if t is not None]


def bind_losses(
    multi: MultiOptimizer,
    train_outputs: object,
    wrap: Callable[[Optimizer], Optimizer] | None = None,
    own_step: tf.Variable | None = None,
) -> MultiOptimizer:
    """A copy that finds the groups' losses in `train_outputs`. `model_fn` calls this.

    Args:
        multi: The optimizer to copy.
        train_outputs: What `model_train_fn` returned beside the loss.
        wrap: Goes around each group's optimizer, since a device may have to scale each loss.
        own_step: What `every` counts, for a task that takes only some of the global steps.
    """
    bound = copy.copy(multi)
    bound._train_outputs, bound._optimizers = train_outputs, {}
    for name, optimizer in multi._unwrapped.items():
        optimizer = copy.copy(optimizer)
        optimizer.own_step = own_step
        bound._optimizers[name] = wrap(optimizer) if wrap else optimizer
    return bound
