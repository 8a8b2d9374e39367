"""A config that ends in `error` on every episode is a mistake, not a result."""

from pathlib import Path

from carbonbench.core.errors import UserError
from carbonbench.results.folder import ResultsFolder
from carbonbench.study.plan import Plan
from carbonbench.study.rerunning import OPTIONS, TO_DEBUG, command, matching


def refuse_broken_configs(plan: Plan) -> list[Path]:
    first_errors, working = {}, set[str]()
    for row in ResultsFolder(plan.folder).log_rows([*OPTIONS, "episode", "status", "error"]):
        config = f"{row['method']} [{row['config']}] on {row['task']}"
        if row["status"] != "error":
            working.add(config)
        elif config not in first_errors:
            first_errors[config] = row
    broken = {config: row for config, row in first_errors.items() if config not in working}
    if broken:
        lines = [f"{name} failed on every episode: {row['error']}" for name, row in broken.items()]
        first = next(iter(broken.values()))
        raise UserError(
            "\n".join(lines[:10]) + "\nThe other results are complete.",
            "Mend the method or its knobs and run again; if the cause lay elsewhere, add "
            f"--retry-failed.\nThe first was episode {first['episode']}. {TO_DEBUG}"
            + command(plan, matching(plan, first)[0], first["episode"]),
        )
    return []
