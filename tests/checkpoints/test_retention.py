import math

from t2r.checkpoints import KeepBest
from t2r.checkpoints.folder import Checkpoint


def test_the_lower_loss_settles_a_tie_and_nan_never_wins():
    scores = [(1.0, 0.5), (1.0, 0.2), (0.9, 0.1), (math.nan, 0.0), (1.0, math.nan)]
    checkpoints = [
        Checkpoint(step, 0, f"ckpt-{step}", {"success": success, "loss": loss})
        for step, (success, loss) in enumerate(scores)
    ]
    kept = KeepBest(5, "success", higher_is_better=True).keep(checkpoints, 0)
    assert [each.step for each in kept] == [1, 0, 4, 2]
