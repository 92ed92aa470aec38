"""Builds a model's three graphs on data made from its specs, and runs nothing."""

import dataclasses
from typing import Any

from t2r.checkpoints import names, warm_start
from t2r.checkpoints.difference import Difference
from t2r.checkpoints.reader import Entry
from t2r.checkpoints.saver import registered_saver, saved_tensors
from t2r.compat import EVAL, PREDICT, TRAIN, tf, tf1
from t2r.data import DefaultRandomInputGenerator
from t2r.errors import ModelError
from t2r.manifest.spec import Specs
from t2r.models import AbstractT2RModel
from t2r.serving.graph import build_predict_graph


@dataclasses.dataclass(frozen=True)
class Findings:
    features: Specs
    labels: Specs
    outputs: Specs
    metrics: list[str]
    parameters: int
    warm_start: warm_start.Report | None


def check_model(model: AbstractT2RModel, batch_size: int = 2) -> Findings:
    with tf.Graph().as_default():
        trained = _saved(registered_saver(_build(model, TRAIN, batch_size).scaffold))
        parameters = sum(variable.shape.num_elements() for variable in tf1.trainable_variables())
        plan = warm_start.report()
    with tf.Graph().as_default():
        spec = _build(model, EVAL, batch_size)
        _require_trained(EVAL, _saved(spec.scaffold.saver), trained)
    with tf.Graph().as_default():
        graph = build_predict_graph(model, optional_features=())
        _require_trained(PREDICT, _saved(graph.saver), trained)
    if reason := graph.why_not_portable():
        raise ModelError(reason)
    manifest = graph.manifest
    metrics = ["loss", *spec.eval_metric_ops]
    return Findings(
        manifest.feature_spec, manifest.label_spec, manifest.output_spec, metrics, parameters, plan
    )


def _build(model: AbstractT2RModel, mode: str, batch_size: int) -> Any:
    tf1.train.get_or_create_global_step()
    generator = DefaultRandomInputGenerator(batch_size=batch_size)
    generator.set_specification_from_model(model, mode)
    params = {"batch_size": batch_size}
    dataset = generator.create_dataset_input_fn(mode)(params)
    features, labels = tf1.data.make_initializable_iterator(dataset).get_next()
    return model.model_fn(
        features, labels, mode, model.get_run_config().replace(model_dir=None), params
    )


def _saved(saver: Any) -> dict[str, Entry]:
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
