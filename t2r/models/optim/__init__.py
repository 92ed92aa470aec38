"""From a loss to a training step: optimizers, schedules, clipping and averaging."""
