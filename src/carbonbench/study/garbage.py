"""Store files that no study needs. Whoever deletes them holds the workflow's lock."""

import re
import time
from collections.abc import Iterable
from pathlib import Path

from carbonbench.core.errors import UserError
from carbonbench.core.files import PARTIAL_PREFIX
from carbonbench.core.hashing import KEY_LENGTH
from carbonbench.core.media_files import MediaFiles
from carbonbench.core.store import RESULTS, Store
from carbonbench.study.data_specs import DATA_CHECKS
from carbonbench.study.hosted import REPLIES, kept_replies
from carbonbench.study.kept_files import KEPT
from carbonbench.study.plan import Plan, own_store
from carbonbench.study.specs import (
    ARTEFACTS,
    DERIVED,
    checkpoint_address,
    derived_address,
    retry_address,
    spec_address,
)

# Remembered model revisions are never garbage: without one, a study could move to a newer model.
# Nor is what a study has spent.
_KINDS = (
    *("calibrations", DATA_CHECKS, "data", "episodes", "shards", "specs"),
    *("indexes", "trainings", "embeddings", DERIVED, REPLIES, "stops"),
)
# A younger temporary file or lock may belong to a job of a killed run that is still at work.
_ABANDONED_AFTER_S = 24 * 3600


def started_plans() -> list[Plan]:
    """The last plan of every study that has a results folder, finished or not."""
    plans = []
    for folder in sorted(RESULTS.glob("*/")):
        if plan := Plan.frozen(folder):
            plans.append(plan)
        elif own_store(folder).root.exists():
            raise UserError(
                "This study's plan is missing or damaged, so what it needs is unknown.",
                "Run the study again, or delete this folder.",
                folder,
            )
    return plans


def unused_files(store: Store, plans: Iterable[Plan]) -> list[Path]:
    addresses, keys, named = set[str](), set[str](), ""
    for plan in plans:
        addresses.update(plan.pools, plan.episode_files, plan.shards, plan.calibrations)
        addresses.update(map(retry_address, plan.shards), map(spec_address, plan.specs))
        addresses.update(task.data_check for task in plan.tasks.values())
        addresses.update(plan.trainings, map(checkpoint_address, plan.trainings))
        addresses.update(job.data_check for run in plan.runs for job in run.cell.offline)
        addresses.update(kept_replies(plan, store), map(derived_address, plan.derived))
        keys.update(plan.specs, [plan.key])
        named += plan.study.model_dump_json()
    entries = [address for kind in _KINDS for address in store.addresses(kind)]
    unused = [store.path(address) for address in entries if address not in addresses]
    with_files = [*store.addresses("data"), *store.addresses("episodes")]
    drawn = filter(None, map(store.inspect, addresses.intersection(with_files)))
    unused += MediaFiles.of(store).others(
        {name for e in drawn for name in e.summary.get("media", [])}
    )
    for folder in (store.root / ARTEFACTS).glob("*/"):
        unused += [] if folder.name in keys else MediaFiles(folder).others(set())
    for folder in (store.root / KEPT).glob("*/"):
        unused += [] if folder.name in named else filter(Path.is_file, folder.rglob("*"))
    for log in (store.root / "logs").glob("*.log"):
        if not keys.issuperset(re.findall(f"[0-9a-f]{{{KEY_LENGTH}}}", log.name)):
            unused.append(log)
    for pattern in (f"**/{PARTIAL_PREFIX}*", "locks/*", "logs/launch-*"):
        old = time.time() - _ABANDONED_AFTER_S
        unused += [path for path in store.root.glob(pattern) if path.stat().st_mtime < old]
    return sorted(set(unused) - {store.lock_path("workflow")})


def delete(files: Iterable[Path], store: Store) -> None:
    for path in files:
        path.unlink(missing_ok=True)
        for folder in path.parents:
            if folder == store.root or any(folder.iterdir()):
                break
            folder.rmdir()
