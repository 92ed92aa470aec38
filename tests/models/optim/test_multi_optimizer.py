import csv
import time

import gin
import numpy as np
import pytest

from t2r.checkpoints import names
from t2r.compat import tf, tf1
from t2r.data import DefaultRandomInputGenerator
from t2r.errors import ConfigError, ModelError
from t2r.models import (
    MultiOptimizer,
    MultiTaskModel,
    OptimizerGroup,
    Task,
    create_gradient_descent_optimizer,
)
from t2r.models.optim.multi_optimizer import bind_losses
from t2r.models.optim.train_op import create_train_op
from tests import support
from tests.support import Linear, no_exports, values

CONFIG = """
Rivals.create_optimizer_fn = @MultiOptimizer
MultiOptimizer.groups = {'critic': @critic/OptimizerGroup(), 'actor': @actor/OptimizerGroup()}
critic/OptimizerGroup.variables = ['^critic/']
critic/create_adam_optimizer.learning_rate = @create_piecewise_learning_rate
critic/create_piecewise_learning_rate.boundaries = [4]
critic/create_piecewise_learning_rate.values = [0.1, 0.01]
actor/OptimizerGroup.variables = ['^actor/']
actor/OptimizerGroup.loss = 'actor_loss'
actor/OptimizerGroup.every = 3
actor/OptimizerGroup.clip_global_norm = 3.0
actor/create_adam_optimizer.learning_rate = 0.2
"""
START = {"critic/w": np.array([1.0, -2.0]), "actor/w": np.array([3.0, 0.5])}


def rival_losses():
    """Each loss depends on both variables, so the wrong loss or a stale weight shows."""
    critic, actor = (tf1.get_variable(n, initializer=np.float32(v)) for n, v in START.items())
    outputs = {"actor_loss": -tf.reduce_sum(tf.square(critic) * actor), "products": critic * actor}
    return tf.reduce_sum(tf.square(critic - actor)) / 2, outputs


@gin.configurable(module="tests")
class Rivals(Linear):
    def inference_network_fn(self, features, *_):
        loss, outputs = rival_losses()
        return {"y": features.x, "loss": loss, "actor_loss": outputs["actor_loss"]}

    def model_train_fn(self, features, labels, outputs, *_):
        return outputs["loss"], outputs


class Adam:
    def __init__(self):
        self.m = self.v = self.count = 0

    def change(self, gradient, rate):
        self.count += 1
        self.m = 0.9 * self.m + 0.1 * gradient
        self.v = 0.999 * self.v + 0.001 * gradient**2
        rate *= np.sqrt(1 - 0.999**self.count) / (1 - 0.9**self.count)
        return -rate * self.m / (np.sqrt(self.v) + 1e-8)


def in_numpy(steps, start=START):
    """What CONFIG does to `Rivals`, with moving averages."""
    weights, averages, critic, actor = dict(start), dict(start), Adam(), Adam()
    for step in range(1, steps + 1):
        c, a = weights["critic/w"], weights["actor/w"]
        weights["critic/w"] = c + critic.change(c - a, 0.1 if step <= 4 else 0.01)
        if step % 3 == 0:
            weights["actor/w"] = a + actor.change(-(c**2) * min(1, 3 / np.linalg.norm(c**2)), 0.2)
        decay = (1 + step) / (10 + step)
        averages = {name: decay * averages[name] + (1 - decay) * weights[name] for name in weights}
    expected = weights | {name + names.AVERAGE: value for name, value in averages.items()}
    for group, adam in (("critic", critic), ("actor", actor)):
        expected[f"{group}/w/Adam"], expected[f"{group}/w/Adam_1"] = adam.m, adam.v
        expected[f"{group}/beta1_power"] = 0.9 ** (adam.count + 1)
        expected[f"{group}/beta2_power"] = 0.999 ** (adam.count + 1)
    return expected | {"global_step": steps}


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-4, err_msg=name)


def train(folder, steps, **kwargs):
    model = Rivals(use_avg_model_params=True)
    return support.train(folder, steps, model, create_exporters_fn=no_exports, **kwargs)


@pytest.mark.parametrize(("loop", "xla"), [(False, False), (True, False), (True, True)])
def test_each_group_follows_its_own_loss_rate_and_pace_and_resumes_exactly(
    tmp_path, caplog, loop, xla
):
    gin.parse_config(f"{CONFIG}TrainingSpeed.xla = {xla}")
    train(tmp_path / "whole", 10, loop=loop)
    assert_close(values(tmp_path / "whole"), in_numpy(10))
    train(tmp_path / "parts", 4, loop=loop)
    gin.parse_config(
        "MultiOptimizer.groups = "
        "{'actor': @actor/OptimizerGroup(), 'critic': @critic/OptimizerGroup()}"
    )
    train(tmp_path / "parts", 10, loop=loop)
    support.assert_same_bits(tmp_path / "whole", tmp_path / "parts")
    assert [message for message in caplog.messages if message.startswith("Training ")] == []


