"""What TensorFlow's classes and their settings do in t2r, as docstrings by gin name."""

DOCSTRINGS = {
    "tf.estimator.EvalSpec": """How checkpoints are evaluated on data.

    A binding here wins over the matching argument of `train_eval_model`.

    Args:
        steps: The most batches in one evaluation, or None for all. Unless bound, t2r passes
            `train_eval_model.eval_steps`.
        name: The name of a single evaluation set, whose results then go to `eval_NAME/`.
        hooks: `SessionRunHook`s to run during each evaluation.
        exporters: Exporters to run after each evaluation, besides those of `create_exporters_fn`.
        start_delay_secs: How long training runs before a checkpoint is first evaluated. Unless
            bound, t2r passes 0.
        throttle_secs: The least time between evaluations. The last checkpoint is evaluated anyway.
            Unless bound, t2r passes `train_eval_model.eval_throttle_secs`.
    """,
    "tf.estimator.RunConfig": """A run's seed, its devices, and how often it saves and reports.

    Args:
        model_dir: The run directory. `--model_dir` and `train_eval_model.model_dir` win over it.
        tf_random_seed: The seed of the first weights, the data order and the graph's random
            numbers. Set it for a run that resumes exactly.
        save_summary_steps: The steps between summaries. The last step is recorded too.
        save_checkpoints_steps: The steps between checkpoints. The last step is saved too.
        save_checkpoints_secs: The seconds between checkpoints. Bind this or the steps, not both.
            With neither, it is 600.
        session_config: The `ConfigProto` of the sessions. Unless bound, t2r passes the result of
            the model's `get_session_config`.
        keep_checkpoint_max: How many of the newest checkpoints are kept. 0 or None keeps all.
            `train_online` keeps 1 unless this is bound.
        keep_checkpoint_every_n_hours: Also keeps one checkpoint for each period of this many
            hours. The default in effect turns that off.
        log_step_count_steps: The steps between progress lines, where there is no terminal for a
            bar. At the default, lines are at least 5 seconds apart. None hides all progress.
        train_distribute: How training is spread over this machine's devices. The one strategy
            that t2r takes is `@tf.distribute.MirroredStrategy()`.
        device_fn: A function that is given each op and returns its device. By default a cluster's
            variables go to the parameter servers in turn.
        protocol: The protocol of a cluster's servers. By default gRPC.
        eval_distribute: Must stay None, since t2r evaluates on one device.
        experimental_distribute: An older way to give both strategies. Use `train_distribute`.
        experimental_max_worker_delay_secs: The limit on the Estimator's staggered start of a
            cluster's workers. It has no effect, since t2r does not stagger them.
        session_creation_timeout_secs: How long a worker waits for the chief to initialise or
            restore the variables.
        checkpoint_save_graph_def: Whether to write the training graph to `graph.pbtxt`. t2r writes
            it only if this is bound to True.
    """,
    "tf.estimator.tpu.RunConfig": """The run config of a model whose `device_type` is 'tpu'.

    It inherits the bindings of `tf.estimator.RunConfig`.

    Args:
        tpu_config: How the TPU is driven. Unless bound, t2r passes `@tf.estimator.tpu.TPUConfig()`.
        evaluation_master: The address of the TPU for a job that only evaluates. By default
            `master`.
        master: The TPU's address, as `grpc://HOST:PORT`. `--master` sets it.
        cluster: A cluster resolver that finds the TPU, in place of `master`. `--tpu NAME` sets it.
    """,
    "tf.estimator.tpu.TPUConfig": """How `TPUEstimator` runs its steps and feeds the cores.

    Args:
        iterations_per_loop: The steps that the TPU takes in one session call. Use 100 or more.
            t2r cuts a loop short where a summary or a checkpoint is due.
        num_shards: The number of copies of the model. Leave it unset: it follows from the TPU.
        num_cores_per_replica: How many cores share one copy of the model. By default each core has
            a whole copy.
        per_host_input_for_training: How input pipelines map to cores. True builds one for each
            host, and False one for each core. It also takes a value of `InputPipelineConfig`.
        tpu_job_name: The name of the TPU's job in the cluster, for when it cannot be inferred.
        initial_infeed_sleep_secs: How long to hold the first batch back, so that feeding does not
            time out while a large model compiles.
        input_partition_dims: For each feature and label, into how many parts each dimension is
            split among the cores that share a copy of the model.
        eval_training_input_configuration: How evaluation is fed, as a value of
            `InputPipelineConfig`. The default follows `per_host_input_for_training`.
        experimental_host_call_every_n_steps: The steps between calls from the TPU to its host.
            Those calls carry the summaries.
        experimental_allow_per_host_v2_parallel_get_next: Whether a host may fetch its cores'
            batches at the same time. Which core gets which batch can then vary.
        experimental_feed_hook: A hook class to replace the one that moves data to and from the TPU.
    """,
    "tf.train.Saver": """Says which variables a training checkpoint holds, and how many are kept.

    t2r writes and prunes checkpoints itself, so some settings have no effect. The bindings do not
    apply to a Saver that the model makes with `tf.compat.v1.train.Saver`.

    Args:
        var_list: The variables to save: a list, or a dict by stored name. By default all.
        reshape: Has no effect: t2r refuses a checkpoint whose shapes differ from the model's.
        sharded: Whether each device restores its own variables. Unless bound, t2r passes True.
            t2r writes one data file either way.
        max_to_keep: How many of the newest checkpoints are kept. 0 or None keeps all. Unless
            bound, t2r passes `RunConfig.keep_checkpoint_max`.
        keep_checkpoint_every_n_hours: Also keeps one checkpoint for each period of this many
            hours. Unless bound, t2r passes the `RunConfig` setting of this name.
        name: The name scope of the Saver's ops.
        restore_sequentially: Whether to restore one variable at a time, which needs less memory.
        saver_def: A `SaverDef` that names existing save and restore ops, to use instead.
        builder: The object that builds the save and restore ops. By default TensorFlow's own.
        defer_build: Whether to build the ops only once the rest of the graph is complete.
        allow_empty: Whether a graph with no variables is accepted.
        write_version: The checkpoint format. Leave it at 2, the only one that t2r writes.
        pad_step_number: Whether the step in a checkpoint's name is padded to eight digits.
        save_relative_paths: Has no effect: t2r's `checkpoint` file always holds relative paths.
        filename: Has no effect: t2r names each checkpoint `model.ckpt-STEP`.
    """,
}
