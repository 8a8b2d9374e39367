"""What keeps a job's start short, and that it changes no result."""

import gc
import sys

import pytest
from project import CHECKOUT

from carbonbench.core import source_hash
from carbonbench.core.startup import collector_paused
from carbonbench.core.store import Store
from carbonbench.harness.launching import preparation


@pytest.mark.parametrize("group", ["none", "auto"])
def test_the_jobs_before_a_worker_import_no_array_library(group, project):
    """But for the search for near-duplicates, which runs once for a table."""
    project.task["dataset"] = {"path": "tickets.csv", "group": group}
    plan = project.plan()
    preparation.freeze(plan, Store())
    [(run, span)] = plan.shards.values()
    jobs = {
        "data": [run.cell.draws.pool],
        "episodes": [run.cell.draws.key, span],
        "shard": [run.cell.key, span],
    }
    for name, arguments in jobs.items():
        script = CHECKOUT / "workflow" / "scripts" / "job.py"
        output = project.execute(sys.executable, "-X", "importtime", script, name, *arguments)
        imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
        searches = (name, group) == ("data", "auto")
        assert "pydantic" in imported
        assert bool(imported & {"numpy", "scipy", "pyarrow"}) is searches, name


def test_a_remembered_hash_follows_an_edit(tmp_path, monkeypatch):
    monkeypatch.setattr(source_hash, "PACKAGE", tmp_path)
    for source in (b"x = 1", b"x = 2", b"x = 1"):
        (tmp_path / "shared.py").write_bytes(source)
        in_a_new_process = source_hash.shared_code_hash.__wrapped__
        assert in_a_new_process("shared.py") == source_hash.code_hash(source)


def test_the_collector_runs_again_after_a_failed_import():
    with pytest.raises(ImportError), collector_paused():
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled() and gc.get_freeze_count() == 0
