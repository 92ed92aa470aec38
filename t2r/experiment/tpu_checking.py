"""Tells whether a job would build on a TPU, without one and without contacting anything."""

import dataclasses
import itertools
import tempfile
import types
from typing import cast

import gin

from t2r.checkpoints.difference import shorten
from t2r.compat import EVAL, TRAIN, tf, tf1
from t2r.compat.estimator import EstimatorSpec, Params
from t2r.compat.graphs import PYTHON_OPS, as_op, copy_ops
from t2r.compat.messages import uncompilable_op
from t2r.compat.tpu import CORES, as_on_one_core, build_replicated
from t2r.config.state import bound_value
from t2r.errors import ModelError
from t2r.experiment.checking import random_batch, random_dataset
from t2r.models import AbstractT2RModel, TPUT2RModelWrapper
from t2r.preprocessors import AbstractPreprocessor
from t2r.specs.spec import example_shape
from t2r.specs.transform import required
from t2r.training import train_eval_model
from t2r.training.distributed import tpu_input
from t2r.training.distributed.tpu_system import create_tpu_estimator
from t2r.training.fast_loop.step_graph import nodes, step_ops


@dataclasses.dataclass(frozen=True)
class TPUFindings:
    cores: int
    batch_size: int  # For all cores together.


def check_for_tpu(model: AbstractT2RModel) -> TPUFindings:
    """Unbinds the TPU's address in the loaded config."""
    is_wrapped = isinstance(model, TPUT2RModelWrapper)
    wrapper = model if is_wrapped else cast(AbstractT2RModel, TPUT2RModelWrapper(model))
    with gin.unlock_config():
        for name in ("cluster", "master", "evaluation_master"):
            gin.bind_parameter(f"tf.estimator.tpu.RunConfig.{name}", None)
    sizes = _batch_sizes()
    for mode, batch_size in sizes.items():
        tpu_input.check_transferable(_batch_specs(wrapper.preprocessor, mode, batch_size))
        with tf.Graph().as_default():
            _compile(wrapper, mode, max(batch_size // CORES, 1))
        with tf.Graph().as_default():
            replicated_spec(wrapper, mode, batch_size)
    return TPUFindings(CORES, sizes[TRAIN])


def replicated_spec(wrapper: AbstractT2RModel, mode: str, batch_size: int) -> EstimatorSpec:
    """Builds the graph of `mode` in the default graph, as `TPUEstimator` does for eight cores."""

    def input_fn(params: Params) -> tf.data.Dataset:
        return _dataset(wrapper, mode, params["batch_size"])

    with tempfile.TemporaryDirectory() as scratch:
        config = wrapper.get_tpu_run_config().replace(model_dir=scratch)
        params = {"batch_size": batch_size}
        estimator = create_tpu_estimator(
            wrapper.model_fn, config, params, use_tpu=True, eval_on_tpu=True
        )
        return build_replicated(estimator, input_fn, mode)


def _batch_sizes() -> dict[str, int]:
    train, evaluation = (
        tf.nest.flatten(bound_value(train_eval_model, f"input_generator_{part}"))[0]
        for part in ("train", "eval")
    )
    size = getattr(train, "batch_size", 32)
    uses_tpu = bound_value(create_tpu_estimator, "eval_on_tpu") is not False
    return {TRAIN: size} | ({EVAL: getattr(evaluation, "batch_size", size)} if uses_tpu else {})


def _batch_specs(
    preprocessor: AbstractPreprocessor, mode: str, batch_size: int
) -> list[dict[str, tf.TensorSpec]]:
    """From what is declared, since made-up data has a fixed shape where real data may not."""
    parts = preprocessor.get_out_feature_specification, preprocessor.get_out_label_specification
    return [
        {
            key: tf.TensorSpec([batch_size, *example_shape(spec)], spec.dtype)
            for key, spec in required(get_specs(mode)).items()
        }
        for get_specs in parts
    ]


def _dataset(model: AbstractT2RModel, mode: str, batch_size: int) -> tf.data.Dataset:
    dataset = random_dataset(model, mode, batch_size)
    return dataset if mode == TRAIN else dataset.unbatch().batch(batch_size, drop_remainder=True)


def _compile(model: AbstractT2RModel, mode: str, batch_size: int) -> None:
    """Compiles one core's step for the CPU, which has no op for the sums across cores."""
    batch = tf.nest.map_structure(
        lambda tensor: tf.ensure_shape(tensor, [batch_size, *tensor.shape[1:]]),
        random_batch(model, mode, batch_size),
    )
    tf1.train.get_or_create_global_step()
    context = types.SimpleNamespace(num_replicas=CORES)
    params = {"batch_size": batch_size, "context": context, "use_tpu": True}
    with as_on_one_core():
        spec = model.model_fn(batch[0], batch[1], mode, model.get_tpu_run_config(), params)
    sent = [tensor for call in (spec.host_call, spec.eval_metrics) if call for tensor in call[1]]
    inputs, outputs = tf.nest.flatten(batch), [spec.loss, *sent]
    results = [*outputs, spec.train_op] if mode == TRAIN else outputs
    ops = step_ops(inputs, results)
    problems = [f"{name} ({kind}) calls Python" for name, kind in nodes(ops) if kind in PYTHON_OPS]
    problems += [
        f"{op.name} ({op.type}) works on text"
        for op in ops
        if op.type != "Const" and any(each.dtype == tf.string for each in [*op.inputs, *op.outputs])
        if op.type != "Assert"
    ]
    if problems:
        raise _refusal(mode, problems)

    @tf.function(jit_compile=True, autograph=False)
    def step(values: list[tf.Tensor]) -> list[tf.Tensor]:
        copies = {tensor.ref(): value for tensor, value in zip(inputs, values, strict=True)}
        for is_sum, part in itertools.groupby(ops, lambda op: op.type == "CrossReplicaSum"):
            if is_sum:
                copies |= {op.outputs[0].ref(): copies[op.inputs[0].ref()] for op in part}
            else:
                copies = copy_ops(part, copies)
        ran = [copies[as_op(result)] for result in results if as_op(result) in copies]
        with tf.control_dependencies(ran):
            return [tf.identity(copies[tensor.ref()]) for tensor in outputs]

    compiled = step([tf.zeros(tensor.shape, tensor.dtype) for tensor in inputs])
    # Pruned first, since the step that was copied still holds the sums.
    config = tf1.ConfigProto(device_count={"GPU": 0}, graph_options={"place_pruned_graph": True})
    with tf1.Session(config=config) as session:
        session.run([tf1.global_variables_initializer(), tf1.local_variables_initializer()])
        try:
            session.run(compiled)
        except tf.errors.OpError as error:
            raise _refusal(mode, [uncompilable_op(error)]) from error


def _refusal(mode: str, problems: list[str]) -> ModelError:
    heading = f"XLA cannot compile the '{mode}' step, so a TPU could not run it:"
    return ModelError(
        "\n  ".join([heading, *shorten(problems)])
        + "\nMove that work into the preprocessor, which runs on the host, or use other ops."
    )
