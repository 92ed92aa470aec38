"""`t2r train` on the config of a toy library in Tensor2Robot's style, in `checkout/`."""

import json

import numpy as np
import pytest

from t2r.compat import tf
from t2r.serving import ExportedSavedModelPredictor, LiteRTPredictor
from tests.legacy.adapters.commands import t2r
from tests.support import saved_steps, values

CONFIG = """
include 'tensor2robot/configs/common.gin'
import a_line
train_eval_model.t2r_model = @Line()
train_eval_model.max_train_steps = 2
"""
EVALUATE = """
train_eval_model.input_generator_eval = @DefaultConstantInputGenerator()
train_eval_model.eval_steps = 1
"""


def train(folder, config, *more, **options):
    (folder / "a.gin").write_text(config)
    return t2r(folder, "train", "--gin_configs", "a.gin", "--model_dir", "run", *more, **options)


def succeeded(result):
    code, output = result
    assert code == 0, output
    return output


def answer_to_one(predictor):
    assert predictor.restore()
    return predictor.predict({"x": np.ones((1, 1), np.float32)})["y"].item()


def plain_answer_to_one(folder):
    """From an export that the library's own code wrote."""
    model = tf.saved_model.load(str(max(folder.iterdir())))
    return model.signatures["serving_default"](x=tf.ones((1, 1)))["y"].numpy().item()


def average_after(steps):
    average = 0.0
    for step in range(1, steps + 1):
        average = (average - 0.25 * step) / 2
    return average


@pytest.fixture(scope="module")
def averaged(tmp_path_factory):
    """A run with moving averages, trained to step 2 and resumed from its saved config to 4."""
    folder = tmp_path_factory.mktemp("averaged")
    settings = """
AbstractT2RModel.use_avg_model_params = True
train_eval_model.create_exporters_fn = @create_default_exporters
train_eval_model.export_generator = @DefaultExportGenerator()
"""
    succeeded(train(folder, CONFIG + EVALUATE + settings))
    saved = (folder / "run/config-0.gin").read_text()
    succeeded(train(folder, saved, "--gin_bindings", "train_eval_model.max_train_steps = 4"))
    return folder


def test_a_resume_keeps_both_the_weights_and_their_swapped_averages(averaged):
    stored = values(averaged / "run")
    assert saved_steps(averaged / "run") == [0, 2, 4]
    assert (stored["w"], stored["w/ExponentialMovingAverage"]) == (average_after(4), -1.0)


def test_its_exporters_and_t2r_s_serve_the_averages_behind_its_preprocessor(averaged):
    exports = averaged / "run/export"
    assert answer_to_one(ExportedSavedModelPredictor(exports / "latest")) == 2 * average_after(4)
    assert plain_answer_to_one(exports / "latest_exporter_numpy") == 2 * average_after(4)


def test_evaluation_uses_the_averages(averaged):
    rows = np.genfromtxt(averaged / "run/eval/metrics.csv", delimiter=",", names=True)
    assert list(rows["loss"]) == [2 * average_after(2), 2 * average_after(4)]


def test_export_finds_the_checkout_from_the_run_alone(averaged):
    pytest.importorskip("ai_edge_litert")
    succeeded(t2r(averaged, "export", "run", "--format", "litert", on_path=False))
    assert answer_to_one(LiteRTPredictor(averaged / "run/export/litert")) == 2 * average_after(4)


def test_check_and_report_read_the_run(averaged):
    output = succeeded(t2r(averaged, "check", "--gin_configs", "run/config-2.gin"))
    assert "Line builds its train, eval and predict graphs, with 1 parameters" in output
    succeeded(t2r(averaged, "report", "run", "--output", "report.html", on_path=False))
    assert "use_avg_model_params" in (averaged / "report.html").read_text()


def test_its_saver_hook_hands_its_listeners_to_t2r_s_checkpoints(tmp_path):
    settings = """
train_eval_model.max_train_steps = 4
train_eval_model.train_hook_builders = [@AsyncExportHookBuilder()]
AsyncExportHookBuilder.export_dir = 'async'
"""
    output = succeeded(train(tmp_path, CONFIG + settings))
    assert "AsyncExportHookBuilder's own schedule of checkpoints does not apply" in output
    assert saved_steps(tmp_path / "run") == [0, 2, 4]
    assert [plain_answer_to_one(tmp_path / f"async/{step}") for step in (2, 4)] == [-1, -2]


