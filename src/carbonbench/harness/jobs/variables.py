"""Environment variables by which the command, the Snakefile and the jobs inform each other."""

CONFIG = "CARBONBENCH_CONFIG"
REDO = "CARBONBENCH_REDO"
RETRY_FAILED, REMEASURE = "retry-failed", "remeasure"  # its values
RUN = "CARBONBENCH_RUN"
THREADS = "CARBONBENCH_THREADS"
EXCLUSIVE = "CARBONBENCH_EXCLUSIVE"
DEVICE = "CARBONBENCH_DEVICE"
