rule train:
    input:
        ancient(launch.inputs_of_training),
    output:
        update(launch.training("cpu")),
    log:
        launch.log("train-{training}"),
    conda:
        launch.environment
    threads: launch.threads
    resources:
        **launch.resources(minutes=120, mb=4000),
    shell:
        "{launch.job} train {wildcards.training} > {log:q} 2>&1"


use rule train as train_gpu with:
    output:
        update(launch.training("cuda")),
    resources:
        **launch.resources(minutes=120, mb=16000, gpu=1),


# An index is built as a training on a memory's rows.
use rule train as index with:
    output:
        update(launch.index("cpu")),
    log:
        launch.log("index-{training}"),
    resources:
        **launch.resources(minutes=120, mb=8000),


use rule train_gpu as index_gpu with:
    output:
        update(launch.index("cuda")),
    log:
        launch.log("index-{training}"),


# So is a table of embeddings, on the rows of the episodes' split.
use rule train as embed with:
    output:
        update(launch.table("cpu")),
    log:
        launch.log("embed-{training}"),


use rule train_gpu as embed_gpu with:
    output:
        update(launch.table("cuda")),
    log:
        launch.log("embed-{training}"),
