"""A config that ends in `error` on every episode is a mistake, not a result."""

from collections import defaultdict
from pathlib import Path

from carbonbench.core.errors import UserError
from carbonbench.results.records import stream_rows


def refuse_broken_configs(folder: Path) -> list[Path]:
    columns = ["task", "method", "config", "status", "error"]
    by_config = defaultdict(list)
    for row in stream_rows(folder / "episodes.parquet", columns):
        by_config[row["task"], row["method"], row["config"]].append(row)
    broken = [
        f"{method} [{config}] on {task} failed on every episode: {rows[0]['error']}"
        for (task, method, config), rows in by_config.items()
        if all(row["status"] == "error" for row in rows)
    ]
    if broken:
        raise UserError(
            "\n".join(broken[:10]) + "\nThe other results are complete.",
            "Mend the method or its knobs and run again; if the cause lay elsewhere, add "
            "--retry-failed. The tracebacks are in results/store/logs.",
        )
    return []
