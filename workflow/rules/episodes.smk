rule episodes:
    input:
        ancient(launch.pool),
    output:
        update(launch.episodes),
    log:
        launch.log("episodes-{pool}-{draws}-{span}"),
    localrule: True
    conda:
        launch.environment
    shell:
        "{launch.job} episodes {wildcards.draws} {wildcards.span} > {log:q} 2>&1"
