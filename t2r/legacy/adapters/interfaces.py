"""What t2r uses of Tensor2Robot's objects. The library itself is the user's, and may be absent."""

from collections.abc import Callable, Sequence
from typing import Protocol

from t2r.compat import tf
from t2r.compat.estimator import Estimator, EstimatorSpec, Params, RunConfig
from t2r.compat.types import Hook
from t2r.config import porting
from t2r.specs.struct import Structure


class OldPreprocessor(Protocol):
    def get_in_feature_specification(self, mode: str) -> Structure: ...

    def get_in_label_specification(self, mode: str) -> Structure: ...

    def get_out_feature_specification(self, mode: str) -> Structure: ...

    def get_out_label_specification(self, mode: str) -> Structure: ...

    def preprocess(
        self, features: Structure, labels: Structure, mode: str
    ) -> tuple[Structure, Structure]: ...


class OldModel(Protocol):
    @property
    def preprocessor(self) -> OldPreprocessor: ...

    @property
    def is_device_tpu(self) -> bool: ...

    def get_feature_specification(self, mode: str) -> Structure: ...

    def get_label_specification(self, mode: str) -> Structure: ...

    def get_run_config(self) -> RunConfig: ...

    def model_fn(
        self,
        features: Structure,
        labels: Structure,
        mode: str,
        config: RunConfig | None,
        params: Params,
    ) -> EstimatorSpec: ...


class OldGenerator(Protocol):
    @property
    def batch_size(self) -> int: ...

    def set_specification_from_model(self, t2r_model: OldModel, mode: str) -> None: ...

    def create_dataset_input_fn(self, mode: str) -> Callable[..., tf.data.Dataset]: ...


class OldHookBuilder(Protocol):
    def create_hooks(self, t2r_model: OldModel, estimator: Estimator) -> Sequence[Hook]: ...


def derives_from(kind: type, package: str) -> bool:
    """Whether a class is, or has as a base, one from that package of Tensor2Robot."""
    return any(
        porting.is_in(base.__module__, f"{porting.LIBRARY}.{package}") for base in kind.__mro__
    )
