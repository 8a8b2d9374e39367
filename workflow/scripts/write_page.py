import sys
from pathlib import Path

from carbonbench.core.startup import collector_paused

with collector_paused():
    from carbonbench.core.exits import exit_on_mistake
    from carbonbench.harness.launching.stamps import run_stage
    from carbonbench.report.stages import page

with exit_on_mistake():
    run_stage("report", Path(sys.argv[1]), sys.argv[2], lambda plan: page(plan.folder))
