# Store outputs are `update`, so that Snakemake never deletes one. A job keeps a whole entry.
rule data:
    output:
        update(launch.pool),
    log:
        launch.log("data-{pool}"),
    localrule: True
    conda:
        launch.environment
    shell:
        "{launch.job} data {wildcards.pool} > {log:q} 2>&1"
