# Each of these rules waits for the one before: merge, stats, figures, report and verdict.
for stage, needs in launch.stages():

    rule:
        name:
            stage
        input:
            ancient(needs),
        output:
            launch.stamp(stage),
        log:
            launch.log(f"{stage}-{launch.plan.key}"),
        localrule: True
        conda:
            launch.environment
        shell:
            "{launch.job} stage {rule} {launch.results} > {log:q} 2>&1"
