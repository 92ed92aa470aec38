import gin
import tensorflow.compat.v1 as tf
from tensor2robot.utils.tensorspec_utils import TensorSpecStruct


@gin.configurable
class DefaultConstantInputGenerator:
    def __init__(self, constant_value, batch_size=4):
        self._value, self.batch_size = constant_value, batch_size

    def set_specification_from_model(self, t2r_model, mode):
        self._preprocessor = t2r_model.preprocessor

    def create_dataset_input_fn(self, mode):
        def batch(_):
            value = tf.fill([self.batch_size, 1], self._value)
            features, labels = TensorSpecStruct(x=value), TensorSpecStruct(y=0 * value)
            return self._preprocessor.preprocess(features, labels, mode)

        return lambda params: tf.data.Dataset.range(1).repeat().map(batch)
