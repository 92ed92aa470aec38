"""The preprocessor interface, and the two classes that most preprocessors start from."""

import abc
from collections.abc import Callable
from typing import Any

import gin

from t2r.errors import ConfigError, ModelError, SpecError, did_you_mean
from t2r.specs import ExtendedTensorSpec, TensorSpecStruct
from t2r.specs.transform import as_specs
from t2r.specs.validate import pack

SpecFn = Callable[[str], Any]


class AbstractPreprocessor(abc.ABC):
    """Turns batches that match the `in` specs into batches that match the `out` specs.

    The `in` specs describe the records and the export's inputs; the `out` specs describe what
    the model receives. A model creates its preprocessor, and passes its own spec methods.
    """

    def __init__(
        self,
        model_feature_specification_fn: SpecFn | None = None,
        model_label_specification_fn: SpecFn | None = None,
        is_model_device_tpu: bool = False,
    ) -> None:
        self._model_feature_specification_fn = model_feature_specification_fn or _no_model
        self._model_label_specification_fn = model_label_specification_fn or _no_model
        self._is_model_device_tpu = is_model_device_tpu

    @abc.abstractmethod
    def get_in_feature_specification(self, mode: str) -> Any: ...

    @abc.abstractmethod
    def get_in_label_specification(self, mode: str) -> Any: ...

    @abc.abstractmethod
    def get_out_feature_specification(self, mode: str) -> Any: ...

    @abc.abstractmethod
    def get_out_label_specification(self, mode: str) -> Any: ...

    @abc.abstractmethod
    def _preprocess_fn(self, features: Any, labels: Any, mode: str) -> tuple[Any, Any]:
        """Returns (features, labels) for one batch. `labels` is None in an export."""

    def preprocess(
        self, features: Any, labels: Any, mode: str
    ) -> tuple[TensorSpecStruct, TensorSpecStruct | None]:
        """Runs `_preprocess_fn`, and checks what goes in and what comes out."""
        name = type(self).__name__
        has_labels = labels is not None
        features = pack(self.get_in_feature_specification(mode), features, "The input features")
        if has_labels:
            labels = pack(self.get_in_label_specification(mode), labels, "The input labels")
        result = self._preprocess_fn(features, labels, mode)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ModelError(
                f"{name}._preprocess_fn returned {type(result).__name__}; "
                "expected (features, labels)."
            )
        features = pack(self.get_out_feature_specification(mode), result[0], f"{name}'s features")
        if not has_labels and result[1] is None:
            return features, None
        return features, pack(self.get_out_label_specification(mode), result[1], f"{name}'s labels")


def _no_model(mode: str) -> Any:
    raise ConfigError(
        "This preprocessor was made without a model's specs. Give the class to the model, as in "
        "preprocessor_cls=MyPreprocessor, and pass its arguments on to super().__init__()."
    )


@gin.configurable(module="t2r.preprocessors")
class SpecTransformationPreprocessor(AbstractPreprocessor):
    """Gives the model its own specs, from stored specs that differ in a few places.

    Override `_transform_in_feature_specification`, `_transform_in_label_specification` or both,
    and `_preprocess_fn`.
    """

    def update_spec(self, tensor_spec_struct: TensorSpecStruct, key: str, **changes: Any) -> None:
        """Changes the arguments of one spec in place, as in `dtype=tf.uint8`."""
        if key not in tensor_spec_struct:
            hint = did_you_mean(key, tensor_spec_struct)
            raise SpecError(f"No spec '{key}' among {list(tensor_spec_struct)}.{hint}")
        tensor_spec_struct[key] = ExtendedTensorSpec.from_spec(tensor_spec_struct[key], **changes)

    def _transform_in_feature_specification(self, tensor_spec_struct: TensorSpecStruct) -> Any:
        return tensor_spec_struct

    def _transform_in_label_specification(self, tensor_spec_struct: TensorSpecStruct) -> Any:
        return tensor_spec_struct

    def get_in_feature_specification(self, mode: str) -> TensorSpecStruct:
        specs = as_specs(self._model_feature_specification_fn(mode))
        return as_specs(self._transform_in_feature_specification(specs) or specs)

    def get_in_label_specification(self, mode: str) -> TensorSpecStruct:
        specs = as_specs(self._model_label_specification_fn(mode))
        return as_specs(self._transform_in_label_specification(specs) or specs)

    def get_out_feature_specification(self, mode: str) -> TensorSpecStruct:
        return as_specs(self._model_feature_specification_fn(mode))

    def get_out_label_specification(self, mode: str) -> TensorSpecStruct:
        return as_specs(self._model_label_specification_fn(mode))

    def _preprocess_fn(self, features: Any, labels: Any, mode: str) -> tuple[Any, Any]:
        return features, labels


@gin.configurable(module="t2r.preprocessors")
class NoOpPreprocessor(SpecTransformationPreprocessor):
    """The default: the records hold exactly what the model takes."""
