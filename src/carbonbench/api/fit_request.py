"""What `fit` is asked for, checked before any slow work."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from carbonbench.analysis.deciding.requirements import checked_budget
from carbonbench.analysis.deciding.workload import FLAT
from carbonbench.backbones.registry import is_plugin
from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, suggest
from carbonbench.core.files import user_path
from carbonbench.core.settings import Settings
from carbonbench.data.examples import Data
from carbonbench.data.loading import is_local, load
from carbonbench.data.settings import Dataset
from carbonbench.families.registry import FAMILIES
from carbonbench.study.task import Task
from carbonbench.study.task_fit import check_fit

# What a budget can limit. The first five are those of one prediction.
_COSTS = ("seconds", "cpu_seconds", "joules", "co2_g", "flops", *FLAT)


class FitRequest(Settings):
    dataset: Dataset
    out: Path
    study: Path  # its file
    name: str | None = None  # of the study, in place of the data's
    is_frame: bool = False  # whose labels the model gives back in their own type
    family: str | None = None
    metric: str | None = None
    budget: dict[str, float] = {}  # noqa: RUF012
    backbones: tuple[str, ...] = ()
    keep: float | None = None
    max_error: float | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """None stands for a default."""
        file = ConfigFile.of({key: value for key, value in given.items() if value is not None})
        return file.validate(cls, file.data)

    def loaded(self) -> tuple[Self, Data]:
        """With paths that hold in any working directory, and with its data."""
        for cost in checked_budget(self.budget):
            if cost not in _COSTS:
                raise UserError(f"`fit` has no budget for '{cost}'.", suggest(cost, _COSTS))
        folder = user_path(self.dataset.path).resolve()
        if is_local(self.dataset) and self.out.resolve().is_relative_to(folder):
            cause = "The model would lie within the data, and be taken for a part of it."
            raise UserError(cause, "Give --out a folder outside it.", self.out)
        data = load(self.dataset, self.family)
        self._check_task(data)
        paths = self.dataset.model_dump(include={"root", "descriptions", "unlabelled"})
        moved = {key: _absolute(path) for key, path in paths.items() if path}
        if is_local(self.dataset):
            moved["path"] = _absolute(self.dataset.path)
            if data.columns and not self.dataset.root and _needs_this_folder(data, moved["path"]):
                moved["root"] = str(Path.cwd())
        parts = (re.split(r"(\s*\+\s*)", name) for name in self.backbones)
        located = {
            "dataset": self.dataset.model_copy(update=moved),
            "out": self.out.absolute(),
            "study": self.study.absolute(),
            "backbones": tuple(
                _absolute(name)
                if user_path(name).exists() or is_plugin(name)
                else "".join(map(_absolute, own))
                for name, own in zip(self.backbones, parts, strict=True)
            ),
        }
        return self.model_copy(update=located), data

    def _check_task(self, data: Data) -> None:
        family = FAMILIES[name := self.family or data.family]
        if not family.classifies:
            raise UserError(
                f"`fit` makes classifiers, and these labels are for {name}.",
                "If they are classes, add `--family classification`, and name their column with "
                "`--label`. Otherwise `carbonbench init --deploy` writes a study for them.",
                self.dataset.path,
            )
        if self.dataset.unlabelled and family.label_sets:
            cause = "Self-training guesses one class a row, and these rows have several labels."
            raise UserError(cause, "Leave out `--unlabelled`.", self.dataset.path)
        if self.metric and self.metric not in family.utilities:
            cause = f"There is no metric '{self.metric}' in {name}."
            raise UserError(cause, suggest(self.metric, family.utilities))
        check_fit(Task.model_validate({"dataset": self.dataset, "shots": "all"}), name, data)


def _absolute(written: str) -> str:
    """Anything but a plug-in, or the path of something that exists, stays as it is."""
    if is_plugin(written):
        return str(user_path(written).absolute())
    path = user_path(written)
    return str(path.parent.resolve() / path.name) if written and path.exists() else written


def _needs_this_folder(data: Data, table: str) -> bool:
    """Whether a table names its images or clips from the working directory, and not its own."""
    files = (source.path for source in data.sources.values() if source.held is None)
    return any(not file.absolute().is_relative_to(Path(table).parent) for file in files)
