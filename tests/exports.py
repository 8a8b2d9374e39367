"""Studies that are ready for an export, with no worker started."""

from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

from carbonbench.core.store import Store
from carbonbench.deploy.exporting import Options, export
from carbonbench.deploy.folders import PortableFolder
from carbonbench.harness.launching import preparation
from carbonbench.harness.records import TrainLog
from carbonbench.harness.trials.foreground import trained


def planned(project, entry=None):
    """Its plan and trainings, without the episodes, which an export does not read."""
    if entry:
        project.study["methods"] = {"it": entry}
    plan, store = project.plan(), Store()
    preparation.freeze(plan, store)
    for training in plan.trainings.values():
        file = training.files(store).write(trained(training, store, most_episodes=3))
        store.write(training.address, TrainLog(file=file, finished=True).model_dump())
    return plan


def exported(project, entry=None, out="model", portable=True, **options):
    """Without `portable`, it stores the method's state even where arrays would do."""
    planned(project, entry)
    with nullcontext() if portable else patch.object(PortableFolder, "fit", return_value=None):
        return export(project.results, None, Path(out), options=Options(**options))


def contents(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())
