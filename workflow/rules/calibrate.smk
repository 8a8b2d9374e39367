# Store outputs are `update`, so that Snakemake never deletes one. A job keeps a whole entry.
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
        **launch.resources(minutes=10, mb=2000),
    shell:
        "{launch.job} calibrate {wildcards.machine} > {log:q} 2>&1"


use rule calibrate as calibrate_gpu with:
    output:
        update(launch.calibration("cuda")),
    resources:
        **launch.resources(minutes=10, mb=8000, gpu=1),
