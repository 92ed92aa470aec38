"""Writes a model's SavedModel. The graph is built once, and each checkpoint adds only weights."""

import os
from collections.abc import Collection
from typing import Any

import numpy as np

from t2r import files
from t2r.checkpoints.difference import shorten
from t2r.checkpoints.reader import is_usable
from t2r.compat import tf, tf1
from t2r.data.encoding import encode_example
from t2r.data.parsing import fields_by_dataset, parse_records
from t2r.errors import NonFiniteError, SpecError
from t2r.export.warmup import write_warmup
from t2r.log import logger
from t2r.manifest.export import walk
from t2r.serving.graph import Model, build_predict_graph
from t2r.specs import TensorSpecStruct, make_constant_numpy, make_placeholders
from t2r.specs.make import op_name

_ARRAYS, _RECORDS = "serving_default", "tf_example"


class SavedModelWriter:
    """Holds the serving graph and a session. `with_records` adds the `tf_example` signature."""

    def __init__(
        self, model: Model, optional_features: Collection[str], with_records: bool = True
    ) -> None:
        self._records: dict[str, tf.Tensor] = {}  # By dataset key.
        self._files: dict[str, bytes] = {}
        with tf.Graph().as_default():
            make_inputs = self._parsed_or_fed if with_records else make_placeholders
            self.graph = build_predict_graph(model, optional_features, make_inputs)
            if reason := self.graph.why_not_portable():
                logger.warning("%s", reason)
            self._signatures = self._build_signatures()
            self._weights = tf1.trainable_variables()
            self._session = tf1.Session(config=tf1.ConfigProto(allow_soft_placement=True))

    def restore(self, prefix: str) -> None:
        with self._session.graph.as_default():
            self.graph.saver.restore(self._session, prefix)
            variables = tf1.global_variables()
        trainable = {variable.ref() for variable in self._weights}
        bad = [
            variable.name.removesuffix(":0")
            for variable, value in zip(
                variables, map(np.asarray, self._session.run(variables)), strict=True
            )
            if not is_usable(value, may_be_infinite=variable.ref() not in trainable)
        ]
        if bad:
            raise NonFiniteError(
                f"{os.path.basename(prefix)} was not exported: {', '.join(shorten(bad))} "
                "is not finite. Export an earlier checkpoint."
            )
        self._session.run(self.graph.init_op)

    def run(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        feed = {tensor: arrays[key] for key, tensor in self.graph.inputs.items()}
        return self._session.run(self.graph.outputs, feed)

    def write(self, folder: str) -> None:
        """Writes the weights that were restored last."""
        with self._session.graph.as_default():
            if not self._files:
                self._write_first(folder)
                return
            for name, content in self._files.items():
                files.make_dirs(os.path.dirname(os.path.join(folder, name)))
                with files.open_binary(os.path.join(folder, name), "wb") as file:
                    file.write(content)
            prefix = os.path.join(folder, "variables", "variables")
            files.make_dirs(os.path.dirname(prefix))
            self.graph.saver.save(self._session, prefix, write_meta_graph=False, write_state=False)

    def _write_first(self, folder: str) -> None:
        builder = tf1.saved_model.Builder(folder)
        builder.add_meta_graph_and_variables(
            self._session,
            ["serve"],
            self._signatures,
            assets_collection=tf1.get_collection(tf1.GraphKeys.ASSET_FILEPATHS),
            clear_devices=True,
            main_op=self.graph.init_op,
            strip_default_attrs=True,
            saver=self.graph.saver,
        )
        builder.save()
        write_warmup(folder, self._warmup_requests())
        names = [name for name in walk(folder) if not name.startswith("variables/")]
        self._files = {name: files.read_bytes(os.path.join(folder, name)) for name in names}

    def _parsed_or_fed(self, specs: TensorSpecStruct) -> TensorSpecStruct:
        """One network serves both signatures: its inputs are parsed from records unless fed."""
        self._specs = specs
        try:
            dataset_keys = list(fields_by_dataset(specs))
        except SpecError as error:
            logger.warning("The export has no '%s' signature. %s", _RECORDS, error)
            return make_placeholders(specs)
        self._records = {
            key: tf1.placeholder(tf.string, [None], op_name(_record_input(key)))
            for key in dataset_keys
        }
        return TensorSpecStruct(
            (key, tf1.placeholder_with_default(tensor, tensor.shape, op_name(key)))
            for key, tensor in parse_records(specs, self._records).items()
        )

    def _build_signatures(self) -> dict[str, Any]:
        records = {_record_input(key): tensor for key, tensor in self._records.items()}
        signature = tf1.saved_model.predict_signature_def
        signatures = {_ARRAYS: signature(self.graph.inputs, self.graph.outputs)}
        if records:
            signatures[_RECORDS] = signature(records, self.graph.outputs)
        for name, output in self.graph.export_outputs.items():
            if name not in signatures and hasattr(output, "outputs"):
                signatures[name] = output.as_signature_def(self.graph.inputs)
            elif name not in signatures and len(records) == 1:  # Regression and classification.
                signatures[name] = output.as_signature_def(records)
        return signatures

    def _warmup_requests(self) -> dict[str, dict[str, np.ndarray]]:
        """Zeros, for each signature that runs on them: a failing request stops Serving's load."""
        zeros = make_constant_numpy(self.graph.manifest.feature_spec, 0, batch_size=1)
        requests = {_ARRAYS: {key: zeros[key] for key in self.graph.inputs}}
        if self._records:
            records = encode_example(self._specs, {key: array[0] for key, array in zeros.items()})
            requests[_RECORDS] = {
                _record_input(k): np.array([r], object) for k, r in records.items()
            }
        for name, request in list(requests.items()):
            inputs = self._signatures[name].inputs
            try:
                self._session.run(
                    self.graph.outputs, {inputs[k].name: v for k, v in request.items()}
                )
            except tf.errors.OpError as error:
                cause = error.message.strip().splitlines()[-2:][0].strip()
                logger.warning(
                    "'%s' gets no warm-up request, as it fails on zeros: %s", name, cause
                )
                del requests[name]
        return requests


def _record_input(dataset_key: str) -> str:
    return f"input_example_{dataset_key or 'tensor'}"
