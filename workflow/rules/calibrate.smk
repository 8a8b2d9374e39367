rule calibrate:
    output:
        update(launch.calibration("cpu")),
    log:
        launch.log("calibrate-{machine}"),
    priority: 1
    conda:
        launch.environment
    threads: launch.alone
    resources:
        runtime=launch.per_attempt(10),
        mem_mb=launch.per_attempt(2000),
        slurm_extra=launch.node_sharing,
    shell:
        "{launch.job} calibrate {wildcards.machine} > {log:q} 2>&1"


use rule calibrate as calibrate_gpu with:
    output:
        update(launch.calibration("cuda")),
    resources:
        runtime=launch.per_attempt(10),
        mem_mb=launch.per_attempt(8000),
        slurm_extra=launch.node_sharing,
        gpu=1,
