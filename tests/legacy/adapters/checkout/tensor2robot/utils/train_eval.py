import gin
import tensor2robot.input_generators.default_input_generator
import tensor2robot.models.abstract_model  # noqa: F401
import tensorflow.compat.v1 as tf
from tensor2robot.utils.tensorspec_utils import TensorSpecStruct


@gin.configurable
class DefaultExportGenerator:
    def receiver_fn(self, model):
        def receive():
            fed = {"x": tf.placeholder(tf.float32, [None, 1])}
            features, _ = model.preprocessor.preprocess(TensorSpecStruct(fed), None, "infer")
            return tf.estimator.export.ServingInputReceiver(features, fed)

        return receive


@gin.configurable
def create_default_exporters(t2r_model, export_generator):
    receive = (export_generator or DefaultExportGenerator()).receiver_fn(t2r_model)
    return [tf.estimator.LatestExporter("latest_exporter_numpy", receive)]


@gin.configurable
def create_estimator(params=None):
    raise AssertionError("Only this library's trainer calls it.")


@gin.configurable
def train_eval_model(t2r_model, **others):
    raise AssertionError("The trainer should be t2r's.")
