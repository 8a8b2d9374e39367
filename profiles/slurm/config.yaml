# Used on top of profiles/default. docs/running.md explains what to adapt.
executor: slurm
jobs: 100
# For the episodes, the merge and the report, which run where Snakemake does.
local-cores: 2
# For a lost node or a time limit. A method's own faults are logged within the job.
retries: 2
slurm-requeue: true
latency-wait: 60

# Either of these on the command line replaces its whole block here.
# default-resources:
#   slurm_account: my-account
#   slurm_partition: cpu
# set-resources:
#   calibrate_gpu: &gpu {slurm_partition: gpu, gpu_model: a100}
#   embed_gpu: *gpu
#   index_gpu: *gpu
#   train_gpu: *gpu
#   run_gpu: *gpu
#   run: {runtime: 30 * attempt, mem_mb: 8000 * attempt}
