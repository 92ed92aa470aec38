"""`tf.contrib.predictor.from_saved_model`."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

from t2r.compat import tf, tf1
from t2r.compat.types import Session, SessionConfig


@dataclasses.dataclass(eq=False)
class SignaturePredictor:
    """Runs one signature of a SavedModel: call it with the inputs by key."""

    graph: tf.Graph
    session: Session
    feed_tensors: dict[str, tf.Tensor]
    fetch_tensors: dict[str, tf.Tensor]

    def __call__(self, input_dict: Mapping[str, object]) -> dict[str, np.ndarray]:
        if unknown := input_dict.keys() - self.feed_tensors.keys():
            raise ValueError(
                f"Got unexpected keys in input_dict: {sorted(unknown)}. "
                f"The model takes {sorted(self.feed_tensors)}."
            )
        feeds = {self.feed_tensors[key]: v for key, v in input_dict.items() if v is not None}
        return self.session.run(self.fetch_tensors, feeds)


def from_saved_model(
    export_dir: str | bytes,
    signature_def_key: str | None = None,
    signature_def: SignatureDef | None = None,
    input_names: Mapping[str, str] | None = None,
    output_names: Mapping[str, str] | None = None,
    tags: str | None = None,
    graph: tf.Graph | None = None,
    config: SessionConfig | None = None,
) -> SignaturePredictor:
    """Loads a SavedModel into a session of its own. `tags` are separated by commas."""
    if (input_names is None) != (output_names is None):
        raise ValueError("Give both input_names and output_names, or neither.")
    if sum(way is not None for way in (signature_def_key, signature_def, input_names)) > 1:
        raise ValueError("Give only one of signature_def_key, signature_def and input_names.")
    graph = graph or tf.Graph()
    with graph.as_default():
        session = tf1.Session(config=config)
        tag_list = [tag.strip() for tag in (tags or tf.saved_model.SERVING).split(",")]
        signatures = tf1.saved_model.load(session, tag_list, export_dir).signature_def
    if input_names is None or output_names is None:
        signature = signature_def or _pick(signatures, signature_def_key)
        input_names = {key: info.name for key, info in signature.inputs.items()}
        output_names = {key: info.name for key, info in signature.outputs.items()}
    feeds, fetches = (
        {key: graph.get_tensor_by_name(name) for key, name in names.items()}
        for names in (input_names, output_names)
    )
    return SignaturePredictor(graph, session, feeds, fetches)


def _pick(signatures: Mapping[str, SignatureDef], key: str | None) -> SignatureDef:
    key = key or tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
    for candidate in (key, f"default_input_alternative:{key}"):  # The second is contrib.learn's.
        if candidate in signatures:
            return signatures[candidate]
    raise ValueError(
        f"The model has no signature {key!r}. Set signature_def_key to one of {sorted(signatures)}."
    )
