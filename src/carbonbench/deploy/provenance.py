"""The plan that an export follows. A results folder may be another person's, and so its code."""

from pathlib import Path

from carbonbench.core import events
from carbonbench.core.errors import UserError, listed
from carbonbench.core.files import user_path
from carbonbench.core.store import Store
from carbonbench.core.text import printable
from carbonbench.data.loading import is_local
from carbonbench.deploy.choosing import frozen_plan
from carbonbench.deploy.own_code import named_code
from carbonbench.results.layout import CONFIG, study_folder
from carbonbench.study.plan import Plan, Run
from carbonbench.study.planner import make_plan
from carbonbench.study.received import has_run_in, trust
from carbonbench.study.specs import Cell, Setup, spec_address


def plan_to_export(results: Path, method: str | None, called_from: Path, trusted: bool) -> Plan:
    """The frozen one where the user has run it. Elsewhere, that of the folder's records."""
    plan, store = frozen_plan(results), Store()
    runs = [run for run in plan.runs if run.method == method] or plan.runs
    # A store that lies somewhere else may have come along with the folder.
    is_own_store = Path.cwd() == called_from or has_run_in(store)
    foreign = [
        power
        for run in runs
        if not (is_own_store and _is_in(store, run))
        for power in _powers(run.cell.setup)
    ]
    datasets = (plan.tasks[run.task].pool.dataset for run in runs)
    lacks_data = any(own and is_local(own) and not user_path(own.path).exists() for own in datasets)
    if (foreign or lacks_data) and (study := results / CONFIG).is_file() and study_folder(study):
        study = study.relative_to(Path.cwd()) if study.is_relative_to(Path.cwd()) else study
        for power in trust(study) if trusted else ():
            events.note(printable(power))
        again = make_plan(study, store, drawn=False)
        again.study = again.study.model_copy(update={"name": plan.study.name})
        return again
    if foreign and not trusted:
        raise UserError(
            f"This study did not run here, and would use {listed(dict.fromkeys(foreign))}.",
            "If you trust that, add --trust-code.",
            results,
        )
    return plan


def _powers(setup: Setup) -> list[str]:
    """The code that it imports, and the services that it sends data and keys to."""
    code = [own for part in (setup, *setup.members) for own in named_code(part)]
    return code + [str(spec.service["api"]) for spec in setup.models if spec.service]


def _is_in(store: Store, run: Run) -> bool:
    """With the same files, since a rerun of another's folder gives its keys to copies of them."""
    stored = store.recall(spec_address(run.cell.key))
    return bool(stored) and _powers(Cell.model_validate(stored).setup) == _powers(run.cell.setup)
