"""Builds a model's three graphs on data made from its specs, and trains nothing."""

import dataclasses

from t2r.checkpoints import names, warm_start
from t2r.checkpoints.difference import Difference
from t2r.checkpoints.reader import Entry
from t2r.checkpoints.saver import registered_saver, saved_tensors
from t2r.compat import EVAL, PREDICT, TRAIN, tf, tf1
from t2r.compat.estimator import EstimatorSpec, RunConfig, Tensors
from t2r.compat.inputs import batch_of
from t2r.compat.types import Saver
from t2r.config.state import bound_value
from t2r.data import DefaultRandomInputGenerator, InputFnGenerator
from t2r.errors import ModelError, require_instance
from t2r.export.graph import build_predict_graph
from t2r.manifest.spec import Specs
from t2r.models import AbstractT2RModel, EstimatorModel, MultiTaskModel, TPUT2RModelWrapper
from t2r.models.multi_task.graphs import build_training
from t2r.models.parts import Model, parts_of
from t2r.models.plain import completing
from t2r.training import train_eval_model

_BATCH_SIZE = 2


@dataclasses.dataclass(frozen=True)
class Findings:
    """With several tasks, each key and metric starts with its task."""

    parameters: int
    warm_start: warm_start.Report | None
    features: Specs = dataclasses.field(default_factory=dict)
    labels: Specs = dataclasses.field(default_factory=dict)
    outputs: Specs = dataclasses.field(default_factory=dict)
    metrics: list[str] = dataclasses.field(default_factory=list)


def check_model(model: AbstractT2RModel) -> Findings:
    if isinstance(model, TPUT2RModelWrapper):
        model = model.t2r_model
    with tf.Graph().as_default():
        trained = _saved(registered_saver(_build_training(model).scaffold))
        parameters = sum(variable.shape.num_elements() for variable in tf1.trainable_variables())
        found = Findings(parameters, warm_start.report())
    for part in parts_of(model):
        prefix = part.prefix
        with tf.Graph().as_default():
            spec = _build(part.model, EVAL)
            _require_trained(EVAL, _saved(spec.scaffold.saver), trained)
        with tf.Graph().as_default():
            graph = build_predict_graph(part.model, optional_features=())
            _require_trained(PREDICT, _saved(graph.saver), trained)
        if reason := graph.why_not_portable():
            raise ModelError(reason)
        for table, specs in (
            (found.features, graph.manifest.feature_spec),
            (found.labels, graph.manifest.label_spec),
            (found.outputs, graph.manifest.output_spec),
        ):
            table.update({prefix + key: each for key, each in specs.items()})
        found.metrics.extend(prefix + name for name in ("loss", *spec.eval_metric_ops))
    return found


def random_dataset(model: Model, mode: str, batch_size: int) -> tf.data.Dataset:
    generator = DefaultRandomInputGenerator(batch_size=batch_size)
    generator.set_specification_from_model(model, mode)
    return generator.create_dataset_input_fn(mode)({"batch_size": batch_size})


def random_batch(model: Model, mode: str, batch_size: int = _BATCH_SIZE) -> tuple[Tensors, Tensors]:
    return tf1.data.make_initializable_iterator(random_dataset(model, mode, batch_size)).get_next()


def _build(model: Model, mode: str) -> EstimatorSpec:
    tf1.train.get_or_create_global_step()
    batch = _own_batch(model) if isinstance(model, EstimatorModel) else random_batch(model, mode)
    spec = model.model_fn(batch[0], batch[1], mode, _config(model), {"batch_size": _BATCH_SIZE})
    return spec if mode == TRAIN else completing.for_inference(model, spec)


def _own_batch(model: EstimatorModel) -> tuple[Tensors, Tensors]:
    """A model with no specs is built on its configured input, from which nothing is read."""
    setting = "input_generator_train"
    generator = require_instance(bound_value(train_eval_model, setting), InputFnGenerator, setting)
    generator.set_specification_from_model(model, TRAIN)
    return batch_of(generator.create_dataset(TRAIN))


def _build_training(model: AbstractT2RModel) -> EstimatorSpec:
    if not isinstance(model, MultiTaskModel):
        spec = completing.as_estimator_spec(_build(model, TRAIN))
        return completing.for_training(model, spec, _config(model))
    features, labels = {}, {}
    for name, task in model.task_models.items():
        features[name], labels[name] = random_batch(task, TRAIN)
    return build_training(model, features, labels, _config(model), {})[0]


def _config(model: Model) -> RunConfig:
    return model.get_run_config().replace(model_dir=None)


def _saved(saver: Saver) -> dict[str, Entry]:
    return {each.name: each.entry for each in saved_tensors(saver, tf1.get_default_graph())}


def _require_trained(mode: str, needed: dict[str, Entry], trained: dict[str, Entry]) -> None:
    weights = {
        n: e for n, e in trained.items() if n in needed or not names.is_training_state(n, trained)
    }
    difference = Difference(needed, weights)
    if difference.missing or difference.reshaped:
        heading = f"The '{mode}' graph would not fit the checkpoints that training writes."
        raise ModelError(
            "\n".join([heading, *difference.lines(), "Create the same variables in every mode."])
        )
