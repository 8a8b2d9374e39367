"""Environment variables by which the command, the Snakefile and the jobs inform each other."""

CONFIG = "CARBONBENCH_CONFIG"
STUDY = "CARBONBENCH_STUDY"  # in its place, a JSON file with a study that was given as a dict
REDO = "CARBONBENCH_REDO"
RETRY_FAILED, REMEASURE = "retry-failed", "remeasure"  # its values
RUN = "CARBONBENCH_RUN"
THREADS = "CARBONBENCH_THREADS"
EXCLUSIVE = "CARBONBENCH_EXCLUSIVE"
DEVICE = "CARBONBENCH_DEVICE"
LATENCY = "CARBONBENCH_LATENCY"  # Snakemake's --latency-wait
