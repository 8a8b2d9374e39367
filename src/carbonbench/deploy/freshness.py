"""Whether a study's data is still what its results were measured on."""

from collections.abc import Iterable
from contextlib import chdir, suppress
from pathlib import Path

from pydantic import ValidationError

from carbonbench.analysis.deciding.result import Recommendation
from carbonbench.analysis.wording import joined
from carbonbench.core.errors import UserError
from carbonbench.core.files import user_path
from carbonbench.core.store import Store
from carbonbench.data.loading import is_local
from carbonbench.results.manifest import Manifest
from carbonbench.study.data_specs import Pool
from carbonbench.study.plan import WORKFLOW_FOLDER, Plan
from carbonbench.study.task_data import TaskData


def working_folder(results: Path) -> Path:
    """Where the study ran, unless this is a copy that has left its store behind."""
    above = results.parent.parent
    store = above / Store().root
    return above if store.parent == results.parent and store.is_dir() else Path.cwd()


def check_data(found: Recommendation, folder: Path, manifest: Manifest) -> None:
    """Has the recommendation say so, if the data has changed or cannot be found."""
    changed, missing = [], []
    pools = _own_pools(folder, found.tasks)
    with chdir(working_folder(folder.resolve())):
        for task, pool in pools.items():
            assert pool.dataset
            if not user_path(path := pool.dataset.path).exists():
                missing.append(path)
            elif _content(pool) != manifest.tasks[task].dataset.content_hash:
                changed.append(path)
    if missing:
        names = joined(dict.fromkeys(missing))
        found.notes.append(f"{names} is not here, so it may have changed since the study ran.")
    if changed:
        found.data_changed, found.sure, found.export = True, False, None
        found.headline = (
            f"{joined(dict.fromkeys(changed))} has changed since the study ran, so run "
            f"it again. On the old data, the answer was: {found.headline}"
        )


def _own_pools(folder: Path, tasks: Iterable[str]) -> dict[str, Pool]:
    """Without public sets, which are pinned. Only a folder with its hidden files names them."""
    plan = None
    with suppress(ValidationError):
        plan = Plan.frozen(folder) if (folder / WORKFLOW_FOLDER).is_dir() else None
    pools = {task: plan.tasks[task].pool for task in tasks if plan and task in plan.tasks}
    # Many tasks can share one, which is read once.
    distinct = {pool.model_dump_json(): (task, pool) for task, pool in pools.items()}.values()
    return {t: p for t, p in distinct if p.dataset and is_local(p.dataset)}


def _content(pool: Pool) -> str | None:
    assert pool.dataset
    with suppress(UserError):  # It could be read when the study ran.
        return TaskData.load(pool.dataset, pool.source, pool.family, pool.regime).content()
    return None
