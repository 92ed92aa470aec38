"""The steps of `model_fn`: check the inputs, run the network, then one function for each mode."""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

from t2r import files
from t2r.checkpoints import names, warm_start
from t2r.checkpoints.folder import run_checkpoints
from t2r.checkpoints.saver import CheckedSaver, gin_configurable_saver, registered_saver
from t2r.compat import EVAL, PREDICT, TRAIN, tf, tf1
from t2r.compat.estimator import estimator
from t2r.config.state import bound_value, call_with_defaults
from t2r.errors import ModelError
from t2r.log import logger
from t2r.models import collecting, hooks, returns
from t2r.models.device import DEVICE_PARAM, Host
from t2r.models.train_op import with_moving_averages
from t2r.specs import TensorSpecStruct
from t2r.specs.validate import pack

if TYPE_CHECKING:
    from t2r.models.abstract import AbstractT2RModel


@dataclasses.dataclass(frozen=True)
class Call:
    """One call of `model_fn`, with its inputs checked. It keeps that state off the model."""

    model: "AbstractT2RModel"
    features: TensorSpecStruct
    labels: TensorSpecStruct | None
    mode: str
    config: Any
    params: dict[str, Any]

    @property
    def context(self) -> tuple[str, Any, dict[str, Any]]:
        """The arguments that every method of the model ends with."""
        return self.mode, self.config, self.params

    @property
    def device(self) -> Host:
        return self.params.get(DEVICE_PARAM) or Host()

    @property
    def output_dir(self) -> str | None:
        return hooks.output_dir(*self.context)


@dataclasses.dataclass(frozen=True)
class Network:
    outputs: Any
    update_ops: list[Any]


def check_inputs(
    model: "AbstractT2RModel", features: Any, labels: Any, mode: str, config: Any, params: Any
) -> Call:
    if mode not in (TRAIN, EVAL, PREDICT):
        raise ModelError(f"Unknown mode {mode!r}; expected '{TRAIN}', '{EVAL}' or '{PREDICT}'.")
    preprocessor = model.preprocessor
    features = pack(preprocessor.get_out_feature_specification(mode), features, "The features")
    if mode != PREDICT or labels is not None:
        labels = pack(preprocessor.get_out_label_specification(mode), labels, "The labels")
    return Call(model, features, labels, mode, config, {} if params is None else params)


def run_network(call: Call) -> Network:
    with _collecting_keras(call):
        result = call.model.inference_network_fn(call.features, call.labels, *call.context)
    return Network(*returns.network(call.model, result))


def predict_spec(call: Call, network: Network) -> Any:
    result = call.model.create_export_outputs_fn(call.features, network.outputs, *call.context)
    predictions, exports = returns.predictions(call.model, result)
    exports.setdefault("serving_default", estimator.export.PredictOutput(predictions))
    output, *others = predictions.values()
    if (
        not others
        and output.dtype == tf.float32
        and output.shape.rank
        and output.shape[1:] in ([], [1])
    ):
        exports.setdefault("regression", estimator.export.RegressionOutput(output))
    return estimator.EstimatorSpec(
        PREDICT, predictions, export_outputs=exports, scaffold=_inference_scaffold(call.model)
    )


def train_spec(call: Call, network: Network) -> Any:
    model = call.model
    loss, train_outputs = _loss(call, network)
    collecting.warn_of_ignored_regularizers(loss)
    weights = {variable.ref() for variable in tf1.global_variables()}
    train_op, session_hooks = _train_op(call, network, loss, train_outputs)
    reset_averages = None
    if model.use_avg_model_params:
        train_op, reset_averages = with_moving_averages(train_op, model.average_decay)
    _record_training_state(weights)
    _add_summaries(call, network, loss, train_outputs)
    session_hooks += hooks.recording_hooks(model, TRAIN, call.output_dir)

    def scaffold_fn() -> tf1.train.Scaffold:
        session_hooks.extend(_warm_start(call))
        return _training_scaffold(call, reset_averages)

    return call.device.train_spec(loss, train_op, scaffold_fn, session_hooks)


def eval_spec(call: Call, network: Network) -> Any:
    model, folder = call.model, call.output_dir
    loss, train_outputs = _loss(call, network)
    _add_summaries(call, network, loss, train_outputs)
    session_hooks = hooks.recording_hooks(model, EVAL, folder)
    session_hooks += model.get_eval_hooks(call.config, call.params) or []

    def metric_fn(*tensors: Any) -> dict[str, Any]:
        metrics = returns.metrics(model, model.model_eval_fn(*tensors + call.context))
        if folder and (summaries := tf1.summary.merge_all()) is not None:
            # The step stands still in evaluation, so this writes the first batch's summaries.
            session_hooks.append(
                tf1.train.SummarySaverHook(2, output_dir=folder, summary_op=summaries)
            )
        return metrics

    arguments = call.features, call.labels, network.outputs, loss, train_outputs
    return call.device.eval_spec(
        loss, metric_fn, arguments, lambda: _inference_scaffold(model), session_hooks
    )


