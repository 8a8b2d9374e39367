"""Starting Snakemake, and all that the Snakefile knows."""
