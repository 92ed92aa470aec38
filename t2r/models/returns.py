"""Checks what a model's methods return, and fills in the parts that are optional."""

from collections.abc import Mapping
from typing import Any, TypeGuard

from t2r.compat import tf, tf1
from t2r.compat.estimator import Tensors, estimator
from t2r.compat.types import Optimizer, Runnable, Scaffold
from t2r.errors import ModelError
from t2r.models.interface import Loss, Metrics, ModelInterface, NetworkResult, Outputs, Predictions
from t2r.specs import flatten_spec_structure


def _unexpected(model: ModelInterface, method: str, value: object, expected: str) -> ModelError:
    found = "None" if value is None else f"a {type(value).__name__}"
    if _is_tensor(value):
        found = f"a {value.dtype.name} tensor of shape {value.shape}"
    elif isinstance(value, tuple | list):
        found += f" of ({', '.join(type(item).__name__ for item in value)})"
    return ModelError(f"{type(model).__name__}.{method} returned {found}; expected {expected}.")


def _is_tensor(value: object) -> TypeGuard[tf.Tensor]:
    return tf.is_tensor(value)


def _pair(value: object) -> tuple[Any, Any]:
    return value if type(value) is tuple and len(value) == 2 else (value, None)


def _is_runnable(value: object) -> bool:
    return isinstance(value, tf.Operation) or tf.is_tensor(value)


def network(model: ModelInterface, value: NetworkResult) -> tuple[Outputs, list[Runnable]]:
    outputs, update_ops = _pair(value)
    update_ops = [] if update_ops is None else tf.nest.flatten(update_ops)
    is_valid = isinstance(outputs, Mapping) or tf.is_tensor(outputs) or hasattr(outputs, "_asdict")
    if not is_valid or not all(map(_is_runnable, update_ops)):
        expected = "outputs (a dict of tensors) or a tuple (outputs, update_ops)"
        raise _unexpected(model, "inference_network_fn", value, expected)
    return outputs, update_ops


def loss(model: ModelInterface, value: Loss) -> tuple[tf.Tensor, object]:
    loss, train_outputs = _pair(value)
    if (
        not tf.is_tensor(loss)
        or not loss.dtype.is_floating
        or loss.shape.num_elements() not in (1, None)
        or (loss.shape.rank and not loss.shape.is_fully_defined())
    ):
        expected = "a scalar loss tensor or a tuple (loss, train_outputs)"
        raise _unexpected(model, "model_train_fn", value, expected)
    return loss if loss.shape.rank == 0 else tf.reshape(loss, []), train_outputs


def metrics(model: ModelInterface, value: Metrics | None) -> Metrics:
    if value is not None and not isinstance(value, Mapping):
        raise _unexpected(model, "model_eval_fn", value, "a dict of tf.compat.v1.metrics by name")
    for name, metric in (value or {}).items():
        if name in ("loss", "global_step", "step", "wall_time", "checkpoint_id"):
            raise ModelError(
                f"model_eval_fn returned a metric '{name}', a reserved name. Rename it."
            )
        if not hasattr(metric, "update_state") and not _is_runnable(_pair(metric)[1]):
            expected = "a (value, update_op) pair, as from tf.compat.v1.metrics.mean"
            raise _unexpected(model, f"model_eval_fn, for '{name}',", metric, expected)
    return dict(value or {})


def predictions(
    model: ModelInterface, value: Predictions
) -> tuple[Tensors, dict[str, estimator.export.ExportOutput]]:
    predictions, export_outputs = _pair(value)
    flat = flatten_spec_structure(predictions) if isinstance(predictions, Mapping) else {}
    if (
        not flat
        or not all(map(tf.is_tensor, flat.values()))
        or not isinstance(export_outputs, Mapping | None)
        or not all(
            isinstance(o, estimator.export.ExportOutput) for o in (export_outputs or {}).values()
        )
    ):
        expected = "predictions (a dict of tensors) or a tuple (predictions, export_outputs)"
        raise _unexpected(model, "create_export_outputs_fn", value, expected)
    tensors = {key: tf.convert_to_tensor(each) for key, each in flat.items()}
    return tensors, dict(export_outputs or {})


def train_op(model: ModelInterface, value: Runnable) -> Runnable:
    if not _is_runnable(value):
        raise _unexpected(model, "create_train_op", value, "an op")
    return value


def scaffold(model: ModelInterface, value: Scaffold | None) -> Scaffold:
    if not isinstance(value, tf1.train.Scaffold | None):
        raise _unexpected(model, "scaffold_fn", value, "a tf.compat.v1.train.Scaffold")
    return value or tf1.train.Scaffold()


def optimizer(model: ModelInterface, value: Optimizer) -> Optimizer:
    if not hasattr(value, "compute_gradients") or hasattr(value, "iterations"):
        expected = "a tf.compat.v1.train.Optimizer (Keras optimizers do not drive the global step)"
        raise _unexpected(model, "create_optimizer", value, expected)
    return value