def test_mirrored_replicas_give_the_same_weights_and_names(tmp_path):
    gin.parse_config(f"""{CONFIG}
tf.estimator.RunConfig.train_distribute = @tf.distribute.MirroredStrategy()
tf.distribute.MirroredStrategy.devices = ['/cpu:0', '/cpu:1']
""")
    train(tmp_path, 10)
    assert_close(values(tmp_path), in_numpy(10))


def test_a_task_paces_its_groups_by_its_own_steps(tmp_path):
    def optimizer():
        return MultiOptimizer(
            {"c": descent("/critic/"), "a": descent("/actor/", loss="actor_loss", every=2)}
        )

    tasks = {
        name: Task(Rivals(create_optimizer_fn=optimizer), DefaultRandomInputGenerator())
        for name in "ab"
    }
    options = {"input_generator_train": None, "create_exporters_fn": no_exports}
    found = values(support.train(tmp_path, 4, MultiTaskModel(tasks), **options).checkpoint)
    for name in tasks:  # Its first step takes the critic to (3, 0.5), and the second adds squares.
        assert found[f"{name}/actor/w"].tolist() == [12, 0.75]


def test_a_warm_start_takes_the_weights_and_leaves_every_group_fresh(tmp_path):
    gin.parse_config(CONFIG)
    source = values(train(tmp_path / "source", 3).checkpoint)
    state = {name for name in source if names.is_training_state(name, source)}
    assert source.keys() - state == START.keys()
    gin.bind_parameter("default_init_from_checkpoint_fn.checkpoint", str(tmp_path / "source"))
    train(tmp_path / "run", 4)
    assert_close(values(tmp_path / "run"), in_numpy(4, {name: source[name] for name in START}))


def test_learning_rates_are_summarised_by_group(tmp_path):
    gin.parse_config(f"{CONFIG}tf.estimator.RunConfig.save_summary_steps = 1")
    train(tmp_path, 6)
    with open(tmp_path / "metrics.csv") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["actor/learning_rate"]) for row in rows] == pytest.approx([0.2] * 6)
    assert [float(row["critic/learning_rate"]) for row in rows] == pytest.approx(
        [0.1] * 4 + [0.01] * 2
    )


def test_a_model_without_summaries_gets_none_from_its_groups():
    gin.parse_config(CONFIG)
    with tf.Graph().as_default():
        Rivals().create_optimizer({"use_summaries": False})
        assert tf1.summary.merge_all() is None


def descent(variables, **kwargs):
    return OptimizerGroup(variables, lambda: create_gradient_descent_optimizer(1.0), **kwargs)


def run_steps(groups, steps=1, build=rival_losses, wrap=None, **options):
    with tf.Graph().as_default() as graph:
        tf1.train.get_or_create_global_step()
        loss, outputs = build()
        op = create_train_op(loss, bind_losses(MultiOptimizer(groups), outputs, wrap), **options)
        assert tf1.get_collection(tf1.GraphKeys.TRAIN_OP) == [op]
        with tf1.Session(graph=graph) as session:
            session.run(tf1.global_variables_initializer())
            for _ in range(steps):
                session.run(op)
            return session.run({v.op.name: v for v in tf1.global_variables()})


@pytest.mark.parametrize(
    ("options", "critic", "actor", "step"),
    [
        ({}, [3, 0.5], [4, 4.5], 1),  # The gradients are (-2, -2.5) and (-1, -4).
        ({"frozen_variables": "^critic/"}, [1, -2], [4, 4.5], 1),
        ({"gradient_multipliers": {"^actor/": 0.5}}, [3, 0.5], [3.5, 2.5], 1),
        ({"clip_global_norm": np.sqrt(27.25) / 2}, [2, -0.75], [3.5, 2.5], 1),
        ({"increment_step": False}, [3, 0.5], [4, 4.5], 0),
    ],
)
def test_the_train_op_options_apply_to_all_groups(options, critic, actor, step):
    groups = {
        "c": descent("^critic/"),
        "a": descent(lambda v: "actor" in v.name, loss="actor_loss"),
    }
    expected = {"critic/w": critic, "actor/w": actor, "global_step": step}
    assert_close(run_steps(groups, **options), expected)


def test_no_variable_changes_before_every_gradient_is_known():
    def build():
        quick, slow = (tf1.get_variable(name, initializer=1.0) for name in ("quick", "slow"))

        @tf.custom_gradient
        def late(x):
            def gradient(upstream):
                with tf.control_dependencies(
                    [tf1.py_func(lambda _: time.sleep(0.2), [upstream], [])]
                ):
                    return upstream * quick.read_value()

            return tf.identity(x), gradient

        return quick + late(slow.read_value()), None

    found = run_steps({"a": descent("quick"), "b": descent("slow")}, build=build)
    assert (found["quick"], found["slow"]) == (0, 0)


