"""A user's model. Each step on ones lowers `w` by 0.25: the rate 0.125 times the doubled input."""

import gin
import tensorflow.compat.v1 as tf
from tensor2robot.layers.scaling import doubled
from tensor2robot.models.abstract_model import AbstractT2RModel
from tensor2robot.utils.tensorspec_utils import TensorSpecStruct, require_struct


class Doubling:
    def get_in_feature_specification(self, mode):
        return TensorSpecStruct(x=tf.TensorSpec([1], tf.float32))

    def get_in_label_specification(self, mode):
        return TensorSpecStruct(y=tf.TensorSpec([1], tf.float32))

    get_out_feature_specification = get_in_feature_specification
    get_out_label_specification = get_in_label_specification

    def preprocess(self, features, labels, mode):
        return doubled(require_struct(features)), labels


@gin.configurable
class Line(AbstractT2RModel):
    preprocessor = Doubling()
    get_feature_specification = preprocessor.get_out_feature_specification
    get_label_specification = preprocessor.get_out_label_specification

    def network(self, features):
        return tf.get_variable("w", [], initializer=tf.zeros_initializer()) * features["x"]
