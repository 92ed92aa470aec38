"""What docs/porting.md says."""

import runpy
import shutil
import sys

import numpy as np
import pytest

from t2r.compat import tf, tf1
from t2r.errors import CheckpointError
from t2r.experiment import load_config
from t2r.models import create_gradient_descent_optimizer
from t2r.training import train_eval_model
from tests.pages import Page
from tests.support import (
    linear_records,
    linear_with,
    no_exports,
    saved_steps,
    snapshot,
    train,
    values,
)


@pytest.mark.parametrize("config", ["wrapped.gin", "after.gin"])
def test_either_form_goes_on_from_the_plain_estimator_s_run_as_that_would(
    tmp_path, monkeypatch, config
):
    Page("docs/porting.md", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    linear_records("data.tfrecord", 32)  # One batch, so that order does not matter.
    before = runpy.run_path("before.py")
    estimator = tf1.estimator.Estimator(before["model_fn"], "plain")
    estimator.train(before["input_fn"], max_steps=5)
    shutil.copytree("plain", "ported")
    estimator.train(before["input_fn"], max_steps=10)

    load_config(config)
    train_eval_model(model_dir="ported", max_train_steps=10, create_exporters_fn=no_exports)
    expected, found = values("plain"), values("ported")
    assert found.keys() == expected.keys() and "head/kernel/Adam_1" in found
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, err_msg=name)


@pytest.fixture
def foreign_run(shared_data, tmp_path):
    """A canned wide-and-deep Estimator's, at step 1000."""
    run = tmp_path / "run"
    run.mkdir()
    for path in (shared_data / "checkpoints/estimator_run").iterdir():
        shutil.copyfile(path, run / path.name)
    return run


def same_names(run, **arguments):
    """A model with that run's weights, whose loss has the gradient 1 for each."""
    stored = dict(tf.train.list_variables(str(run)))

    def network(self, features, *_, **__):
        names = [name for name in stored if name.startswith(("dnn/", "linear/"))]
        total = sum(tf.reduce_sum(tf1.get_variable(name, stored[name])) for name in names)
        return {"y": total + features.x[:, :1]}

    def loss(self, features, labels, outputs, *_, **__):
        return tf.reduce_mean(outputs["y"])

    return linear_with(arguments, inference_network_fn=network, model_train_fn=loss)


def test_a_real_run_from_elsewhere_resumes_where_the_names_match(foreign_run, caplog):
    before = values(foreign_run)
    model = same_names(foreign_run, create_optimizer_fn=create_gradient_descent_optimizer)
    train(foreign_run, 1002, model, create_exporters_fn=no_exports)
    after = values(foreign_run)
    assert saved_steps(foreign_run) == [0, 999, 1000, 1002]
    assert after.pop("global_step") == 1002 and len(after) == 20
    for name in after:
        np.testing.assert_allclose(after[name], before[name] - 2 * 0.01, atol=1e-5, err_msg=name)
    assert "has optimizer state that this model does not keep" in caplog.text


def test_it_is_left_alone_where_it_lacks_the_optimizer_s_state(foreign_run):
    before = snapshot(foreign_run)
    with pytest.raises(CheckpointError, match=r"(?s)missing.*Adam.*default_init_from_checkpoint"):
        train(foreign_run, 1002, same_names(foreign_run))
    assert snapshot(foreign_run) == before
