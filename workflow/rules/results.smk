# A round of a race. Once its jobs have ended, the merge asks what the next round needs.
checkpoint race:
    input:
        ancient(launch.inputs_of_round),
    output:
        touch(launch.round_ended),
    localrule: True


# The merge, and then stats, figures and report. Each of those does the ones before it too, so
# that they share a process.
for stage, needs in launch.stages(checkpoints.race):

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
