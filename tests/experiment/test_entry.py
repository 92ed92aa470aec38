import pytest

from t2r.errors import ConfigError
from t2r.experiment import load_config
from t2r.experiment.entry import entry_point


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ([], "train_eval_model"),
        ("quickstart.gin", "train_eval_model"),
        ("bandit.gin", "train_online"),
        ("cem_critic.gin", "train_eval_model"),
        ("cem_collect.gin", "collect_eval_loop"),
    ],
)
def test_the_config_names_the_entry_point(config, name):
    load_config(config)
    assert entry_point().__name__ == name


def test_a_binding_for_another_entry_point_is_not_ignored():
    load_config("bandit.gin", "train_eval_model.max_train_steps = 5")
    with pytest.raises(ConfigError, match="of train_eval_model and of train_online"):
        entry_point()
