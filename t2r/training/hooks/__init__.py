"""The session hooks that the trainer adds to every program."""
