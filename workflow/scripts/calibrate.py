import sys

from carbonbench.core.startup import collector_paused

with collector_paused():
    from carbonbench.core.exits import exit_on_mistake
    from carbonbench.core.store import Store
    from carbonbench.harness.jobs.calibration_job import store_calibration

with exit_on_mistake():
    store_calibration(Store(), sys.argv[1])
