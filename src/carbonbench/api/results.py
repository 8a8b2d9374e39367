"""`carbonbench.Results`. Each member imports what it needs, so that opening a folder is quick."""

from collections.abc import Collection, Mapping
from functools import cached_property
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from carbonbench.api.paths import AnyPath, as_path, results_folder
from carbonbench.core.errors import UserError, counted, listed, suggest
from carbonbench.core.exits import explaining_os_errors
from carbonbench.core.text import printable
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import PREDICTIONS

if TYPE_CHECKING:
    import pandas as pd

    from carbonbench.analysis.deciding.result import Recommendation
    from carbonbench.deploy.manifest import ModelManifest


class Results:
    """A finished study. `Results(folder)` takes its results folder, or the study's file.

    Reading it imports no torch, and runs none of its code. After a later run of the same `name` it
    keeps the `episodes` that it has read, and refuses to read more, so it never mixes two runs.
    """

    @explaining_os_errors()
    def __init__(self, folder: AnyPath) -> None:
        self._given = results_folder(as_path(folder, "a results folder, or its study's file"))
        self.folder = self._given.absolute()
        """Its absolute path."""
        self._manifest = ResultsFolder(self._given).manifest

    @cached_property
    def episodes(self) -> "pd.DataFrame":
        """The log: a row for each task, split, method, config, episode and repeat."""
        from carbonbench.results.frames import episodes_frame

        return episodes_frame(self._open())

    @property
    def tables(self) -> list[str]:
        """The names that `table` takes here."""
        from carbonbench.analysis.tables.registry import tables_in

        return tables_in(self._open().path)

    @property
    def warnings(self) -> list[str]:
        """What went wrong in the run, or is doubtful in its data."""
        return list(self._manifest.warnings)

    def table(self, name: str) -> "pd.DataFrame":
        """One of `tables`, such as `points`, `scores` or `pairs`."""
        from carbonbench.analysis.tables.registry import read_table

        return read_table(self._open().path, name)

    def predictions(
        self,
        *,
        task: str | None = None,
        method: str | None = None,
        config: str | None = None,
        episode: int | None = None,
        split: str | None = "test",
    ) -> "pd.DataFrame":
        """A row a query, with its input, label and prediction. `None` stands for all."""
        from carbonbench.results.frames import predictions_frame

        if PREDICTIONS not in self._manifest.files:
            fix = "Open the folder of a study that was run."
            raise UserError("`analyze` keeps no predictions.", fix, self._path)
        tasks, configs = self._manifest.tasks, self._manifest.configs
        if isinstance(method, str) and method in self._manifest.gates:
            fix = f"Name one of its actions. gates/{method}.csv says which it took in each episode."
            raise UserError(f"'{method}' is a gate, and has no predictions of its own.", fix)
        _check("task", task, tasks)
        _check("method", method, {own.method for own in configs})
        _check("config", config, {own.config for own in configs if method in (None, own.method)})
        counts = [own.episodes for name, own in tasks.items() if task in (None, name)]
        _check("split", split, {name for own in counts for name in own})
        most = max((n for own in counts for s, n in own.items() if split in (None, s)), default=0)
        if episode is not None and not (isinstance(episode, Integral) and 0 <= int(episode) < most):
            raise UserError(f"There is no episode {episode!r}.", f"Choose from 0 to {most - 1}.")
        names = {"task": task, "method": method, "config": config, "split": split}
        equal = names | {"episode": None if episode is None else int(episode)}
        return predictions_frame(self._open(), **{k: v for k, v in equal.items() if v is not None})

    @explaining_os_errors()
    def recommend(
        self,
        *,
        budget: Mapping[str, float] | None = None,
        target: float | None = None,
        cost: str | None = None,
        predictions: float | None = None,
        adaptations: float | None = None,
        task: str | None = None,
        metric: str | None = None,
    ) -> "Recommendation":
        """What to deploy, what it costs, and how sure that is.

        That is the best config within a `budget`, such as `{"joules": 5}`, or the cheapest in
        `cost` that reaches a `target` utility. Costs are one episode's or, with `predictions`,
        those of a whole workload. The answer prints as words.
        """
        from carbonbench.analysis.deciding.recommend import recommend
        from carbonbench.deploy.freshness import check_data

        results = self._open()
        found = recommend(
            results.path,
            budget=budget,
            target=target,
            cost=cost,
            predictions=predictions,
            adaptations=adaptations,
            task=task,
            metric=metric,
        )
        check_data(found, results.path, results.manifest)
        return found

    @explaining_os_errors()
    def export(
        self,
        out: AnyPath,
        *,
        method: str | None = None,
        config: str | None = None,
        task: str | None = None,
        shots: int | None = None,
        metric: str | None = None,
        runtime: str | None = None,
        device: str = "auto",
        holdout: bool | None = None,
        with_backbone: bool = False,
        keep_examples: bool = False,
        allow_changes: bool = False,
        keep: float | None = None,
        max_error: float | None = None,
        trust_code: bool = False,
        progress: bool = True,
    ) -> "ModelManifest":
        """Fits one config on all rows, and writes the folder that `carbonbench.load` opens.

        `method`, `config` and `task` are needed only where there are several. The options are those
        of `carbonbench export`. It returns the model's manifest, which prints as words.
        """
        from carbonbench.api.child import as_json, run_child
        from carbonbench.api.progress import Progress
        from carbonbench.deploy.manifest import ModelManifest

        out = as_path(out, "a folder for the model")
        request = {
            **{"results": self._open().path, "out": out},
            **{"method": method, "config": config, "task": task},
            **{"shots": shots, "metric": metric, "device": device, "holdout": holdout},
            **{"runtime": runtime, "keep": keep, "max_error": max_error},
            "with_backbone": with_backbone,
            "keep_examples": keep_examples,
            "allow_changes": allow_changes,
            "trust_code": trust_code,
        }
        with TemporaryDirectory() as logs, Progress("Exporting", progress) as shown:
            run_child("carbonbench.api.export_main", [as_json(request)], Path(logs, "log"), shown)
        return ModelManifest.read(out)

    def __repr__(self) -> str:
        about = self._manifest
        facts = {
            "tasks": listed(about.tasks, 8),
            "methods": listed(dict.fromkeys([*(c.method for c in about.configs), *about.gates]), 8),
            "failed episodes": listed(f"{n:,} {how}" for how, n in about.failures.items() if n),
            "warnings": f"{len(about.warnings):,}, in .warnings" * bool(about.warnings),
        }
        size = f", {counted(len(about.configs), 'config')}" * bool(about.configs)
        lines = [
            f"<Results of '{about.name}' in {self._path}{size}",
            *(f"{name}: {fact}" for name, fact in facts.items() if fact),
            "See .episodes, .tables, .table(name), .predictions(), .recommend() and .export(out)>",
        ]
        return printable("\n  ".join(lines))

    @property
    def _path(self) -> Path:
        """As it was given, for messages, unless the working directory has changed since."""
        return self._given if self._given.absolute() == self.folder else self.folder

    def _open(self) -> ResultsFolder:
        """A study that runs again replaces its files, and one object must not mix two runs."""
        results = ResultsFolder(self._path)
        if results.manifest != self._manifest:
            raise UserError(
                "A later run has replaced these results.",
                "Use the Results that it returned. To keep both, give each study its own `name`.",
                results.path,
            )
        return results


def _check(what: str, name: object, known: Collection[str]) -> None:
    if name is not None and not (isinstance(name, str) and name in known):
        raise UserError(f"Unknown {what} {name!r}.", suggest(name, known))
