"""`carbonbench.episodes`: a study's episodes, for a plain loop."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, overload

from carbonbench.api.own_classes import in_this_process
from carbonbench.api.paths import AnyPath, as_path, check_study_file
from carbonbench.api.study_objects import as_written
from carbonbench.core.config_file import ConfigFile
from carbonbench.core.episode import Episode
from carbonbench.core.errors import UserError, counted, located, suggest
from carbonbench.core.exits import explaining_os_errors
from carbonbench.core.store import Store
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families.base import InvalidPredictions
from carbonbench.families.registry import FAMILIES
from carbonbench.harness.jobs.data_jobs import drawing
from carbonbench.harness.jobs.supervisor import method_seed
from carbonbench.harness.trials.foreground import Foreground
from carbonbench.harness.worker import delivery
from carbonbench.metering.machine import usable_cores
from carbonbench.methods.base import Method
from carbonbench.results.log_rows import utility_of
from carbonbench.study.data_checks import plan_tasks
from carbonbench.study.grid import task_place
from carbonbench.study.planner import make_plan
from carbonbench.study.reading import read_config, read_study
from carbonbench.study.received import Received

_TASK, _METHOD = "task", "method"  # the names of those that were given none
# Of a study, what bears on a method's answers.
_SHARED = ("name", "seed", "track", "memories", "revisions", "protocol", "hardware", "prices")


@explaining_os_errors()
def episodes(
    source: AnyPath | Mapping[str, Any],
    *,
    task: str | None = None,
    split: str = "test",
    seed: int | None = None,
) -> "Episodes":
    """The very episodes that a study draws, as a sequence. Each is drawn when it is asked for.

    `source` is a dict with a task's keys, whose `dataset` may be a DataFrame. Or it is a whole
    study, as for `run`, and then `task` chooses among several. `split` is `test`, `dev` or
    `diagnostic`, and `seed` replaces the study's. No method of that study is loaded.
    """
    given: Any = source
    if not isinstance(source, Mapping):
        check_study_file(given := as_path(source, "a dict with a task's keys, or a study"))
    else:
        is_study = source.keys() & {"tasks", "extends"}
        given = as_written(source if is_study else {"tasks": {_TASK: source}}, in_this_process)
    file = read_config(given, (received := Received(Store())).adopt)
    return Episodes(file, received, task, split, seed)


class Episodes(Sequence["DrawnEpisode"]):
    """What `episodes` returns. It keeps each config that was run on them loaded."""

    def __init__(
        self, file: ConfigFile, received: Received, task: str | None, split: str, seed: int | None
    ) -> None:
        kept = {key: file.data[key] for key in (*_SHARED, "tasks") if key in file.data}
        self._entries = file.data.get("methods") or {}
        kept |= {} if seed is None else {"seed": seed}
        # Its own methods are not read, but a study must have one.
        file = ConfigFile(file.path, kept | {"methods": {_METHOD: {}}}, file.root, file.base)
        with located("seed"):  # All else has its place in the study.
            study = read_study(file)
        if task not in study.tasks and (task is not None or len(study.tasks) > 1):
            cause = f"Unknown task '{task}'." if task else "The study has several tasks."
            raise UserError(cause, f"Choose one with `task=`. {suggest(task or '', study.tasks)}")
        name = task or next(iter(study.tasks))
        counts, tasks = study.tasks[name].episodes_by_split, {name: study.tasks[name]}
        if split not in counts:
            fix = "Give it `dev_episodes`." if split == "dev" else suggest(split, counts)
            raise UserError(f"The task has no {split} episodes.", fix, task_place(file, name))
        paths = tasks[name].model_dump(mode="json", include={"dataset", "source"})
        received.admit(paths)
        study, planned = plan_tasks(study.model_copy(update={"tasks": tasks}), file, Store())
        self.warnings = [*planned[name].warnings, *received.other_data(planned)]
        """What is doubtful in the data."""
        self._study, self._received = kept | {"tasks": tasks}, received
        self._task, self._planned, self._count = study.tasks[name], planned[name], counts[split]
        self._draws, self._split = planned[name].draws[split], split
        self._configs: dict[str, Foreground] = {}

    @cached_property
    def _draw(self) -> Callable[[int], Episode]:
        return drawing(Store(), self._planned.pool, self._draws)

    def __getstate__(self) -> dict[str, Any]:
        """Without its rows and models, so that an episode can go to another process."""
        return {name: own for name, own in vars(self).items() if name != "_draw"} | {"_configs": {}}

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> "DrawnEpisode": ...
    @overload
    def __getitem__(self, index: slice) -> list["DrawnEpisode"]: ...
    def __getitem__(self, index: int | slice) -> "DrawnEpisode | list[DrawnEpisode]":
        chosen = range(self._count)[index]
        return (
            DrawnEpisode(self, chosen) if isinstance(chosen, int) else [self[at] for at in chosen]
        )

    def __iter__(self) -> Iterator["DrawnEpisode"]:
        return (DrawnEpisode(self, index) for index in range(self._count))

    def __repr__(self) -> str:
        count = counted(self._count, f"{self._split} episode")
        return f"<{count} of {self._planned.dataset.name}: {self._planned.description}>"

    def _config(self, entry: Mapping[str, Any]) -> Foreground:
        methods = as_written({"methods": {_METHOD: entry}}, in_this_process)
        if (key := json.dumps(methods, sort_keys=True)) not in self._configs:
            # A backbone sets its whole process's threads, and here that is the caller's.
            protocol = {"threads": usable_cores(), **(self._study.get("protocol") or {})}
            entries = self._stages(entry.get("stages")) | methods["methods"]
            study = self._study | {"methods": entries, "protocol": protocol}
            self._received.admit({key: study.get(key) for key in ("methods", "memories")})
            runs, wanted = make_plan(study, Store()).runs, (_METHOD, self._split, 0)
            run, *others = (run for run in runs if (run.method, run.split, run.repeat) == wanted)
            if others:
                raise UserError("An episode runs one config.", "Loop over the grid's values.")
            self._configs[key] = Foreground(run.cell, Store(), self._draw)
        return self._configs[key]

    def _stages(self, names: object) -> dict[str, Any]:
        """Those of the study's entries that a cascade names."""
        asked = names if isinstance(names, list | tuple) else ()
        return {
            name: {key: own for key, own in (entry or {}).items() if key != "tasks"}
            for name, entry in self._entries.items()
            if name in asked
        }


