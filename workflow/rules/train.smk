rule train:
    input:
        ancient(launch.pool_for_training),
    output:
        update(launch.training("cpu")),
    log:
        launch.log("train-{training}"),
    conda:
        launch.environment
    threads: launch.threads
    resources:
        runtime=launch.per_attempt(120),
        mem_mb=launch.per_attempt(4000),
        slurm_extra=launch.node_sharing,
    shell:
        "{launch.job} train {wildcards.training} > {log:q} 2>&1"


use rule train as train_gpu with:
    output:
        update(launch.training("cuda")),
    resources:
        runtime=launch.per_attempt(120),
        mem_mb=launch.per_attempt(16000),
        slurm_extra=launch.node_sharing,
        gpu=1,


# An index is built as a training on a memory's rows.
use rule train as index with:
    output:
        update(launch.index("cpu")),
    log:
        launch.log("index-{training}"),
    resources:
        runtime=launch.per_attempt(120),
        mem_mb=launch.per_attempt(8000),
        slurm_extra=launch.node_sharing,


use rule train_gpu as index_gpu with:
    output:
        update(launch.index("cuda")),
    log:
        launch.log("index-{training}"),
