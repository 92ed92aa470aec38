"""Halves what crosses to a TPU."""

from typing import Any

from t2r.compat import PREDICT
from t2r.preprocessors.base import AbstractPreprocessor
from t2r.specs import cast_float32_to_bfloat16


class Bfloat16Preprocessor(AbstractPreprocessor):
    """Follows another preprocessor, and casts its float32 outputs, except in PREDICT."""

    def __init__(self, inner: AbstractPreprocessor) -> None:
        super().__init__(is_model_device_tpu=True)
        self._inner = inner

    def get_in_feature_specification(self, mode: str) -> Any:
        return self._inner.get_in_feature_specification(mode)

    def get_in_label_specification(self, mode: str) -> Any:
        return self._inner.get_in_label_specification(mode)

    def get_out_feature_specification(self, mode: str) -> Any:
        return _cast(self._inner.get_out_feature_specification(mode), mode)

    def get_out_label_specification(self, mode: str) -> Any:
        return _cast(self._inner.get_out_label_specification(mode), mode)

    def _preprocess_fn(self, features: Any, labels: Any, mode: str) -> tuple[Any, Any]:
        features, labels = self._inner.preprocess(features, labels, mode)
        return _cast(features, mode), _cast(labels, mode)


def _cast(structure: Any, mode: str) -> Any:
    return (
        structure if mode == PREDICT or structure is None else cast_float32_to_bfloat16(structure)
    )
