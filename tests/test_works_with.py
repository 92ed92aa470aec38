"""Every feature on every way of training. The cluster's column is in training/test_cluster.py."""

import gin
import numpy as np
import pytest

from t2r.collect import train_online
from t2r.compat import tf1
from t2r.data import DefaultRecordInputGenerator
from t2r.errors import ConfigError
from t2r.models import MultiOptimizer, OptimizerGroup
from t2r.numerics import NumpyRunningStatistics, RunningStatistics
from tests import support
from tests.support import Linear, values

MIRRORED = """
tf.estimator.RunConfig.train_distribute = @MirroredStrategy()
MirroredStrategy.devices = ['/cpu:0', '/cpu:1']
"""
TPU = "AbstractT2RModel.device_type = 'tpu'\ncreate_tpu_estimator.use_tpu = False"
WAYS = {"one process": "", "in-graph loop": "", "tpu": TPU, "mirrored": MIRRORED}
ROWS, STEPS, MEAN, SCALE = 8, 4, 1.0, 2.0


class Normalized(Linear):
    def __init__(self, online=False, **kwargs):
        super().__init__(**kwargs)
        self.online = online

    def inference_network_fn(self, features, labels, mode, *rest):
        measured = NumpyRunningStatistics([3])
        measured.push([[MEAN - SCALE] * 3, [MEAN + SCALE] * 3])
        statistics = RunningStatistics([3], initial=measured)
        with statistics.observe(features.x, mode if self.online else "eval"):
            features.x = statistics.normalize(features.x)
        return super().inference_network_fn(features, labels, mode, *rest)


def train(tmp_path, way, model_fn):
    """Each step takes all the rows, so their order does not matter."""
    xs, ys = support.linear_records(tmp_path / "data", ROWS)
    gin.parse_config(WAYS[way])
    size = ROWS // 2 if way == "mirrored" else ROWS
    outcome = support.train(
        tmp_path / "run",
        STEPS,
        model_fn(),
        loop=way == "in-graph loop",
        input_generator_train=DefaultRecordInputGenerator(str(tmp_path / "data"), batch_size=size),
        create_exporters_fn=support.no_exports,
    )
    return xs, ys, values(outcome.checkpoint)


@pytest.mark.parametrize("way", WAYS)
def test_warm_start_averages_precomputed_statistics_and_several_optimizers(tmp_path, caplog, way):
    def optimizer():
        def descent(rate):
            return lambda: tf1.train.GradientDescentOptimizer(rate)

        weights, bias = OptimizerGroup("/w", descent(0.1)), OptimizerGroup("/b", descent(0.3))
        return MultiOptimizer({"w": weights, "b": bias})

    source = support.train(tmp_path / "source", 3, create_exporters_fn=support.no_exports)
    gin.bind_parameter("default_init_from_checkpoint_fn.checkpoint", source.checkpoint)
    gin.bind_parameter("default_init_from_checkpoint_fn.filter_restorables_fn", "^linear/")
    xs, ys, found = train(
        tmp_path, way, lambda: Normalized(create_optimizer_fn=optimizer, use_avg_model_params=True)
    )
    w, b = (values(source.checkpoint)[f"linear/{name}"] for name in "wb")
    xs, average = (xs - MEAN) / SCALE, w
    for step in range(1, STEPS + 1):
        slope = 2 * (xs @ w + b - ys) / ROWS
        w, b = w - 0.1 * xs.T @ slope, b - 0.3 * slope.sum()
        average = w + (1 + step) / (10 + step) * (average - w)
    for name, expected in (("w", w), ("b", b), ("w/ExponentialMovingAverage", average)):
        np.testing.assert_allclose(found[f"linear/{name}"], expected, 1e-4, 1e-5, err_msg=name)
    assert "step by step" not in caplog.text


@pytest.mark.parametrize("way", ["one process", "in-graph loop", "mirrored"])
def test_statistics_updated_online(tmp_path, caplog, way):
    xs, _, found = train(tmp_path, way, lambda: Normalized(online=True))
    seen = np.concatenate([[[MEAN - SCALE] * 3, [MEAN + SCALE] * 3], *[xs] * STEPS])
    np.testing.assert_allclose(found["statistics/mean"], seen.mean(0), 1e-6)
    np.testing.assert_allclose(found["statistics/variance"], seen.var(0), 1e-6)
    assert "step by step" not in caplog.text


@pytest.mark.parametrize("way", ["tpu", "mirrored", "cluster"])
def test_online_learning_is_refused_beyond_one_process(tmp_path, monkeypatch, way):
    if way == "cluster":
        cluster = '"cluster": {"chief": ["localhost:1"], "ps": ["localhost:2"]}'
        monkeypatch.setenv("TF_CONFIG", f'{{{cluster}, "task": {{"type": "chief", "index": 0}}}}')
    gin.parse_config(WAYS.get(way, ""))
    with pytest.raises(ConfigError, match="train_online runs on one CPU or GPU"):
        train_online(Linear(), pytest.fail, tmp_path)
