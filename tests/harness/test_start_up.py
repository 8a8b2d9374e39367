"""What keeps a job's start short, and that it changes no result."""

import gc
import sys

import pytest
from project import CHECKOUT

from carbonbench.core import source_hash
from carbonbench.core.startup import collector_paused
from carbonbench.core.store import Store
from carbonbench.harness.jobs import variables
from carbonbench.harness.launching import preparation
from carbonbench.study.inventory import Inventory
from carbonbench.study.specs import job_address


@pytest.mark.parametrize("group", ["none", "auto"])
def test_the_jobs_before_a_worker_import_no_array_library(group, project):
    """But for the search for near-duplicates, which runs once for a table."""
    project.task["dataset"] = {"path": "tickets.csv", "group": group}
    plan = project.plan()
    preparation.freeze(plan, Store())
    project.environment[variables.RUN] = "run"
    drawing, running = preparation.jobs_to_run(Inventory.take(plan, Store()))
    for name, job in {"episodes": drawing, "shards": running}.items():
        Store().write(job_address("run", job.name), job.model_dump(mode="json"))
        script = CHECKOUT / "workflow" / "scripts" / "job.py"
        output = project.execute(sys.executable, "-X", "importtime", script, name, job.name)
        imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
        searches = (name, group) == ("episodes", "auto")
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