def test_sparse_gradients_are_clipped_and_paced():
    def build():
        table = tf1.get_variable("table", initializer=tf.zeros([3]))
        return tf.reduce_sum(tf.gather(table, [0, 2, 2]) * [3.0, 2.0, 2.0]), None

    found = run_steps({"rows": descent("table", every=2, clip_global_norm=1)}, 5, build)
    assert_close(found, {"table": [-1.2, 0, -1.6], "global_step": 5})


def test_a_paced_group_refuses_reference_variables():
    def build():
        return 2 * tf1.get_variable("old", initializer=1.0, use_resource=False), None

    with pytest.raises(ModelError, match="Create old without use_resource=False"):
        run_steps({"paced": descent("old", every=2)}, build=build)


def test_the_wrapper_of_a_device_scales_each_loss_and_sums_before_clipping():
    class FourShards(tf1.train.Optimizer):
        """What CrossShardOptimizer does when all shards have the same batch."""

        def __init__(self, inner):
            self.inner = inner

        def compute_gradients(self, loss, var_list):
            return self.inner.compute_gradients(loss / 4, var_list)

        def apply_gradients(self, pairs):
            return self.inner.apply_gradients([(4 * g, v) for g, v in pairs])

    actor = descent("^actor/", loss="actor_loss", clip_global_norm=np.sqrt(17) / 2)
    found = run_steps({"c": descent("^critic/"), "a": actor}, wrap=FourShards)
    assert_close(found, {"critic/w": [3, 0.5], "actor/w": [3.5, 2.5], "global_step": 1})


def test_slots_are_found_through_the_composite():
    gin.parse_config("b/OptimizerGroup.create_optimizer_fn = @create_momentum_optimizer")
    with tf.Graph().as_default():
        with gin.config_scope("b"):
            momentum = OptimizerGroup("^actor/")
        optimizer = MultiOptimizer({"a": OptimizerGroup("^critic/"), "b": momentum})
        optimizer.minimize(rival_losses()[0])
        critic, actor = tf1.trainable_variables()
        assert optimizer.get_slot_names() == ["m", "momentum", "v"]
        assert optimizer.get_slot(actor, "momentum").name == "actor/w/Momentum:0"
        assert optimizer.get_slot(critic, "momentum") is None
        assert {v.name for v in optimizer.variables()} == {
            v.name for v in tf1.global_variables()[2:]
        }


def with_a_loss_of_the_critic_alone():
    loss, outputs = rival_losses()
    return loss, outputs | {"size": tf.norm(tf1.trainable_variables()[0]), "count": 3}


@pytest.mark.parametrize(
    ("actor", "error", "words"),
    [
        ({"variables": "/w"}, ConfigError, "groups 'actor' and 'critic' both take critic/w"),
        ({"variables": "^actr/"}, ConfigError, "group 'actor': '\\^actr/' matches no variable"),
        ({"variables": lambda v: False}, ConfigError, "group 'actor': the function chooses none"),
        (None, ConfigError, "No optimizer group takes actor/w. Add .* or freeze it"),
        ({"loss": "size"}, ModelError, "'size' has no gradient .* group 'actor' \\(actor/w\\)"),
        ({"loss": "actor_los"}, ConfigError, "Did you mean 'actor_loss'"),
        ({"loss": "products"}, ModelError, "of shape \\(2,\\); expected a scalar"),
        ({"loss": "count"}, ModelError, "is of type int; expected a scalar"),
        ({"variables": None}, ConfigError, "variables is None; expected regular expressions"),
        ({"every": 0}, ConfigError, "every is 0; expected a whole number"),
        ({"clip_global_norm": -1}, ConfigError, "clip_global_norm is -1"),
        ({"create_optimizer_fn": "adam"}, ConfigError, "expected a function"),
        ({"create_optimizer_fn": dict}, ConfigError, "returned a dict; expected a single"),
    ],
)
def test_a_wrong_group_is_explained(actor, error, words):
    with pytest.raises(error, match=words):
        groups = {"critic": OptimizerGroup("^critic/")}
        if actor:
            groups["actor"] = OptimizerGroup(**{"variables": "^actor/"} | actor)
        run_steps(groups, build=with_a_loss_of_the_critic_alone)


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ("{}", "expected groups by name"),
        ("[@OptimizerGroup()]", "expected groups by name"),
        ("{'a b': @OptimizerGroup()}", "has the name 'a b'"),
        ("{'a': @a/OptimizerGroup}", "with the parentheses"),
    ],
)
def test_wrong_groups_in_a_config_are_explained(groups, words):
    gin.parse_config(f"OptimizerGroup.variables = '.'\nMultiOptimizer.groups = {groups}")
    with pytest.raises(ConfigError, match=words):
        MultiOptimizer()
