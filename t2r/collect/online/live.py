"""A predictor on the weights that a session is training."""

from collections.abc import Collection

from t2r.checkpoints.names import AVERAGE
from t2r.checkpoints.saver import saved_tensors
from t2r.compat import tf, tf1
from t2r.compat.graphs import make_callable
from t2r.compat.types import Runnable, Session
from t2r.errors import ModelError
from t2r.export.graph import build_predict_graph
from t2r.models import AbstractT2RModel
from t2r.policies.base import Arrays
from t2r.serving.inputs import InputChecker
from t2r.specs import TensorSpecStruct
from t2r.specs.transform import as_specs

_SCOPE = "policy"


class LivePredictor:
    """Adds the model's PREDICT graph to the default graph, which holds its TRAIN graph.

    That graph is built apart, and imported with each variable replaced by the trained one of the
    same name. So a model needs no `reuse`, which Keras layers would ignore.
    """

    def __init__(self, model: AbstractT2RModel, optional_features: Collection[str]) -> None:
        trained = tf1.get_default_graph()
        # It stays alive, since a graph owns the functions of its `py_func` ops.
        with tf.Graph().as_default() as self._source:
            self._graph = build_predict_graph(model, optional_features)
            definition = self._source.as_graph_def()
            needed = [variable.op.name for variable in tf1.global_variables()]
            self._saved_names = {
                each.name for each in saved_tensors(self._graph.saver, self._source)
            }
        names = {variable.op.name for variable in tf1.global_variables()}
        if missing := [name for name in needed if name not in names]:
            raise ModelError(
                f"The PREDICT graph has the variables {missing}, which the TRAIN graph lacks. "
                "Create the same variables in every mode."
            )
        suffix = AVERAGE if model.use_avg_model_params else ""
        sources = {name: name + suffix if name + suffix in names else name for name in needed}
        handles = {f"{k}:0": trained.get_tensor_by_name(f"{v}:0") for k, v in sources.items()}
        self._scope = trained.unique_name(_SCOPE, mark_as_used=False)
        tf.graph_util.import_graph_def(definition, handles, name=self._scope)
        self._check = InputChecker(self._graph.manifest.feature_spec, list(self._graph.inputs))
        self.global_step = 0

    def needs(self, saved_name: str) -> bool:
        """Whether a checkpoint must hold that tensor, for this graph to be restored from it."""
        return saved_name.removesuffix(AVERAGE) in self._saved_names

    def start(self, session: Session) -> None:
        session.run(self._imported(self._graph.init_op))
        inputs, outputs = (
            [self._imported(tensor) for tensor in part.values()]
            for part in (self._graph.inputs, self._graph.outputs)
        )
        self._call = make_callable(session, inputs, outputs)

    def get_feature_specification(self) -> TensorSpecStruct:
        return as_specs(self._graph.manifest.feature_spec)

    def predict(self, features: Arrays) -> Arrays:
        return dict(zip(self._graph.outputs, self._call(*self._check(features)), strict=True))

    def _imported(self, element: Runnable) -> str:
        return f"{self._scope}/{element.name}"
