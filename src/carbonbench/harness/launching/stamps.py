"""The stages that follow the shards, and whether their results are current.

A stage's stamp is named by the plan and lists what the stage read and wrote, by content. Time
stamps play no part.
"""

import os
import time
from collections.abc import Callable, Iterable
from itertools import dropwhile
from pathlib import Path

from carbonbench.core import events
from carbonbench.core.errors import UserError
from carbonbench.core.files import PARTIAL_PREFIX
from carbonbench.core.hashing import file_sha256
from carbonbench.core.locks import holding
from carbonbench.core.store import Store
from carbonbench.harness.jobs import variables
from carbonbench.harness.jobs.isolation import claim_machine
from carbonbench.study.inventory import Inventory
from carbonbench.study.plan import Plan, own_store

# The verdict is last, so that a config that always fails does not cost the others their report.
STAGES = ("merge", "stats", "figures", "report", "verdict")
# Each rule of the workflow, with the last stage that it runs.
RULES = {"merge": "merge", "stats": "stats", "figures": "figures", "report": "verdict"}


def stamp_path(folder: Path, plan_key: str, stage: str) -> Path:
    return own_store(folder).path(_address(plan_key, stage))


def run_stages(
    rule: str,
    folder: Path,
    plan_key: str,
    work: Callable[[str, Plan, Inventory | None], list[Path]],
) -> None:
    """The rule's own stage, and before it any that have no stamp."""
    state = own_store(folder)
    # A job of a killed run may still be writing here.
    with holding(state.lock_path("results"), "an earlier job on the same results"), claim_machine():
        plan = Plan.frozen(folder)
        if plan is None or plan.key != plan_key:
            raise UserError("Another run has taken over these results.", "Run again.", folder)
        for left_by_a_kill in list(folder.rglob(f"{PARTIAL_PREFIX}*")):
            if state.root not in left_by_a_kill.parents:
                left_by_a_kill.unlink()
        stages = STAGES[: STAGES.index(RULES[rule]) + 1]
        for stage in dropwhile(lambda done: state.inspect(_address(plan_key, done)), stages):
            events.emit("stage", stage=stage)
            for later in STAGES[STAGES.index(stage) :]:
                state.remove(_address(plan_key, later))
            inventory = None
            if stage == "merge":
                await_entries(plan.shards, Store())
                inventory = Inventory.take(plan, Store())
            shards, written = inventory and inventory.content, work(stage, plan, inventory)
            files = {path.relative_to(folder).as_posix(): file_sha256(path) for path in written}
            state.write(_address(plan_key, stage), {"shards": shards, "files": files})


def await_entries(addresses: Iterable[str], store: Store) -> None:
    """A network file system can show that a job has ended before it shows what the job stored."""
    deadline = time.monotonic() + float(os.environ.get(variables.LATENCY, 0))
    for path in map(store.path, addresses):
        while not path.exists():
            if time.monotonic() >= deadline:
                raise UserError(
                    "A job stored this, but it is not to be seen.",
                    "Run the same command again. On a slow file system, raise --latency-wait.",
                    path,
                )
            time.sleep(0.5)


def current_stages(inventory: Inventory) -> list[str]:
    """The leading stages whose results follow from the shards as they are now."""
    plan, current = inventory.plan, list[str]()
    if not plan.is_frozen():
        return current
    for stage in STAGES:
        stamp = own_store(plan.folder).recall(_address(plan.key, stage))
        if not stamp or stamp["shards"] not in (None, inventory.content):
            break
        files = {plan.folder / name: sha256 for name, sha256 in stamp["files"].items()}
        if not all(path.is_file() and file_sha256(path) == files[path] for path in files):
            break
        current.append(stage)
    return current


def drop_outdated_stamps(inventory: Inventory) -> None:
    state = own_store(inventory.plan.folder)
    current = {_address(inventory.plan.key, stage) for stage in current_stages(inventory)}
    for address in set(state.addresses("stamps")) - current:
        state.remove(address)


def _address(plan_key: str, stage: str) -> str:
    return f"stamps/{stage}-{plan_key}"
