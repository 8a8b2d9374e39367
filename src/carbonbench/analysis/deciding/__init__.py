"""What to deploy: a finished log, read under a goal and a workload."""
