import gin

from t2r.compat import tf, tf1
from t2r.config import GinConfigSaverHook


@gin.configurable
def hooked(size=1):
    return size


def start_session(*hooks, step=None):
    with tf.Graph().as_default():
        if step is not None:
            tf1.get_variable("global_step", initializer=tf.constant(step, tf.int64))
        tf1.train.MonitoredSession(hooks=hooks).close()


def summaries(folder):
    (events,) = folder.glob("events.*")
    return {
        v.tag: (e.step, v) for e in tf1.train.summary_iterator(str(events)) for v in e.summary.value
    }


def test_two_hooks_write_their_files_and_share_one_events_file(tmp_path):
    gin.bind_parameter("hooked.size", 3)
    hooked()
    hooks = [GinConfigSaverHook(tmp_path / "run", name) for name in ("operative_config", "other")]
    assert not (tmp_path / "run").exists()
    start_session(*hooks, step=12)
    assert "hooked.size = 3" in (tmp_path / "run/other-12.gin").read_text()
    step, value = summaries(tmp_path / "run")["gin/operative_config"]
    assert (step, value.metadata.plugin_data.plugin_name) == (12, "text")
    assert b"    hooked.size = 3" in value.tensor.string_val[0]


def test_without_a_global_step_it_is_step_0_and_the_caller_s_writer_is_used(tmp_path):
    with tf.Graph().as_default():
        writer = tf1.summary.FileWriter(str(tmp_path / "mine"))
    start_session(GinConfigSaverHook(tmp_path / "run", summary_writer=writer))
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["operative_config-0.gin"]
    assert list(summaries(tmp_path / "mine")) == ["gin/operative_config"]


def test_another_config_at_the_same_step_keeps_the_old_one(tmp_path):
    for size in (1, 2):
        gin.bind_parameter("hooked.size", size)
        hooked()
        start_session(GinConfigSaverHook(tmp_path, summarize_config=False))
    assert "size = 2" in (tmp_path / "operative_config-0.gin").read_text()
    assert "size = 1" in (tmp_path / "operative_config-0.gin.1").read_text()
