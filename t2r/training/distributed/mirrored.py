"""`MirroredStrategy`: one process, with a copy of the model on each of its devices."""

from collections.abc import Sequence
from typing import NoReturn

import gin

from t2r.compat import HAS_OWN_ESTIMATOR, tf, tf1
from t2r.compat.estimator import RunConfig
from t2r.compat.types import SessionConfig
from t2r.errors import ConfigError


@gin.configurable("MirroredStrategy", module="tf.distribute")
def _mirrored_strategy(
    devices: Sequence[str] | None = None,
    cross_device_ops: tf.distribute.CrossDeviceOps | None = None,
) -> tf.distribute.Strategy:
    """Trains a copy of the model on each device, and each takes its own batch in every step.

    Use it as the value of `tf.estimator.RunConfig.train_distribute`.

    Args:
        devices: The devices' names; by default every GPU. '/cpu:0' and '/cpu:1' rehearse on a CPU.
        cross_device_ops: How gradients are added up. By default TensorFlow chooses.
    """
    with tf.Graph().as_default():  # Eagerly, it wants devices that only the session will have.
        return tf.distribute.MirroredStrategy(devices, cross_device_ops)


@gin.configurable("MultiWorkerMirroredStrategy", module="tf.distribute")
def _refuse_multi_worker() -> NoReturn:
    """Not supported: using it gives an error that says why, before any port is opened."""
    reason = (
        "t2r's checkpoints are the chief's alone, and that strategy needs every worker to save"
        if HAS_OWN_ESTIMATOR
        else f"TensorFlow {tf.__version__} has dropped the coordinator that its Estimator needs"
    )
    raise ConfigError(
        f"MultiWorkerMirroredStrategy cannot run: {reason}. Use a cluster with parameter servers "
        "and use_sync_replicas_optimizer = True, or MirroredStrategy on one machine."
    )


def check_strategy(config: RunConfig) -> None:
    strategy = config.train_distribute
    if config.eval_distribute:
        raise ConfigError("Evaluation runs on one device. Leave RunConfig.eval_distribute unset.")
    if strategy is None:
        return
    if type(strategy).__name__.startswith(("CollectiveAllReduce", "MultiWorkerMirrored")):
        _refuse_multi_worker()
    if not isinstance(strategy, tf.distribute.MirroredStrategy | tf1.distribute.MirroredStrategy):
        raise ConfigError(
            f"train_distribute is {strategy!r}. The one strategy that t2r takes is "
            "@tf.distribute.MirroredStrategy()."
        )
    if config.cluster_spec or hasattr(config, "tpu_config"):
        raise ConfigError(
            "MirroredStrategy is for the CPUs or GPUs of one process. Leave train_distribute unset "
            "in a cluster and on a TPU."
        )
    for device in _devices(strategy):
        count = len(tf.config.list_logical_devices(device.device_type))
        if device.device_type != "CPU" and device.device_index >= count:
            raise ConfigError(
                f"MirroredStrategy.devices has {device.device_type}:{device.device_index}, and "
                f"TensorFlow sees {count} of that kind. List only those that it sees."
            )


def with_cpu_devices(
    session_config: SessionConfig, strategy: tf.distribute.Strategy
) -> SessionConfig:
    """Adds the logical CPUs that the strategy names, which soft placement would merge into one."""
    needed = [each.device_index + 1 for each in _devices(strategy) if each.device_type == "CPU"]
    session_config.device_count["CPU"] = max([1, session_config.device_count["CPU"], *needed])
    return session_config


def _devices(strategy: tf.distribute.Strategy) -> list[tf.DeviceSpec]:
    return [tf.DeviceSpec.from_string(name) for name in strategy.extended.worker_devices]
