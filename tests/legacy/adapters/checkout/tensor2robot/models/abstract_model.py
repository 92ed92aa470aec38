import os

import gin
import gin.tf
import tensorflow.compat.v1 as tf
from tensor2robot.utils.tensorspec_utils import require_struct
from tensorflow.contrib import opt

run_config = gin.external_configurable(
    tf.estimator.RunConfig, name="tf.estimator.RunConfig", denylist=["model_dir"]
)
gin.external_configurable(tf.estimator.EvalSpec, name="tf.estimator.EvalSpec")


@gin.configurable
def default_init_from_checkpoint_fn(checkpoint):
    tf.train.init_from_checkpoint(checkpoint, {"w": "w"})


@gin.configurable
class AbstractT2RModel:
    def __init__(self, device_type="cpu", use_avg_model_params=False, init_from_checkpoint_fn=None):
        self.is_device_tpu = device_type == "tpu"
        self._averages, self._init_fn = use_avg_model_params, init_from_checkpoint_fn

    def get_run_config(self):
        return run_config()

    def model_fn(self, features, labels, mode, config=None, params=None):
        y = self.network(require_struct(features))
        if mode == tf.estimator.ModeKeys.PREDICT:
            return tf.estimator.EstimatorSpec(mode, {"y": y})
        loss = tf.reduce_mean(y - require_struct(labels)["y"])
        if mode == tf.estimator.ModeKeys.EVAL:
            hook = gin.tf.GinConfigSaverHook(os.path.join(config.model_dir, "eval"), "own")
            return tf.estimator.EstimatorSpec(mode, loss=loss, evaluation_hooks=[hook])
        optimizer = tf.train.GradientDescentOptimizer(0.125)
        if self._averages:
            optimizer = opt.MovingAverageOptimizer(optimizer, average_decay=0.5)
        train_op = optimizer.minimize(loss, tf.train.get_global_step())
        if self._init_fn:
            self._init_fn()
        saver = optimizer.swapping_saver() if self._averages else tf.train.Saver()
        tf.add_to_collection(tf.GraphKeys.SAVERS, saver)
        hooks = [gin.tf.GinConfigSaverHook(config.model_dir)]
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op, training_hooks=hooks)
