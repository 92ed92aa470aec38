"""A model's PREDICT graph, as both an export and a `CheckpointPredictor` use it."""

import dataclasses
from collections.abc import Callable, Collection, Mapping

from t2r.checkpoints.saver import CheckedSaver
from t2r.compat import PREDICT, tf, tf1
from t2r.compat.estimator import estimator
from t2r.compat.graphs import PYTHON_OPS, ancestors
from t2r.manifest.export import DEFAULT_SIGNATURE, Manifest, TaskSpecs
from t2r.manifest.run import RunDirectory
from t2r.manifest.spec import Specs, StoredSpec
from t2r.models.parts import Model, parts_of
from t2r.numerics.seeds import seeded
from t2r.specs import TensorSpecStruct, make_placeholders
from t2r.specs.transform import as_specs

MakeInputs = Callable[[TensorSpecStruct], TensorSpecStruct]


@dataclasses.dataclass(frozen=True)
class PredictGraph:
    inputs: dict[str, tf.Tensor]
    outputs: dict[str, tf.Tensor]
    export_outputs: dict[str, estimator.export.ExportOutput]
    saver: CheckedSaver
    init_op: tf.Operation
    manifest: Manifest
    python_ops: list[str]

    def why_not_portable(self) -> str | None:
        if not self.python_ops:
            return None
        return (
            f"The PREDICT graph calls Python in {self.python_ops}, so its export runs in no other "
            "process. Use TensorFlow ops there."
        )


@dataclasses.dataclass(frozen=True)
class ServingGraph:
    """All of a model's tasks, over one set of variables."""

    tasks: dict[str, PredictGraph]
    saver: CheckedSaver
    init_op: tf.Operation
    manifest: Manifest

    def task(self, signature: str) -> PredictGraph:
        return self.tasks[self.manifest.task_of(signature)]


def optional_features_behind(model_dir: str, step: int | None) -> list[str]:
    """The optional features that a checkpoint in `model_dir` was trained with."""
    start = RunDirectory(model_dir).start_behind(step or 0)
    return start.optional_features if start else []


def build_predict_graph(
    model: Model,
    optional_features: Collection[str],
    make_inputs: MakeInputs = make_placeholders,
) -> PredictGraph:
    """Builds inputs, preprocessor and network in the default graph.

    One task of several has its `optional_features` under `TASK/KEY`, as a run records them.
    """
    (part,) = parts_of(model)
    prefix = part.prefix
    preprocessor, config = model.preprocessor, model.get_run_config()
    tf1.set_random_seed(config.tf_random_seed)
    tf1.train.get_or_create_global_step()
    specs = as_specs(preprocessor.get_in_feature_specification(PREDICT))
    taken = TensorSpecStruct(
        (k, s) for k, s in specs.items() if not s.is_optional or prefix + k in optional_features
    )
    inputs = make_inputs(taken)
    # A fixed seed, so that a checkpoint and every export of it give the same answers.
    with seeded(config.tf_random_seed or 0, 0):
        # The scope keeps a task's streams of `step_seed` the same, whichever others are built.
        with tf1.get_default_graph().name_scope(prefix and f"{prefix}preprocess/"):
            features, _ = preprocessor.preprocess(inputs, None, PREDICT)
        spec = model.model_fn(features, None, PREDICT, config, {})
    outputs = getattr(spec.export_outputs[DEFAULT_SIGNATURE], "outputs", spec.predictions)
    used = set(ancestors(spec.predictions.values())) | set(ancestors(outputs.values()))
    python_ops = [op.name for op in used if op.type in PYTHON_OPS]
    manifest = Manifest(
        feature_spec=_stored(specs),
        label_spec=_stored(as_specs(preprocessor.get_in_label_specification(PREDICT))),
        global_step=None,
        output_spec={
            key: StoredSpec(tuple(t.shape[1:]) if t.shape.rank else (), t.dtype.name)
            for key, t in outputs.items()
        },
    )
    return PredictGraph(
        inputs={k: t for k, t in inputs.items() if not specs[k].is_optional or t.op in used},
        # A callable cannot fetch a tensor twice, or one that it feeds.
        outputs={key: tf.identity(tensor) for key, tensor in outputs.items()},
        export_outputs=spec.export_outputs,
        saver=spec.scaffold.saver,
        init_op=spec.scaffold.local_init_op or tf1.train.Scaffold.default_local_init_op(),
        manifest=manifest,
        python_ops=sorted(python_ops),
    )


def build_serving_graph(
    model: Model,
    optional_features: Collection[str],
    make_inputs: Mapping[str, MakeInputs],
) -> ServingGraph:
    """Builds every task in the default graph. A task not in `make_inputs` gets placeholders."""
    tasks = {
        part.name: build_predict_graph(
            part.model, optional_features, make_inputs.get(part.name, make_placeholders)
        )
        for part in parts_of(model)
    }
    graphs = list(tasks.values())
    manifests = {name: graph.manifest for name, graph in tasks.items() if name}
    specs = {
        n: TaskSpecs(m.feature_spec, m.label_spec, m.output_spec) for n, m in manifests.items()
    }
    return ServingGraph(
        tasks,
        saver=graphs[-1].saver,  # Built at first use, so it holds the variables of all.
        init_op=tf.group([graph.init_op for graph in graphs]),
        manifest=dataclasses.replace(graphs[0].manifest, tasks=specs),
    )


def _stored(specs: TensorSpecStruct) -> Specs:
    return {key: StoredSpec.of(spec) for key, spec in specs.items()}
