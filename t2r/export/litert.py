"""Converts a serving graph to LiteRT, and checks that it still gives the same answers."""

import concurrent.futures
import os
import tempfile

import numpy as np

from t2r.compat import tf
from t2r.compat.graphs import eagerly
from t2r.compat.messages import ops_that_litert_lacks
from t2r.errors import ExportError, missing_extra
from t2r.export.saved_model import SavedModelWriter
from t2r.manifest.export import DEFAULT_SIGNATURE
from t2r.specs import make_random_numpy

_CHECKED_BATCH_SIZES = (1, 16)


def _signatures(writer: SavedModelWriter) -> list[str]:
    return [DEFAULT_SIGNATURE, *writer.graph.manifest.tasks]


def convert(writer: SavedModelWriter, float16: bool) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        writer.write(folder := os.path.join(scratch, "model"))
        # The converter needs a thread with no default graph, even when a hook is the caller.
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            return thread.submit(_convert, folder, _signatures(writer), float16).result()


@eagerly()
def _convert(folder: str, signatures: list[str], float16: bool) -> bytes:
    converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=signatures)
    if float16:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16]
    try:
        return converter.convert()
    except Exception as error:  # The converter's error type is private.
        ops = ops_that_litert_lacks(error)
        cause = f"LiteRT has no op for {', '.join(ops)}" if ops else str(error).strip()[:400]
        raise ExportError(
            f"The model cannot be converted: {cause}. Build the PREDICT graph from other ops, or "
            "export with --format savedmodel."
        ) from error


def check_drift(model: bytes, writer: SavedModelWriter, tolerance: float) -> None:
    """Compares on random inputs, relative to each output's largest magnitude (at least 1)."""
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError as error:
        raise missing_extra("LiteRT", "ai-edge-litert", "litert") from error
    for signature in reversed(_signatures(writer)):  # So that an error names a task if it can.
        specs = writer.graph.task(signature).manifest.feature_spec
        where = "" if signature == DEFAULT_SIGNATURE else f" in task '{signature}'"
        try:
            run = Interpreter(model_content=model).get_signature_runner(signature)
            for size in _CHECKED_BATCH_SIZES:
                arrays = make_random_numpy(specs, size, seed=0).to_dict()
                actual = run(**{key: arrays[key] for key in run.get_input_details()})
                _compare(writer.run(signature, arrays), actual, tolerance, where)
        except RuntimeError as error:
            raise ExportError(
                f"The converted model does not run in LiteRT{where}: {error}"
            ) from error


def _compare(
    expected: dict[str, np.ndarray], actual: dict[str, np.ndarray], tolerance: float, where: str
) -> None:
    for key, wanted in expected.items():
        if actual[key].shape != wanted.shape:
            drift = np.inf
        elif wanted.dtype.kind == "O":
            drift = float((actual[key].astype(object) != wanted).any())
        else:
            exact = wanted.astype(np.float64)
            drift = np.abs(actual[key] - exact).max(initial=0) / np.abs(exact).max(initial=1)
        if not drift <= tolerance:
            raise ExportError(
                f"The LiteRT model was not published: its '{key}'{where} differs from the "
                f"checkpoint's by {drift:.2g}, and the tolerance is {tolerance:g}. Export without "
                "float16, or raise LiteRTExportGenerator.tolerance (--tolerance)."
            )