class DrawnEpisode:
    """One episode, as a method meets it, and the labels that a method never sees."""

    def __init__(self, source: Episodes, index: int) -> None:
        self._source, self._drawn = source, source._draw(index)
        self.index = index
        """Its number in a study's log, from 0."""
        self.seed = method_seed(source._draws.seed, index)
        """The seed that a method gets for it."""
        self.labels: list[Any] = self._drawn.truth
        """The queries' true labels, in the form of `support.labels`."""

    @property
    def support(self) -> Support:
        """Its labelled examples: `.inputs`, `.labels` and `.classes`."""
        return self._seen[0]

    @property
    def queries(self) -> Queries:
        """What is to be predicted: `.inputs`."""
        return self._seen[1]

    @property
    def hash(self) -> str:
        """The `episode_hash` of a study's log."""
        return self._drawn.content_hash()

    @explaining_os_errors()
    def run(self, method: str | type[Method], /, **knobs: Any) -> Predictions:
        """What a config predicts for it in a study, but computed in this process, and unmetered.

        `method` is a class or a name, and `backbone=` is a knob as any other. A cascade's
        `stages` are entries of the study that `episodes` was given. The global random generators
        are seeded as in a study, and an exception passes through.
        """
        try:
            config = self._source._config({"method": method, **knobs})
        except UserError as error:  # The caller wrote no study for the place to point into.
            error.place = None if str(error.place).startswith(f"methods.{_METHOD}") else error.place
            raise
        return config.predict(self._drawn)

    def utility(self, predictions: Predictions | Sequence[Any]) -> float:
        """The task's score, such as accuracy, for what `run` returned or for one label a query."""
        task = self._source._task
        if not (isinstance(predictions, Predictions) and predictions.ranked):
            try:
                predictions = FAMILIES[task.family].check(predictions, *self._drawn.as_seen())
            except InvalidPredictions as error:
                raise UserError(str(error), "Give what a method's `evaluate` may.") from None
        return utility_of(task.family, task.utility_name, self._drawn, predictions)

    def __repr__(self) -> str:
        sizes = len(self._drawn.support), len(self._drawn.queries)
        return f"<Episode {self.index}: {counted(sizes[0], 'example')}, {sizes[1]:,} to predict>"

    @cached_property
    def _seen(self) -> tuple[Support, Queries]:
        packed = delivery.pack(self._drawn, False, self._source._draws)
        return delivery.copied(*delivery.unpack(packed))
