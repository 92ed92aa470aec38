"""The kinds of training that `train_eval_model` runs. Each is a `Program`."""
