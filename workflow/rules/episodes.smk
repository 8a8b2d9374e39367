# A job that stores several entries has one output, which says that it has ended.
# The first job on a data set also stores its splits.
rule episodes:
    input:
        ancient(launch.inputs_of_job),
    output:
        touch(launch.ended("episodes")),
    log:
        launch.log("episodes-{job}"),
    localrule: True
    conda:
        launch.environment
    shell:
        "{launch.job} episodes {wildcards.job} > {log:q} 2>&1"