def _collecting_keras(call: Call) -> Any:
    inputs = [*call.features.values(), *(call.labels or {}).values()]
    return collecting.keras_in_collections(inputs, training=call.mode == TRAIN)


def _loss(call: Call, network: Network) -> tuple[tf.Tensor, Any]:
    with _collecting_keras(call):
        result = call.model.model_train_fn(
            call.features, call.labels, network.outputs, *call.context
        )
    return returns.loss(call.model, result)


def _add_summaries(call: Call, network: Network, loss: tf.Tensor, train_outputs: Any) -> None:
    if call.model.use_summaries(call.params):
        call.model.add_summaries(
            call.features, call.labels, network.outputs, loss, train_outputs, *call.context
        )
    collecting.drop_unreachable_summaries()


def _train_op(
    call: Call, network: Network, loss: tf.Tensor, train_outputs: Any
) -> tuple[Any, list[Any]]:
    model, session_hooks = call.model, []
    optimizer = call.device.wrap_optimizer(
        returns.optimizer(model, model.create_optimizer(call.params))
    )
    workers = getattr(call.config, "num_worker_replicas", 1)
    if model.use_sync_replicas_optimizer and workers > 1:
        optimizer = tf1.train.SyncReplicasOptimizer(optimizer, workers, workers)
        session_hooks.append(optimizer.make_session_run_hook(call.config.is_chief))
    update_ops = collecting.all_update_ops(network.update_ops)
    train_op = returns.train_op(
        model, model.create_train_op(loss, optimizer, update_ops, train_outputs)
    )
    if not session_hooks and not tf.distribute.has_strategy():
        collecting.warn_of_ignored_updates(update_ops, train_op)
    return train_op, session_hooks


def _record_training_state(weights: set[Any]) -> None:
    """Marks what a warm start leaves fresh: the step, and all that the train op added."""
    added = [variable for variable in tf1.global_variables() if variable.ref() not in weights]
    step = tf1.train.get_or_create_global_step()
    for variable in {each.ref(): each for each in [step, *added]}.values():
        tf1.add_to_collection(names.TRAINING_STATE, variable)


def _warm_start(call: Call) -> list[Any]:
    model_dir = getattr(call.config, "model_dir", None)
    if not getattr(call.config, "is_chief", True):  # The chief alone initialises variables.
        return []
    if model_dir and run_checkpoints(model_dir):
        source = bound_value(warm_start.default_init_from_checkpoint_fn, "checkpoint")
        if source and not files.exists(os.path.join(model_dir, "warm_start.json")):
            logger.warning(
                "%s has checkpoints already, so the warm start from %s does not apply. "
                "Use a new --model_dir for it.",
                model_dir,
                source,
            )
        return []
    call.model.maybe_init_from_checkpoint()
    report = warm_start.report()
    return (
        [hooks.WarmStartReportHook(report, call.output_dir)] if report and call.output_dir else []
    )


def _training_scaffold(call: Call, reset_averages: tf.Operation | None) -> tf1.train.Scaffold:
    scaffold = returns.scaffold(call.model, call.model.scaffold_fn())
    saver = registered_saver(scaffold)
    if saver is None:
        saver = call_with_defaults(
            gin_configurable_saver,
            max_to_keep=getattr(call.config, "keep_checkpoint_max", 5),
            keep_checkpoint_every_n_hours=getattr(
                call.config, "keep_checkpoint_every_n_hours", None
            )
            or 10_000,
            save_relative_paths=True,
            sharded=True,
        )
        tf1.add_to_collection(tf1.GraphKeys.SAVERS, saver)
    if reset_averages is None:
        return scaffold

    def init_fn(_: Any, session: Any) -> None:
        if scaffold.init_fn:
            scaffold.init_fn(session)
        session.run(reset_averages)  # Last, however the weights got their first values.

    return tf1.train.Scaffold(init_fn=init_fn, copy_from_scaffold=scaffold)


def _inference_scaffold(model: "AbstractT2RModel") -> tf1.train.Scaffold:
    scaffold = returns.scaffold(model, model.scaffold_fn())
    saver = registered_saver(scaffold) or tf1.train.Saver(sharded=True, defer_build=True)
    checked = CheckedSaver(saver, averaged=model.use_avg_model_params)
    return tf1.train.Scaffold(saver=checked, copy_from_scaffold=scaffold)
