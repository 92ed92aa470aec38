"""One replica of a `MirroredStrategy`. Each calls `model_fn`, and they share one graph."""

import re

from t2r.compat import tf, tf1
from t2r.compat.estimator import EstimatorSpec
from t2r.compat.graphs import ancestors, copy_ops
from t2r.compat.types import Hook, Optimizer, Runnable
from t2r.compat.variables import take_loss_for_a_mean
from t2r.models.devices.host import Host, ScaffoldFn
from t2r.models.optim.averaging import AveragingOptimizer

_FIRST_PENALTIES = "t2r_first_replicas_penalties"


class Mirrored(Host):
    def wrap_optimizer(self, optimizer: Optimizer) -> Optimizer:
        _drop_components()
        take_loss_for_a_mean()
        return AveragingOptimizer(optimizer, tf.distribute.get_strategy().num_replicas_in_sync)

    def before_loss(self) -> None:
        """Makes the collections of losses hold what they would if this replica were alone."""
        _drop_components()
        own = int(tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group))
        losses = tf1.get_collection_ref(tf1.GraphKeys.LOSSES)
        penalties = tf1.get_collection_ref(tf1.GraphKeys.REGULARIZATION_LOSSES)
        for entries in (losses, penalties):
            # `get_variable`'s own regularisers are no tensors: each replica evaluates them anew.
            entries[:] = [x for x in entries if not isinstance(x, tf.Tensor) or _replica(x) >= own]
        if own == 0:
            tf1.get_collection_ref(_FIRST_PENALTIES).extend(filter(_is_of_weights, penalties))
            return
        # A v1 or tf-slim layer regularises only a variable that it creates, so on replica 0 alone.
        copies = [_on_replica(own, each) for each in tf1.get_collection(_FIRST_PENALTIES)]
        penalties[:] = [each for each in penalties if not _is_of_weights(each)] + copies

    def train_spec(
        self, loss: tf.Tensor, train_op: Runnable, scaffold_fn: ScaffoldFn, hooks: list[Hook]
    ) -> EstimatorSpec:
        _drop_components()
        take_loss_for_a_mean()
        scaffold = tf.distribute.get_replica_context().merge_call(lambda _: scaffold_fn())
        return super().train_spec(loss, train_op, lambda: scaffold, hooks)


def _drop_components() -> None:
    """A `tf.Variable` lists each replica's copy too, and a checkpoint would hold them all."""
    owners = {
        id(component): variable
        for variable in tf1.global_variables()
        if isinstance(variable, tf.distribute.DistributedValues)
        for component in variable.values
    }
    for key in (tf1.GraphKeys.GLOBAL_VARIABLES, tf1.GraphKeys.TRAINABLE_VARIABLES):
        whole = [owners.get(id(each), each) for each in tf1.get_collection(key)]
        tf1.get_collection_ref(key)[:] = {id(each): each for each in whole}.values()


def _replica(tensor: tf.Tensor) -> int:
    scope = re.match(r"replica_(\d+)/", tensor.name)
    return int(scope[1]) if scope else 0


def _is_of_weights(penalty: object) -> bool:
    """Whether it is a tensor that depends on variables alone, and not on the batch."""
    return isinstance(penalty, tf.Tensor) and all(
        op.inputs or op.type in ("Const", "VarHandleOp") for op in ancestors([penalty])
    )


def _on_replica(replica: int, penalty: tf.Tensor) -> tf.Tensor:
    handles = {
        variable.values[0].handle.ref(): variable.values[replica].handle
        for variable in tf1.global_variables()
        if isinstance(variable, tf.distribute.DistributedValues)
    }
    ops = [op for op in ancestors([penalty]) if op.type != "VarHandleOp"]
    return copy_ops(ops, handles, keep_devices=False)[penalty.ref()]
