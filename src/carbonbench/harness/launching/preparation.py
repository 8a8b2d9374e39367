"""What a run does to the store before its first job. The caller holds the workflow's lock."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from carbonbench.backbones import registry as backbones
from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core import events
from carbonbench.core.hashing import digest
from carbonbench.core.store import Store
from carbonbench.harness.jobs.variables import REMEASURE, RETRY_FAILED
from carbonbench.harness.launching.stamps import drop_outdated_stamps
from carbonbench.harness.records import TrainLog
from carbonbench.study.data_specs import pool_address
from carbonbench.study.hosted import kept_replies
from carbonbench.study.inventory import Inventory
from carbonbench.study.jobs import episode_jobs, shard_jobs
from carbonbench.study.metered import give_tables
from carbonbench.study.plan import Plan
from carbonbench.study.received import note_run_in
from carbonbench.study.specs import (
    JOBS,
    Job,
    Setup,
    checkpoint_address,
    derived_address,
    retry_address,
    spec_address,
)
from carbonbench.study.summary import EntrySummary


def so_far(plan: Plan, store: Store) -> Inventory:
    """Of the plan, with each race cut at the end of its next round, or of its last."""
    if plan.races:
        from carbonbench.harness.launching.replay import replay  # SciPy is slow to import.

        give_tables(plan := replay(plan, store))
    return Inventory.take(plan, store)


def shards_to_run(inventory: Inventory, redo: str | None) -> list[str]:
    return _to_run(inventory.plan.shards, inventory.summaries, redo)


def trainings_to_run(inventory: Inventory, redo: str | None) -> list[str]:
    return _to_run(inventory.plan.trainings, inventory.summaries, redo)


def _to_run(
    addresses: Iterable[str], summaries: dict[str, EntrySummary], redo: str | None
) -> list[str]:
    return [
        address
        for address in addresses
        if address not in summaries
        or redo == REMEASURE
        or (redo == RETRY_FAILED and summaries[address].failures)
    ]


def jobs_to_run(inventory: Inventory, redo: str | None = None) -> list[Job]:
    """Those that draw episodes, and then those that run shards."""
    plan, whole = inventory.plan, inventory.summaries
    pools = (plan.trainings[address].pool for address in trainings_to_run(inventory, redo))
    lacking = [pool for pool in pools if pool_address(pool) not in whole]
    drawing = episode_jobs(plan, plan.episode_files.keys() - whole.keys(), lacking)
    return [*drawing, *shard_jobs(plan, shards_to_run(inventory, redo))]


def clear_the_way(inventory: Inventory, store: Store, redo: str | None) -> Inventory:
    """Takes away what is damaged, outdated or to be redone. Returns what is left, of the plan
    as far as its races have come.

    Snakemake must not see what is to be redone, but may yet fail to start. So that is only set
    aside, until `give_up_set_aside` or `restore_set_aside`.
    """
    plan = inventory.plan
    for address in inventory.damaged:
        events.note(f"{store.path(address)} is damaged, and will be made again.")
        store.remove(address)
    redone = inventory.summaries.keys() & _to_run(
        [*plan.trainings, *plan.shards], inventory.summaries, redo
    )
    if redo == RETRY_FAILED:
        for address in redone:
            store.write(retry_address(address), store.read(address))
    if redo == REMEASURE:
        redone |= {*map(retry_address, plan.shards), *plan.episode_files, *plan.pools}
        redone |= set(map(checkpoint_address, plan.trainings))
        redone |= {*plan.calibrations, *kept_replies(plan, store)}
    for address in redone:
        _move(store.path(address), _aside(store).path(address))
    left = so_far(plan, store) if redone or plan.races else inventory
    drop_outdated_stamps(left)
    return left


def restore_set_aside(store: Store) -> None:
    for address in _aside(store).addresses(""):
        _move(_aside(store).path(address), store.path(address))
        store.remove(retry_address(address))


def forget_jobs(store: Store) -> None:
    """Of this run, and of any that was killed."""
    shutil.rmtree(store.root / JOBS, ignore_errors=True)


def give_up_set_aside(store: Store) -> None:
    shutil.rmtree(_aside(store).root, ignore_errors=True)


def _aside(store: Store) -> Store:
    return Store(store.root / "aside")


def _move(source: Path, target: Path) -> None:
    if source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)


def freeze(plan: Plan, store: Store) -> None:
    store.mark_format()
    for key, spec in plan.specs.items():
        if store.recall(spec_address(key)) != (body := spec.model_dump(mode="json")):
            store.write(spec_address(key), body)
    plan.freeze()
    note_run_in(store)


def fetch_models(setups: Iterable[Setup]) -> None:
    """Here rather than in the jobs, since a cluster's nodes often have no internet."""
    specs = (spec for setup in setups for spec in setup.models)
    for spec in {digest([spec.name, spec.identity]): spec for spec in specs}.values():
        _download(spec)
        for part in spec.parts or [spec]:
            if part.source:
                fetch_derived(part)


def record_derived(plan: Plan, store: Store) -> None:
    """The merge needs what each cost, also once the user's cache has been emptied."""
    for key, spec in plan.derived.items():
        if not store.inspect(derived_address(key)):
            store.write(derived_address(key), fetch_derived(spec).model_dump())


def _download(spec: BackboneSpec) -> None:
    backbones.check_access(spec)
    if not backbones.is_fetched(spec):
        events.note(f"Downloading {spec.name}.")
        backbones.fetch(spec)


def fetch_derived(spec: BackboneSpec) -> TrainLog:
    """Makes its files, unless the user's cache holds them. The log says what they cost."""
    from carbonbench.harness.jobs.derive_job import derive, recall_derived  # It imports sensors.

    assert spec.source
    if log := recall_derived(spec):
        return log
    _download(spec.source)
    events.note(f"Preparing {spec.label}, once for all studies.")
    return derive(spec)
