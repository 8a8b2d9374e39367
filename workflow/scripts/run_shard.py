import sys

from carbonbench.core.startup import collector_paused

with collector_paused():
    from carbonbench.core.exits import exit_on_mistake
    from carbonbench.core.store import Store
    from carbonbench.harness.jobs.shard_job import store_shard
    from carbonbench.study.data_specs import Span

with exit_on_mistake():
    store_shard(Store(), sys.argv[1], Span.parse(sys.argv[2]))
