"""A frozen plan names what it stored, whatever versions are raised later."""

from pathlib import Path

import pytest
from promises import storing

from carbonbench.core.store import Store
from carbonbench.data import splits
from carbonbench.episodes import dev, sampler, shifts
from carbonbench.study import garbage, specs
from carbonbench.study.inventory import Inventory
from carbonbench.study.plan import Plan


def raise_versions(monkeypatch):
    for module in (splits, sampler, shifts, dev):
        monkeypatch.setattr(module, "VERSION", 99)
    monkeypatch.setattr(specs, "HARNESS_VERSION", 99)


def addresses(plan):
    return [*plan.pools, *plan.episode_files, *plan.trainings, *plan.shards, *plan.calibrations]


def test_its_addresses_outlast_a_raised_version(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(sampler, "VERSION", 50)  # so that they are not those of the first release
    project.task["shift"] = {"typos": 0.1}
    (plan := project.plan()).freeze()
    before = addresses(plan)
    raise_versions(monkeypatch)
    assert addresses(Plan.frozen(plan.folder)) == before
    assert not set(addresses(project.plan())) & set(before)


@pytest.mark.parametrize("archive", storing.ARCHIVES, ids=lambda path: path.name)
def test_a_release_keeps_its_store(archive, tmp_path, monkeypatch):
    storing.unpack(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    raise_versions(monkeypatch)
    plan, store = Plan.frozen(Path(storing.FOLDER)), Store()
    assert plan.study.protocol.metered == "all" or archive.name != "0.1.0.tar.xz"
    assert Inventory.take(plan, store).summaries.keys() == set(addresses(plan))
    unused = garbage.unused_files(store, garbage.started_plans())
    assert [path for path in unused if "shards" in path.parts] == [store.path(storing.ORPHAN)]
