import sys

from carbonbench.core.startup import collector_paused

with collector_paused():
    from carbonbench.core.exits import exit_on_mistake
    from carbonbench.core.store import Store
    from carbonbench.harness.jobs.data_jobs import store_pool
    from carbonbench.harness.jobs.isolation import claim_machine

with exit_on_mistake(), claim_machine():
    store_pool(Store(), sys.argv[1])
