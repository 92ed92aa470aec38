"""The `t2r` command. Nothing here loads TensorFlow until a command runs."""

from t2r.cli.app import main

__all__ = ["main"]
