"""The model for a contextual bandit."""

from collections.abc import Mapping
from typing import Any

import gin

from t2r.compat import tf
from t2r.compat.estimator import Params, RunConfig
from t2r.compat.slim import slim
from t2r.errors import ConfigError
from t2r.models.abstract import AbstractT2RModel
from t2r.models.interface import Loss
from t2r.models.zoo import inputs
from t2r.specs import ExtendedTensorSpec, TensorSpecStruct


@gin.configurable(module="t2r.models")
class RewardModel(AbstractT2RModel):
    """A contextual bandit: predicts the reward of each action, and picks the best.

    Its outputs are `rewards` and `action`. Each step of an episode trains only the prediction for
    the action that was taken.

    Args:
        observation_spec: The inputs. Maps each step key, such as 'observation/state', to an
            `ExtendedTensorSpec` or to the shape of a float32 tensor.
        num_actions: How many actions there are. They are numbered from 0.
    """

    def __init__(
        self,
        observation_spec: Mapping[str, object] = gin.REQUIRED,
        num_actions: int = gin.REQUIRED,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(num_actions, int) or num_actions < 2:
            raise ConfigError(f"RewardModel.num_actions is {num_actions!r}; expected 2 or more.")
        self._specs = inputs.specs_from_gin(observation_spec, "RewardModel.observation_spec")
        self._num_actions = num_actions

    def get_feature_specification(self, mode: str) -> TensorSpecStruct:
        return self._specs.copy()

    def get_label_specification(self, mode: str) -> TensorSpecStruct:
        return TensorSpecStruct(
            action=ExtendedTensorSpec((), tf.int64, "action"),
            reward=ExtendedTensorSpec((), tf.float32, "reward"),
        )

    def inference_network_fn(
        self,
        features: TensorSpecStruct,
        labels: TensorSpecStruct | None,
        mode: str,
        config: RunConfig | None = None,
        params: Params | None = None,
    ) -> dict[str, tf.Tensor]:
        code = inputs.encode(features, self._specs)
        rewards = slim.fully_connected(code, self._num_actions, None, scope="rewards")
        return {"action": tf.argmax(rewards, axis=1), "rewards": rewards}

    def model_train_fn(
        self,
        features: TensorSpecStruct,
        labels: TensorSpecStruct,
        inference_outputs: dict[str, tf.Tensor],
        *_: Any,
        **__: Any,
    ) -> Loss:
        errors = tf.square(inference_outputs["rewards"] - labels["reward"][:, None])
        pulled = tf.one_hot(labels["action"], self._num_actions)
        return tf.reduce_mean(tf.reduce_sum(pulled * errors, axis=1))
