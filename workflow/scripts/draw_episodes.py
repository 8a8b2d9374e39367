import sys

from carbonbench.core.startup import collector_paused

with collector_paused():
    from carbonbench.core.exits import exit_on_mistake
    from carbonbench.core.store import Store
    from carbonbench.harness.jobs.data_jobs import store_episodes
    from carbonbench.harness.jobs.isolation import claim_machine
    from carbonbench.study.data_specs import Span

with exit_on_mistake(), claim_machine():
    store_episodes(Store(), sys.argv[1], Span.parse(sys.argv[2]))
