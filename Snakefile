from carbonbench.harness.launching.launch import Launch

launch = Launch(workflow)


wildcard_constraints:
    machine="[0-9a-f]+(?:-outdated)?",
    training="[0-9a-f]+(?:-outdated)?",
    job="[0-9a-f]+-[0-9]+-[0-9]+(?:-unmetered)?",


include: "workflow/rules/episodes.smk"
include: "workflow/rules/calibrate.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/run.smk"


# A cluster job parses this file again. It needs only the rules above, which read no config.
if workflow.is_main_process:

    include: "workflow/rules/results.smk"

    rule all:
        default_target: True
        input:
            ancient(launch.stamp("report")),

    onstart:
        launch.start()
