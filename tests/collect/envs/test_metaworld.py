import numpy as np
import pytest

from t2r.collect import make_environment
from t2r.collect.rollout.actors import open_policy
from t2r.collect.rollout.episodes import run_episodes, start_seed
from t2r.data import read_episodes
from t2r.errors import ConfigError
from tests.support import ROOT

pytest.importorskip("metaworld")
mujoco = pytest.importorskip("mujoco")

from t2r.collect.envs.camera import RayCamera  # noqa: E402

PICK_PLACE = "metaworld/pick-place-v3"


def demonstrate(env, seed):
    with open_policy("expert", env) as expert:
        return run_episodes([env], expert, [seed])[0]


def test_seed_0_still_gives_the_starts_of_the_bundled_demonstrations():
    bundled = next(read_episodes(ROOT / "configs/pick_place_demos"))
    episode = demonstrate(make_environment(PICK_PLACE), start_seed("collect", 0, 0))
    assert episode.success
    for key in ("observation/state", "action"):
        np.testing.assert_allclose(episode.steps[key][:5], bundled.steps[key][:5], atol=1e-4)


def test_rollouts_never_see_a_goal_of_the_demonstrations():
    env = make_environment("metaworld/reach-v3")
    seeds = [start_seed(use, 0, n) for use in ("collect", "rollout", "evaluate") for n in range(20)]
    goals = [tuple(env.reset(seed=seed)[0][-3:]) for seed in seeds]
    assert len(set(goals)) == 60  # Meta-World's own environments have 50.
    assert tuple(env.reset(seed=seeds[0])[0][-3:]) == goals[0]


def test_the_door_expert_neither_edits_the_record_nor_leaves_the_bounds():
    env = make_environment("metaworld/door-open-v3")
    episode = demonstrate(env, 0)
    np.testing.assert_allclose(episode.steps["observation/state"][0], env.reset(seed=0)[0], 1e-6)
    assert np.abs(episode.steps["action"]).max() == 1


def test_a_camera_shows_the_puck_in_place_of_its_state():
    env = make_environment(PICK_PLACE, cameras=["side", "topview"])
    places = set()
    for seed in range(3):
        observation, _ = env.reset(seed=seed)
        assert {key: value.shape for key, value in observation.items()} == {
            "side": (48, 48, 3),
            "topview": (48, 48, 3),
            "hand": (4,),
            "goal": (3,),
        }
        is_puck = (observation["side"][..., 0] > 140) & (observation["side"][..., 1] == 0)
        assert is_puck.sum() >= 4
        places.add(tuple(np.argwhere(is_puck).mean(axis=0)))
    assert len(places) == 3


def test_the_camera_projects_like_a_pinhole_and_leaves_out_hidden_groups():
    model = mujoco.MjModel.from_xml_string(
        """<mujoco><worldbody><camera name="down" pos="0 0 2" fovy="90"/>
        <geom type="box" pos="1 0.5 -0.01" size="0.5 0.5 0.01" rgba="0 1 0 1"/>
        <geom type="sphere" pos="0 0 1" size="0.5" group="4"/></worldbody></mujoco>"""
    )
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    image = RayCamera(model, data, "down", 16).render()
    expected = np.zeros((16, 16), bool)
    expected[4:8, 10:14] = True  # A pixel is 0.25 wide at the box, and rows run downward.
    np.testing.assert_array_equal(image[..., 1] > 150, expected)
    assert not image[..., [0, 2]].any()


def test_a_misspelt_task_or_camera_gets_the_nearest_name():
    with pytest.raises(ConfigError, match="Did you mean 'pick-place-v3'"):
        make_environment("metaworld/pick-place-v2")
    with pytest.raises(ConfigError, match="Did you mean 'topview'"):
        make_environment(PICK_PLACE, cameras=["top_view"])
