rule run:
    input:
        ancient(launch.episodes),
        ancient(launch.training_for_shard),
    output:
        update(launch.shard("cpu")),
    log:
        launch.log("run-{pool}-{draws}-{cell}-{span}"),
    priority: launch.shard_priority
    conda:
        launch.environment
    threads: launch.threads
    resources:
        runtime=launch.per_attempt(120),
        mem_mb=launch.per_attempt(4000),
        slurm_extra=launch.node_sharing,
    shell:
        "{launch.job} run {wildcards.cell} {wildcards.span} > {log:q} 2>&1"


use rule run as run_gpu with:
    output:
        update(launch.shard("cuda")),
    resources:
        runtime=launch.per_attempt(120),
        mem_mb=launch.per_attempt(16000),
        slurm_extra=launch.node_sharing,
        gpu=1,
