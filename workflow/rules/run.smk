rule run:
    input:
        ancient(launch.episodes_for_shard),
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
        **launch.resources(minutes=120, mb=4000),
    shell:
        "{launch.job} run {wildcards.cell} {wildcards.span} > {log:q} 2>&1"


use rule run as run_gpu with:
    output:
        update(launch.shard("cuda")),
    resources:
        **launch.resources(minutes=120, mb=16000, gpu=1),
