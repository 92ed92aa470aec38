"""What a run directory and an export say about themselves, read and written without TensorFlow."""

__all__: list[str] = []
