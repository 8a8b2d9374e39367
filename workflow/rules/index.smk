rule index:
    input:
        ancient(launch.pool_for_training),
    output:
        update(launch.index("cpu")),
    log:
        launch.log("index-{training}"),
    conda:
        launch.environment
    threads: launch.threads
    resources:
        runtime=launch.per_attempt(120),
        mem_mb=launch.per_attempt(8000),
        slurm_extra=launch.node_sharing,
    shell:
        "{launch.script}train.py {wildcards.training} > {log:q} 2>&1"


use rule index as index_gpu with:
    output:
        update(launch.index("cuda")),
    resources:
        runtime=launch.per_attempt(120),
        mem_mb=launch.per_attempt(16000),
        slurm_extra=launch.node_sharing,
        gpu=1,
