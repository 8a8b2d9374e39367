"""A config that ends in `error` on every episode is a mistake, not a result."""

from pathlib import Path

from carbonbench.core.errors import UserError
from carbonbench.results.folder import ResultsFolder


def refuse_broken_configs(folder: Path) -> list[Path]:
    first_errors, working = dict[str, str](), set[str]()
    for row in ResultsFolder(folder).log_rows(["task", "method", "config", "status", "error"]):
        config = f"{row['method']} [{row['config']}] on {row['task']}"
        if row["status"] == "error":
            first_errors.setdefault(config, row["error"])
        else:
            working.add(config)
    broken = [
        f"{config} failed on every episode: {error}"
        for config, error in first_errors.items()
        if config not in working
    ]
    if broken:
        raise UserError(
            "\n".join(broken[:10]) + "\nThe other results are complete.",
            "Mend the method or its knobs and run again; if the cause lay elsewhere, add "
            "--retry-failed. The tracebacks are in results/store/logs.",
        )
    return []
