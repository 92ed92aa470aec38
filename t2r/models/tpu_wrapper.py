"""Makes any model one for `TPUEstimator`."""

from typing import Any

import gin

from t2r.compat import PREDICT
from t2r.errors import ConfigError, require_instance
from t2r.models import modes
from t2r.models.abstract import AbstractT2RModel, Params
from t2r.models.devices.host import DEVICE_PARAM
from t2r.models.devices.tpu import TPU
from t2r.preprocessors import AbstractPreprocessor
from t2r.preprocessors.bfloat16 import Bfloat16Preprocessor
from t2r.specs import cast_bfloat16_to_float32


@AbstractT2RModel.register
@gin.configurable(module="t2r.models")
class TPUT2RModelWrapper:
    """Builds a model's own `model_fn` for a TPU, and otherwise stands for that model.

    `train_eval_model` puts one around any model whose `device_type` is 'tpu'.

    Args:
        t2r_model: The model to wrap.
        train_in_bfloat16: Whether float32 inputs cross to the device as bfloat16, in training and
            evaluation. The model still gets float32.
    """

    device_type, is_device_tpu = "tpu", True

    def __init__(self, t2r_model: AbstractT2RModel, train_in_bfloat16: bool = False) -> None:
        self.t2r_model = require_instance(
            t2r_model, AbstractT2RModel, "TPUT2RModelWrapper.t2r_model"
        )
        if hasattr(t2r_model, "task_models"):
            raise ConfigError("A MultiTaskModel cannot train on a TPU. Leave it unwrapped.")
        self._train_in_bfloat16 = train_in_bfloat16

    def __getattr__(self, name: str) -> Any:
        if name == "t2r_model":  # Not set yet, while a copy is made.
            raise AttributeError(name)
        return getattr(self.t2r_model, name)

    @property
    def preprocessor(self) -> AbstractPreprocessor:
        own = self.t2r_model.preprocessor
        return Bfloat16Preprocessor(own) if self._train_in_bfloat16 else own

    def model_fn(
        self, features: Any, labels: Any, mode: str, config: Any = None, params: Params = None
    ) -> Any:
        """Returns a `TPUEstimatorSpec`, except in PREDICT, which is for the robot."""
        if mode == PREDICT:
            return self.t2r_model.model_fn(features, labels, mode, config, params)
        call, own = modes.check_inputs(self, features, labels, mode, config, params), self.t2r_model  # type: ignore[arg-type]
        features = cast_bfloat16_to_float32(
            call.features, own.preprocessor.get_out_feature_specification(mode)
        )
        labels = cast_bfloat16_to_float32(
            call.labels, own.preprocessor.get_out_label_specification(mode)
        )
        device = TPU(call.params.get("context"), call.params.get("batch_size"))
        with device.creating_variables():
            return own.model_fn(
                features, labels, mode, config, call.params | {DEVICE_PARAM: device}
            )


def for_its_device(model: AbstractT2RModel) -> Any:
    needs_wrapper = model.is_device_tpu and not isinstance(model, TPUT2RModelWrapper)
    return TPUT2RModelWrapper(model) if needs_wrapper else model
