"""`python -m snakemake`, with quicker imports."""

from carbonbench.core.startup import collector_paused

with collector_paused():
    from snakemake.cli import main

    import carbonbench.harness.launching.launch  # noqa: F401 (the Snakefile's one import)

main()
