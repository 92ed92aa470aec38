"""What `TPUEstimator` keeps private, and a TPU to build graphs for where there is none."""

import contextlib
import copy
import traceback
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeAlias

from tensorflow.core.protobuf.tpu import topology_pb2
from tensorflow.python.ops import control_flow_ops
from tensorflow.python.tpu import tpu_function

from t2r.compat import TRAIN, tf, tf1
from t2r.compat.estimator import Estimator, EstimatorSpec, RunConfig, estimator
from t2r.errors import ConfigError

if TYPE_CHECKING:
    from tensorflow_estimator.python.estimator.tpu import tpu_context

TPUContext: TypeAlias = "tpu_context.TPUContext"
TPUEstimatorSpec: TypeAlias = estimator.tpu.TPUEstimatorSpec

CORES = 8


def is_building_for_tpu() -> bool:
    return tpu_function.get_tpu_context().number_of_shards is not None


def iterations_variable() -> tf.Variable:
    """How many steps the next session call takes."""
    from tensorflow_estimator.python.estimator.tpu import tpu_estimator

    return tpu_estimator._create_or_get_iterations_per_loop()


@contextlib.contextmanager
def explaining_settings() -> Iterator[None]:
    """`TPUEstimator` checks the batch size and `TPUConfig` against the system as it builds."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if not traceback.extract_tb(error.__traceback__)[-1].filename.endswith("tpu_context.py"):
            raise
        raise ConfigError(
            f"The job does not fit this TPU: {error}\nChange the generator's batch_size, which is "
            "for all cores together, or tf.estimator.tpu.TPUConfig."
        ) from error


def is_misuse_of_host_call(error: ValueError) -> bool:
    """Whether a function that runs on the host made a summary, or used a tensor of the TPU's."""
    return "tf.contrib.summary" in str(error) or "from the same graph" in str(error)


def without_signal_hook(spec: EstimatorSpec) -> EstimatorSpec:
    """Drops the hook by which `TPUEstimator` makes Ctrl-C end the process, with nothing saved."""
    hooks = [h for h in spec.training_hooks if type(h).__name__ != "InstallSignalHandlerHook"]
    return spec._replace(training_hooks=hooks)


@contextlib.contextmanager
def as_on_one_core() -> Iterator[None]:
    """Builds ordinary ops, with loops as XLA wants them and sums across `CORES`."""
    context = control_flow_ops.XLAControlFlowContext()
    context.Enter()
    try:
        with tpu_function.tpu_shard_context(CORES):
            yield
    finally:
        context.Exit()


def without_master(config: RunConfig) -> RunConfig:
    """A TPU run config for a session in this process."""
    config = copy.copy(config)
    config._master, config._evaluation_master, config._cluster = "", "", None
    if config.session_config:
        config._session_config = copy.deepcopy(config.session_config)
        config._session_config.ClearField("cluster_def")
    return config


def imagined_system(hosts: int = 1) -> tf.tpu.experimental.TPUSystemMetadata:
    """What a query would answer for hosts of four chips, each with two cores."""
    topology = topology_pb2.TopologyProto(
        mesh_shape=[2, 2 * hosts, 1, 2], num_tasks=hosts, num_tpu_devices_per_task=CORES
    )
    for y in range(2 * hosts):
        for x in range(2):
            topology.device_coordinates.extend([x, y, 0, 0, x, y, 0, 1])
    return tf.tpu.experimental.TPUSystemMetadata(
        CORES * hosts, hosts, CORES, topology.SerializeToString(), ()
    )


def build_replicated(
    instance: Estimator, input_fn: Callable[..., tf.data.Dataset], mode: str
) -> EstimatorSpec:
    """Builds in the default graph what a `TPUEstimator` would run, without asking for its TPU."""
    config = instance.config
    master = config.master if mode == TRAIN else config.evaluation_master
    instance._ctx._lazy_tpu_system_metadata_dict[master] = imagined_system()
    instance._rendezvous[mode] = None
    instance._create_and_assert_global_step(tf1.get_default_graph())
    with explaining_settings():
        features, labels, _ = instance._get_features_and_labels_from_input_fn(input_fn, mode)
        return instance._call_model_fn(features, labels, mode, config)
