"""Where to turn for the parts of `tf.contrib` that t2r does not supply."""

_SUCCESSORS = {
    "autograph": "tf.autograph",
    "bayesflow": "tensorflow_probability",
    "boosted_trees": "tensorflow_decision_forests",
    "checkpoint": "tf.train.Checkpoint",
    "crf": "tensorflow_addons.text",
    "cudnn_rnn": "tf.keras.layers.LSTM or GRU",
    "data": "tf.data.Dataset's methods, or tf.data.experimental",
    "distribute": "tf.distribute",
    "distributions": "tensorflow_probability.distributions",
    "eager": "tf.GradientTape, tf.function and tf.train.Checkpoint",
    "estimator.python.estimator.replicate_model_fn": "tf.distribute.MirroredStrategy",
    "estimator.replicate_model_fn": "tf.distribute.MirroredStrategy",
    "estimator.TowerOptimizer": "tf.distribute.MirroredStrategy",
    "factorization": "tf.compat.v1.estimator.experimental.KMeans",
    "ffmpeg": "tensorflow_io",
    "gan": "tensorflow_gan",
    "image": "tf.image, or tensorflow_addons.image",
    "layers.bucketized_column": "tf.feature_column.bucketized_column",
    "layers.crossed_column": "tf.feature_column.crossed_column",
    "layers.embedding_column": "tf.feature_column.embedding_column",
    "layers.real_valued_column": "tf.feature_column.numeric_column",
    "layers.sparse_column_with_hash_bucket": (
        "tf.feature_column.categorical_column_with_hash_bucket"
    ),
    "layers.sparse_column_with_keys": "tf.feature_column.categorical_column_with_vocabulary_list",
    "learn": "tf.estimator",
    "learn.datasets": "tensorflow_datasets",
    "learn.Experiment": "tf.estimator.train_and_evaluate",
    "learn.learn_runner": "tf.estimator.train_and_evaluate",
    "legacy_seq2seq": "tensorflow_addons.seq2seq",
    "lite": "tf.lite",
    "lookup": "tf.lookup",
    "mixed_precision": "tf.compat.v1.mixed_precision",
    "model_pruning": "tensorflow_model_optimization",
    "opt": "tf.keras.optimizers, or tensorflow_addons.optimizers",
    "quantize": "tensorflow_model_optimization",
    "rnn": "tf.compat.v1.nn.rnn_cell, or tensorflow_addons.rnn",
    "saved_model": "tf.compat.v1.saved_model",
    "seq2seq": "tensorflow_addons.seq2seq",
    "summary": "tf.compat.v2.summary",
    "tensor_forest": "tensorflow_decision_forests",
    "tensorrt": "tf.experimental.tensorrt",
    "tfprof": "tf.compat.v1.profiler",
    "tpu.keras_to_tpu_model": "tf.distribute.TPUStrategy",
}


def successor_of(path: str) -> str | None:
    """A sentence on the successor of a name below `tf.contrib`, or of the nearest module above."""
    while path and path not in _SUCCESSORS:
        path = path.rpartition(".")[0]
    return f"The successor of tf.contrib.{path} is {_SUCCESSORS[path]}." if path else None
