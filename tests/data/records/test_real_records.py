import numpy as np
import pytest

from t2r.compat import tf
from t2r.data import DefaultRecordInputGenerator
from t2r.models import MLPRegressionModel
from t2r.training import train_eval_model


@pytest.mark.slow
def test_an_mlp_beats_the_mean_action_on_held_out_steps_of_d4rl_door(shared_data, tmp_path):
    (source,) = shared_data.glob("records/d4rl_door/*.tfrecord")
    records = list(tf.data.TFRecordDataset(source).as_numpy_iterator())
    # The end of the file, since steps picked at random would lie between training steps.
    parts = {"train": records[:1400], "held_out": records[1400:]}
    actions = {}
    for name, part in parts.items():
        actions[name] = tf.io.parse_example(part, {"action": tf.io.FixedLenFeature(28, "float32")})
        with tf.io.TFRecordWriter(str(tmp_path / name)) as writer:
            for record in part:
                writer.write(record)
    outcome = train_eval_model(
        MLPRegressionModel({"observation": (39,)}, {"action": (28,)}),
        DefaultRecordInputGenerator(tmp_path / "train"),
        DefaultRecordInputGenerator(tmp_path / "held_out"),
        max_train_steps=500,
        model_dir=tmp_path / "run",
    )
    mean_action = np.mean(actions["train"]["action"], 0)
    baseline = np.mean(np.square(actions["held_out"]["action"] - mean_action))
    assert outcome.metrics["mse/action"] < 0.5 * baseline
