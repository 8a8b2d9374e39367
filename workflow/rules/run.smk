# One shard, or those of several cheap configs.
rule run:
    input:
        ancient(launch.inputs_of_job),
    output:
        touch(launch.ended("cpu")),
    log:
        launch.log("run-{job}"),
    priority: launch.shard_priority
    conda:
        launch.environment
    threads: launch.job_threads
    resources:
        **launch.resources(minutes=120, mb=4000),
    shell:
        "{launch.job} run {wildcards.job} > {log:q} 2>&1"


use rule run as run_gpu with:
    output:
        touch(launch.ended("cuda")),
    resources:
        **launch.resources(minutes=120, mb=16000, gpu=1),
