import gin
import tensorflow.compat.v1 as tf
from tensor2robot.utils.train_eval import DefaultExportGenerator
from tensorflow.contrib import tpu


@gin.configurable
class AsyncExportHookBuilder:
    def __init__(self, export_dir):
        self._export_dir = export_dir

    def create_hooks(self, t2r_model, estimator):
        folder, receive = self._export_dir, DefaultExportGenerator().receiver_fn(t2r_model)

        class Export(tf.train.CheckpointSaverListener):
            def after_save(self, session, step):
                return estimator.export_saved_model(f"{folder}/{step}", receive)

        return [tpu.AsyncCheckpointSaverHook(estimator.model_dir, 90, listeners=[Export()])]
