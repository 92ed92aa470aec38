"""Real processes, in a network namespace of their own: TensorFlow's server listens everywhere."""

import json
import shutil
import subprocess
import sys

import pytest

from t2r.errors import ConfigError
from tests import support

CLUSTER = {"chief": ["localhost:2221"], "worker": ["localhost:2222"], "ps": ["localhost:2223"]}


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("{'cluster': {}}", "not JSON"),
        ({"cluster": CLUSTER}, "needs the objects 'cluster' and 'task'"),
        ({"cluster": CLUSTER, "task": {"type": "wroker", "index": 0}}, "Did you mean 'worker'"),
        (
            {"cluster": CLUSTER, "task": {"type": "worker", "index": 1}},
            "index is 1, and there are 1",
        ),
        ({"cluster": CLUSTER | {"ps": ["localhost"]}, "task": {"type": "ps"}}, "'host:port'"),
        ({"cluster": CLUSTER | {"ps": []}, "task": {"type": "chief"}}, "need a parameter server"),
    ],
)
def test_a_malformed_tf_config_is_explained(tmp_path, monkeypatch, config, words):
    monkeypatch.setenv("TF_CONFIG", config if isinstance(config, str) else json.dumps(config))
    with pytest.raises(ConfigError, match=f"TF_CONFIG is wrong: .*{words}"):
        support.train(tmp_path, 1)


def test_a_tpu_model_is_refused_and_not_trained_on_the_cpu_instead(tmp_path):
    with pytest.raises(ConfigError, match="cannot train on a TPU"):
        support.train(tmp_path, 1, support.Linear(device_type="tpu"))


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["asynchronous", "synchronous", "restarts"])
def test_every_task_ends_well_and_one_process_can_go_on(tmp_path, scenario):
    isolate = ["--net", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run(["unshare", *isolate, "true"]).returncode:
        pytest.skip("cannot make a private network namespace")
    script = support.ROOT / "tests/training/cluster_scenarios.py"
    result = support.python(
        *isolate, sys.executable, script, scenario, tmp_path, interpreter="unshare"
    )
    logs = "".join(
        f"\n== {path.name}\n{path.read_text()[-1500:]}" for path in tmp_path.glob("*.log")
    )
    assert result.returncode == 0, result.stderr[-1500:] + logs
    last = support.saved_steps(tmp_path / "run")[-1]
    assert support.train(tmp_path / "run", last + 2).step == last + 2
