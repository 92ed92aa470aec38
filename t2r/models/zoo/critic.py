"""A critic whose export searches for the best action."""

from collections.abc import Mapping, Sequence
from typing import Any

import gin
import numpy as np

from t2r.compat import PREDICT, tf, tf1
from t2r.compat.estimator import Params, RunConfig
from t2r.compat.slim import slim
from t2r.errors import ConfigError, require_positive
from t2r.layers.search import cem_search
from t2r.models.families import CriticModel, Reuse
from t2r.models.interface import Predictions
from t2r.models.zoo import inputs
from t2r.specs import ExtendedTensorSpec, TensorSpecStruct


@gin.configurable(module="t2r.models")
class CEMCriticModel(CriticModel):
    """Learns the return that follows an action. Its export gives the best `action` it can find.

    The export searches by the cross-entropy method (`cem_search`). It runs `encode_state` once, and
    `score_actions` on each candidate. A subclass may override either.

    Args:
        observation_spec: The inputs. Maps each step key, such as 'observation/state', to an
            `ExtendedTensorSpec` or to the shape of a float32 tensor.
        action_low: The least value of each element of the action.
        action_high: The greatest value of each element of the action.
        hidden_sizes: The widths of the layers that see both the observation and the action.
        horizon: How many rewards the return adds up, starting with the action's own.
        discount: The weight of each reward in the return, relative to the one before it.
        search: Whether the export searches for the action. If false, it takes an action as an
            input and only scores it, which is what `CEMPolicy` needs.
    """

    def __init__(
        self,
        observation_spec: Mapping[str, object] = gin.REQUIRED,
        action_low: Sequence[float] = gin.REQUIRED,
        action_high: Sequence[float] = gin.REQUIRED,
        hidden_sizes: Sequence[int] = (64, 64),
        horizon: int = 1,
        discount: float = 0.9,
        search: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if self._tile_actions_for_predict:
            raise ConfigError(
                "CEMCriticModel searches for actions itself, and takes no action_batch_size."
            )
        self._specs = inputs.specs_from_gin(observation_spec, "CEMCriticModel.observation_spec")
        low, high = np.asarray(action_low, np.float32), np.asarray(action_high, np.float32)
        if not (low.ndim == 1 and low.shape == high.shape and np.isfinite(high - low).all()) or (
            (low >= high).any()
        ):
            raise ConfigError(
                f"CEMCriticModel's action_low is {action_low} and its action_high {action_high}; "
                "expected two finite lists of one length, the first below the second."
            )
        if not hidden_sizes or not 0 <= discount <= 1:
            raise ConfigError(
                "CEMCriticModel needs a hidden layer and a discount from 0 to 1; got "
                f"hidden_sizes={hidden_sizes} and discount={discount}."
            )
        self._low, self._high, self._hidden_sizes, self._search = low, high, hidden_sizes, search
        delays = np.arange(require_positive(horizon, "CEMCriticModel.horizon"))
        self._discounts = (discount**delays).astype(np.float32)

    def get_state_specification(self) -> TensorSpecStruct:
        return self._specs.copy()

    def get_action_specification(self) -> ExtendedTensorSpec:
        return ExtendedTensorSpec(self._low.shape, tf.float32, "action")

    def get_feature_specification(self, mode: str) -> TensorSpecStruct:
        specs = self.get_state_specification()
        if not self._searches(mode):
            specs["action"] = self.get_action_specification()
        return specs

    def get_label_specification(self, mode: str) -> TensorSpecStruct:
        names = "reward", "reward_mask"
        return TensorSpecStruct(
            (name, ExtendedTensorSpec(self._discounts.shape, tf.float32, name)) for name in names
        )

    def encode_state(self, features: TensorSpecStruct, mode: str) -> tf.Tensor:
        """Encodes the observation as a tensor of shape (batch, width)."""
        code = inputs.encode(features, self._specs)
        return slim.fully_connected(code, self._hidden_sizes[0], None, scope="state")

    def score_actions(self, code: tf.Tensor, actions: tf.Tensor, mode: str) -> tf.Tensor:
        """Returns the value of each action, in shape (batch, count).

        `actions` has shape (batch or 1, count, size), and is scaled to [-1, 1].
        """
        first, *others = self._hidden_sizes
        count, size = actions.shape.as_list()[1:]
        # Plain matrices, since a layer on three dimensions takes many more ops.
        moves = slim.fully_connected(tf.reshape(actions, [-1, size]), first, None, scope="action")
        net = tf.reshape(code[:, None] + tf.reshape(moves, [-1, count, first]), [-1, first])
        net = tf.nn.relu(net)
        for number, width in enumerate(others, 1):
            net = slim.fully_connected(net, width, scope=f"hidden_{number}")
        return tf.reshape(slim.fully_connected(net, 1, None, scope="value"), [-1, count])

    def q_func(
        self,
        features: TensorSpecStruct,
        scope: str,
        mode: str,
        config: RunConfig | None = None,
        params: Params | None = None,
        reuse: Reuse = tf1.AUTO_REUSE,
    ) -> dict[str, tf.Tensor]:
        middle, reach = (self._high + self._low) / 2, (self._high - self._low) / 2
        with tf1.variable_scope(scope, reuse=reuse):
            code = self.encode_state(features, mode)
            if not self._searches(mode):
                scaled = (features["action"] - middle) / reach
                return {"q_predicted": self.score_actions(code, scaled[:, None], mode)}
            ones = np.ones_like(middle)
            best, value = cem_search(lambda each: self.score_actions(code, each, mode), -ones, ones)
        action = tf.clip_by_value(middle + reach * best, self._low, self._high)  # For rounding.
        return {"action": action, "q_predicted": value[:, None]}

    def create_export_outputs_fn(
        self,
        features: TensorSpecStruct,
        inference_outputs: dict[str, tf.Tensor],
        *_: Any,
        **__: Any,
    ) -> Predictions:
        return inference_outputs

    def _label_and_output(
        self, labels: TensorSpecStruct, outputs: dict[str, tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        rewards = labels["reward"] * labels["reward_mask"] * self._discounts
        return tf.reduce_sum(rewards, axis=1, keepdims=True), outputs["q_predicted"]

    def _searches(self, mode: str) -> bool:
        return self._search and mode == PREDICT
