"""Where the members of each module of `tf.contrib` are now.

A module has a list of homes, and the first that has a name wins. `HOME` lends all its names and
submodules; `HOME: a b=c` lends only `a`, and `c` under the old name `b`. A home is an attribute
of `tf` or a module to import, and one that starts with a dot is in this package.
"""

_V1 = "tf.compat.v1"
_PRIVATE = "tensorflow.python"
_ESTIMATOR = "tensorflow_estimator.python.estimator"

_SCOPES_AND_VARIABLES = ["tf_slim.ops.arg_scope", "tf_slim.ops.variables"]
_LAYERS = ["tf_slim.layers"]
_TRAINING = [
    "tf_slim.training.training",
    "tf_slim.training.evaluation",
]
_CLUSTER_RESOLVERS = ["tf.distribute.cluster_resolver"]

TABLE: dict[str, list[str]] = {
    "cluster_resolver": _CLUSTER_RESOLVERS,
    "cluster_resolver.python.training": _CLUSTER_RESOLVERS,
    "cluster_resolver.python.training.tpu_cluster_resolver": _CLUSTER_RESOLVERS,
    "crf": [".sequences: crf_decode crf_log_likelihood"],
    "data": [f"{_V1}.data.experimental", ".datasets"],
    "distribute": [f"{_V1}.distribute", f"{_V1}.distribute.experimental"],
    "estimator": [
        f"{_V1}.estimator: add_metrics",
        f"{_V1}.estimator.experimental",
    ],
    "estimator.python.estimator.replicate_model_fn": [],
    "framework": [
        *_SCOPES_AND_VARIABLES,
        f"{_V1}: TensorSpec argsort sort is_tensor assert_same_float_dtype assert_scalar "
        "convert_to_tensor_or_sparse_tensor is_numeric_tensor is_non_decreasing "
        "is_strictly_increasing",
        f"{_V1}.train: init_from_checkpoint list_variables load_checkpoint load_variable",
        f"{_PRIVATE}.framework.ops: get_name_scope prepend_name_scope strip_name_scope",
        f"{_PRIVATE}.framework.smart_cond: smart_case smart_cond smart_constant_value",
        f"{_PRIVATE}.framework.tensor_spec: BoundedTensorSpec",
        f"{_PRIVATE}.util: nest",
        f"{_PRIVATE}.util.deprecation: deprecated deprecated_args deprecated_arg_values",
    ],
    "framework.python.ops": [
        "tf_slim.ops.arg_scope: arg_scope",
        "tf_slim.ops",
        *_SCOPES_AND_VARIABLES,
    ],
    "graph_editor": [".ops: get_tensors"],
    "layers": _LAYERS,
    "layers.python.layers": _LAYERS,
    "lookup": [
        ".ops: index_table_from_tensor index_to_string_table_from_tensor "
        "string_to_index_table_from_tensor=index_table_from_tensor",
        f"{_PRIVATE}.ops.lookup_ops: HashTable=StaticHashTableV1 FastHashSpec HasherSpec "
        "IdTableWithHashBuckets KeyValueTensorInitializer MutableHashTable StrongHashSpec "
        "MutableDenseHashTable=DenseHashTable TextFileIdTableInitializer TextFileIndex "
        "TextFileInitializer TextFileStringTableInitializer index_table_from_file "
        "index_to_string_table_from_file string_to_index_table_from_file=index_table_from_file",
    ],
    "losses": ["tf_slim.losses"],
    "losses.python.losses": ["tf_slim.losses"],
    "metrics": ["tf_slim.metrics", f"{_V1}.sets"],
    "metrics.python.ops": ["tf_slim.metrics"],
    "metrics.python.ops.set_ops": [f"{_V1}.sets"],
    "opt": [".training: MovingAverageOptimizer=ContribMovingAverageOptimizer"],
    "predictor": [".predictor: from_saved_model"],
    "rnn": [
        ".sequences: LSTMBlockFusedCell TimeReversedFusedRNN",
        f"{_V1}.nn.rnn_cell",
        f"{_V1}.nn: static_bidirectional_rnn static_rnn static_state_saving_rnn",
    ],
    "seq2seq": [".ops: tile_batch"],
    "signal": [f"{_V1}.signal"],
    "slim": ["tf_slim"],
    "slim.nets": ["tf_slim.nets"],
    "slim.python.slim": ["tf_slim"],
    "tpu": [
        f"{_V1}.estimator.tpu",
        f"{_V1}.tpu",
        ".training: AsyncCheckpointSaverHook",
        f"{_PRIVATE}.tpu.device_assignment: DeviceAssignment device_assignment",
        f"{_PRIVATE}.tpu.topology: Topology",
        f"{_PRIVATE}.tpu.tpu_feed: InfeedQueue",
        f"{_PRIVATE}.tpu.training_loop: repeat while_loop",
    ],
    "tpu.python.ops": [f"{_PRIVATE}.tpu.ops"],
    "tpu.python.tpu": [f"{_ESTIMATOR}.tpu", f"{_PRIVATE}.tpu"],
    "training": [
        ".hparams: HParams HParamDef parse_values",
        *_TRAINING,
        f"{_V1}.train: checkpoints_iterator",
    ],
    "training.python.training": ["tf_slim.training"],
    "training.python.training.hparam": [".hparams"],
    "util": [
        f"{_V1}: constant_value=get_static_value make_ndarray make_tensor_proto",
        f"{_PRIVATE}.framework.meta_graph: ops_used_by_graph_def stripped_op_list_for_graph",
    ],
}
