"""Behaviour cloning that needs no Python: the model shapes itself to an episode store."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin

from t2r.compat import TRAIN, tf, tf1
from t2r.config.state import bound_value, call_with_defaults
from t2r.data import EpisodeInputGenerator
from t2r.errors import ConfigError, require_counts
from t2r.layers import ActionHead, RegressionHead, encode_observations
from t2r.layers.heads import Noise
from t2r.layers.noise import noise_from
from t2r.models.abstract import AbstractT2RModel, Params
from t2r.models.zoo.cloning import data as cloning_data
from t2r.numerics import RunningStatistics
from t2r.numerics.moments import check_normalization
from t2r.preprocessors import AbstractPreprocessor, ImagePreprocessor
from t2r.preprocessors.images import is_image
from t2r.specs import ExtendedTensorSpec, TensorSpecStruct
from t2r.specs.make import op_name

Statistics = Mapping[str, RunningStatistics]

_MASK = "action_mask"


@gin.configurable(module="t2r.models")
class BehaviorCloningModel(AbstractT2RModel):
    """Predicts actions from vectors and cameras. Both are in physical units.

    Args:
        episodes: The training data, for its specs and its statistics.
        observation_keys: The inputs. Each entry is a step key, a parent of keys, or a glob.
        action_keys: The outputs, likewise.
        history: If above 1, each input has this many steps, oldest first.
        chunk: If above 1, each output has this many steps, from the present one on.
        head: Predicts all the actions together; by default a `RegressionHead`.
        one_hot: By key, the count of an input that numbers something from 0, such as a task.
        image_size: Larger images are scaled down until their longer side is this.
        observation_normalization: 'none', 'standard' or 'range'. Colour images are only scaled.
        action_normalization: The same, for the actions.
        normalization: The method of single keys, or of globs; later entries win.
        min_observation_scale: The least that an observation is divided by.
        clip: Limits each normalised observation to [-clip, clip].
        online_statistics: Whether statistics follow the batches, and not a pass before training.
        stored_specs: By key, the `shape` and `dtype` of one step. By default they are read from
            `episodes` and bound here, so that a saved config builds the model without its data.
    """

    def __init__(
        self,
        episodes: EpisodeInputGenerator | None = None,
        observation_keys: Sequence[str] = ("observation",),
        action_keys: Sequence[str] = ("action",),
        history: int = 1,
        chunk: int = 1,
        head: ActionHead | None = None,
        one_hot: Mapping[str, int] | None = None,
        image_size: int = 96,
        observation_normalization: str = "standard",
        action_normalization: str = "standard",
        normalization: Mapping[str, str] | None = None,
        min_observation_scale: float = 1.0,
        clip: float | None = None,
        online_statistics: bool = False,
        stored_specs: Mapping[str, Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_counts("BehaviorCloningModel", history=history, chunk=chunk, image_size=image_size)
        if online_statistics and self.is_device_tpu:
            raise ConfigError("A TPU cannot update statistics online. Unset online_statistics.")
        self._head = RegressionHead() if head is None else head
        if not isinstance(self._head, ActionHead):
            raise ConfigError(f"head is {head!r}. In gin, write, say, @MixtureDensityHead().")
        self._episodes = episodes
        self._history, self._chunk, self._image_size = history, chunk, image_size
        self._min_observation_scale, self._clip = min_observation_scale, clip
        self._online = online_statistics
        stored = stored_specs or self._infer_specs()
        self._stored = {key: ExtendedTensorSpec(name=key, **stored[key]) for key in stored}
        self._observations = cloning_data.select(stored, observation_keys, "observation_keys")
        self._actions = cloning_data.select(stored, action_keys, "action_keys")
        if both := sorted(set(self._observations) & set(self._actions)):
            raise ConfigError(f"{both} cannot be both observed and predicted. Narrow the keys.")
        self._methods = {
            key: "none" if self._is_color(key) else observation_normalization
            for key in self._observations
        } | dict.fromkeys(self._actions, action_normalization)
        for pattern, method in (normalization or {}).items():
            keys = cloning_data.select(self._methods, pattern, "normalization")
            self._methods |= dict.fromkeys(keys, method)
        for method in self._methods.values():
            check_normalization(method, clip)
        self._classes = {
            key: count
            for pattern, count in (one_hot or {}).items()
            for key in cloning_data.select(self._observations, pattern, "one_hot")
        }
        if self._head.num_classes:
            self._classes |= dict.fromkeys(self._actions, self._head.num_classes)
        self._methods |= dict.fromkeys(self._classes, "none")

    def get_feature_specification(self, mode: str) -> TensorSpecStruct:
        specs = TensorSpecStruct()
        for key in self._observations:
            shape = cloning_data.shrunk(self._stored[key], self._image_size)
            specs[key] = ExtendedTensorSpec.from_spec(
                self._stored[key], shape=(*_window(self._history), *shape)
            )
        return specs

    def get_label_specification(self, mode: str) -> TensorSpecStruct:
        specs = TensorSpecStruct()
        for key in self._actions:
            shape = (*_window(self._chunk), *self._stored[key].shape)
            specs[key] = ExtendedTensorSpec(shape, tf.float32, key)
        if self._chunk > 1:
            specs[_MASK] = ExtendedTensorSpec([self._chunk], tf.float32, f"{self._actions[0]}_mask")
        return specs

    @property
    def default_preprocessor_cls(self) -> Callable[..., AbstractPreprocessor]:
        cameras = [key for key in self._observations if is_image(self._stored[key])]
        if not cameras:
            return super().default_preprocessor_cls
        sizes = {key: tuple(self._stored[key].shape[-3:-1]) for key in cameras}
        return functools.partial(call_with_defaults, ImagePreprocessor, stored_size=sizes)

    def inference_network_fn(
        self, features: Any, labels: Any, mode: str, config: Any = None, params: Params = None
    ) -> dict[str, tf.Tensor]:
        if mode == TRAIN and self._classes:
            cloning_data.check_classes(self._data(), self._classes)
        statistics = self._statistics(mode)
        with contextlib.ExitStack() as stack:
            for key in statistics if self._online and mode == TRAIN else ():
                values = labels[key] if key in self._actions else features[key]
                stack.enter_context(statistics[key].observe(values, mode))
            inputs = {
                key: self._input(key, features[key], statistics) for key in self._observations
            }
            cameras = [key for key in inputs if is_image(self._stored[key])]
            code = encode_observations(inputs, cameras)
            # Two runtimes may round a resized image differently, and would then draw other noise.
            exact = [features[key] for key in [k for k in inputs if k not in cameras] or cameras]
            with tf1.variable_scope("heads/action", reuse=tf1.AUTO_REUSE):
                outputs = self._predict(code, functools.partial(noise_from, exact), statistics)
                if labels is not None:
                    outputs["loss"] = self._loss(code, labels, statistics)
        return outputs

    def model_train_fn(
        self, features: Any, labels: Any, inference_outputs: Any, *_: Any, **__: Any
    ) -> tf.Tensor:
        return inference_outputs["loss"]

    def model_eval_fn(
        self, features: Any, labels: Any, inference_outputs: Any, *_: Any, **__: Any
    ) -> dict[str, Any]:
        weights = labels[_MASK][..., None] if self._chunk > 1 else 1.0
        return {
            f"mse/{key}": tf1.metrics.mean_squared_error(
                self._by_step(labels[key]), self._by_step(inference_outputs[key]), weights
            )
            for key in self._actions
        }

    def _infer_specs(self) -> dict[str, dict[str, Any]]:
        stored = cloning_data.describe(self._data().step_specs())
        # Without gin there is no saved config, and a binding would only leak into the next model.
        if bound_value(BehaviorCloningModel, "episodes") is not None:
            with gin.unlock_config():
                name = f"{gin.current_scope_str()}/t2r.models.BehaviorCloningModel.stored_specs"
                gin.bind_parameter(name.lstrip("/"), stored)
        return stored

    def _data(self) -> EpisodeInputGenerator:
        if not isinstance(self._episodes, EpisodeInputGenerator):
            raise ConfigError(
                f"BehaviorCloningModel.episodes is {self._episodes!r}. In gin, set it to "
                "@EpisodeInputGenerator(), with the parentheses."
            )
        return self._episodes

    def _is_color(self, key: str) -> bool:
        return is_image(self._stored[key]) and self._stored[key].dtype == tf.uint8

    def _statistics(self, mode: str) -> dict[str, RunningStatistics]:
        """The pass over the data only sets the initial values, so a warm start keeps its own."""
        specs = {key: self._stored[key] for key, how in self._methods.items() if how != "none"}
        needs_pass = specs and mode == TRAIN and not self._online
        initial = cloning_data.measure(self._data(), specs) if needs_pass else {}
        return {
            key: RunningStatistics(
                cloning_data.statistics_shape(spec), f"statistics/{op_name(key)}", initial.get(key)
            )
            for key, spec in specs.items()
        }

    def _input(self, key: str, values: tf.Tensor, statistics: Statistics) -> tf.Tensor:
        """One observation, with its history, as floats near 0."""
        if key in self._classes:
            return tf.one_hot(tf.cast(values, tf.int32), self._classes[key])
        if key in statistics:
            method, least = self._methods[key], self._min_observation_scale
            values = statistics[key].normalize(values, method, self._clip, least)
        elif self._is_color(key):
            values = tf.cast(values, tf.float32) / 127.5 - 1
        return tf.cast(values, tf.float32)

    def _predict(
        self, code: tf.Tensor, noise: Noise, statistics: Statistics
    ) -> dict[str, tf.Tensor]:
        """The actions, in physical units."""
        sizes = [self._stored[key].shape.num_elements() for key in self._actions]
        joined = self._head.predict(code, (self._chunk, sum(sizes)), noise)
        actions = {}
        for key, part in zip(self._actions, tf.split(joined, sizes, axis=2), strict=True):
            actions[key] = tf.reshape(part, [-1, *_window(self._chunk), *self._stored[key].shape])
            if key in statistics:
                actions[key] = statistics[key].denormalize(actions[key], self._methods[key])
        return actions

    def _loss(self, code: tf.Tensor, labels: Any, statistics: Statistics) -> tf.Tensor:
        targets = [
            statistics[key].normalize(labels[key], self._methods[key])
            if key in statistics
            else labels[key]
            for key in self._actions
        ]
        joined = tf.concat([self._by_step(target) for target in targets], axis=2)
        mask = labels[_MASK] if self._chunk > 1 else tf.ones(tf.shape(joined)[:2])
        return self._head.loss(code, joined, mask)

    def _by_step(self, values: tf.Tensor) -> tf.Tensor:
        """As (batch, step of the chunk, column)."""
        return tf.reshape(values, [-1, self._chunk, values.shape[1:].num_elements() // self._chunk])


def _window(length: int) -> tuple[int, ...]:
    return (length,) if length > 1 else ()