def test_its_warm_start_applies_and_what_cannot_is_warned_of(averaged, tmp_path):
    settings = f"""
Line.init_from_checkpoint_fn = @default_init_from_checkpoint_fn
default_init_from_checkpoint_fn.checkpoint = '{averaged}/run'
create_estimator.params = {{}}
train_eval_model.create_exporters_fn = @create_default_exporters
"""
    output = succeeded(train(tmp_path, CONFIG + settings))
    assert values(tmp_path / "run")["w"] == average_after(4) - 0.5
    assert "create_estimator.params does not apply" in output
    assert "create_exporters_fn does not apply" in output


def test_bindings_before_a_module_that_imports_the_library_mean_its_names(tmp_path):
    config = """
train_eval_model.max_train_steps = 3
train_eval_model.input_generator_train = @DefaultConstantInputGenerator()
DefaultConstantInputGenerator.constant_value = 2.0
import a_line
train_eval_model.t2r_model = @Line()
"""
    assert "step by step" not in succeeded(train(tmp_path, config))
    assert values(tmp_path / "run")["w"] == -1.5


def test_t2r_s_generators_and_settings_work_by_their_full_names(tmp_path):
    settings = """
train_eval_model.input_generator_train = @t2r.data.DefaultConstantInputGenerator()
t2r.data.DefaultConstantInputGenerator.constant_value = 3.0
tf.estimator.EvalSpec.name = 'held_out'
"""
    succeeded(train(tmp_path, CONFIG + EVALUATE + settings))
    assert values(tmp_path / "run")["w"] == -1.5
    assert (tmp_path / "run/eval_held_out/metrics.csv").exists()


def test_multi_eval_name_names_the_evaluation(tmp_path):
    env = {"TF_CONFIG": json.dumps({"multi_eval_name": "kitchen"})}
    succeeded(train(tmp_path, CONFIG + EVALUATE, env=env))
    assert (tmp_path / "run/eval_kitchen/metrics.csv").exists()


def test_the_user_s_code_gets_tensorflow_1_and_a_loss_inside_a_loop_exports(tmp_path):
    (tmp_path / "looped.py").write_text("""
import gin, tensorflow as tf, a_line

@gin.configurable
class Looped(a_line.Line):
    def network(self, features):
        assert features["x"].shape[1].value == 1
        return tf.map_fn(lambda y: tf.losses.compute_weighted_loss(y), super().network(features))
""")
    succeeded(train(tmp_path, CONFIG + "import looped\ntrain_eval_model.t2r_model = @Looped()"))
    assert answer_to_one(ExportedSavedModelPredictor(tmp_path / "run/export/latest")) == -1


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (CONFIG + "Line.device_type = 'tpu'", "Set Line.device_type = 'cpu'"),
        (CONFIG + "train_eval_model.t2r_model = @Line", "write @Name() with the parentheses"),
        (CONFIG + "AbstractT2RModel.average_decay = 0.9", "has no parameter 'average_decay'"),
        (CONFIG + "t2r.training.train_eval_model.eval_steps = 1", "written with no module"),
        ("import tensor2robot.utils.train_eval", "nothing to train"),
        ("import tensor2robot.utils.train_evil", "no module 'tensor2robot.utils.train_evil'"),
        ("include 'tensor2robot/configs/comon.gin'", "common.gin"),
        (
            "include 'quickstart.gin'\nimport tensor2robot.layers.scaling",
            "is a t2r model, but the config imports Tensor2Robot",
        ),
    ],
)
def test_a_mistake_gets_its_cure_and_leaves_no_run(tmp_path, config, words):
    code, output = train(tmp_path, config)
    assert (code, "Traceback" in output) == (1, False) and words in output, output
    assert not (tmp_path / "run").exists()


def test_a_t2r_config_whose_python_borrows_a_layer_keeps_t2r_s_names(tmp_path):
    (tmp_path / "borrows.py").write_text("from tensor2robot.layers import scaling")
    config = "import borrows\ninclude 'quickstart.gin'\nAbstractT2RModel.average_decay = 0.9"
    (tmp_path / "a.gin").write_text(config)
    assert "builds its train" in succeeded(t2r(tmp_path, "check", "--gin_configs", "a.gin"))


def test_gin_tf_gives_a_t2r_config_tensorflow_s_optimizers(tmp_path):
    config = """
include 'quickstart.gin'
import gin.tf.external_configurables
AbstractT2RModel.create_optimizer_fn = @tf.train.RMSPropOptimizer
tf.train.RMSPropOptimizer.learning_rate = 0.01
train_eval_model.max_train_steps = 1
train_eval_model.input_generator_eval = None
"""
    succeeded(train(tmp_path, config, on_path=False))
    assert any(name.endswith("/RMSProp") for name in values(tmp_path / "run"))
