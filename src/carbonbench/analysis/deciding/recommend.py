"""The config to deploy, from a results folder."""

import math
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from carbonbench.analysis.axes import label_of
from carbonbench.analysis.deciding import result, words
from carbonbench.analysis.deciding.answers import Answers
from carbonbench.analysis.deciding.classes import on_classes, on_the_floor, weak_classes
from carbonbench.analysis.deciding.evidence import Evidence
from carbonbench.analysis.deciding.notes import notes_on
from carbonbench.analysis.deciding.recorded import recorded_answers
from carbonbench.analysis.deciding.request import (
    Request,
    check_names,
    checked_budget,
    checked_target,
    checked_workload,
)
from carbonbench.analysis.deciding.volumes import contenders, volumes_of
from carbonbench.analysis.deciding.workload import (
    FLAT,
    Workload,
    mixture,
    panels_under,
    scalable_costs,
)
from carbonbench.analysis.gates.as_method import ranked_log
from carbonbench.analysis.gates.findings import gate_findings
from carbonbench.analysis.reading.log import Log, completed, read_parquet
from carbonbench.analysis.reading.panels import Entry, Key, Panel, panels_of
from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.deploy.freshness import check_data
from carbonbench.policy.recommendation import Goal, Line, Option, ranking
from carbonbench.report.stages import LOG
from carbonbench.results.manifest import Manifest, TaskInfo
from carbonbench.stats.claims import Claim
from carbonbench.stats.new_rows import Estimate, growth_to_decide
from carbonbench.stats.scores import reaches, within

_STUDY = "records/config.yaml"


def recommend(
    folder: Path,
    request: Request | None = None,
    reads_data: bool = False,
    *,
    budget: Mapping[str, float] | None = None,
    target: float | None = None,
    cost: str | None = None,
    predictions: float | None = None,
    adaptations: float | None = None,
    task: str | None = None,
    metric: str | None = None,
) -> result.Recommendation:
    """The options are those of `carbonbench recommend`. A mistake in one is a `UserError`."""
    check_names(cost=cost, task=task, metric=metric)
    workload = checked_workload(predictions, adaptations)
    request = request or Request(
        checked_budget(budget), checked_target(target), cost, workload, task, metric
    )
    manifest = Manifest.read(folder)
    logged = completed(read_parquet(folder / LOG), manifest.analysis)
    log = ranked_log(logged, gate_findings(logged, manifest).replays, manifest)
    if request.task is not None:
        if request.task not in (tasks := list(log.frame["task"].unique())):
            cause = f"There is no task '{request.task}'."
            raise UserError(cause, suggest(request.task, tasks), folder)
        log = replace(log, frame=log.frame[log.frame["task"] == request.task])
    decision = _Decision(folder, log, manifest, request)
    found = decision.recommendation()
    infos = [manifest.tasks.get(task, TaskInfo()) for task in found.tasks]
    found.headline, found.scope = words.headline(found), words.scope(found, log)
    found.expectation = words.score_sentence(found, found.choice) if found.choice else ""
    found.verdict = [*words.verdict(found), *decision.on_classes(found)]
    found.notes = list(notes_on(found, log, manifest))
    was_run = _STUDY in manifest.files and (folder / _STUDY).is_file()
    if found.choice and was_run and _exports_as_measured(found.choice, infos):
        found.export = _export_command(folder, found, len(manifest.tasks) > 1, request.metric)
    if reads_data:
        check_data(found, folder, manifest)
    return found


class _Decision:
    def __init__(self, folder: Path, log: Log, manifest: Manifest, request: Request) -> None:
        self._log, self._manifest, self._workload = log, manifest, request.workload
        self._goal, self._error_rate = request.goal(log, manifest), manifest.analysis.error_rate
        scalable = scalable_costs(log, manifest)
        # Even without a workload, these give each cost's parts.
        scaled = panels_under(request.workload or Workload(0), log, manifest, scalable)
        judged = scaled if request.workload else panels_of(log, manifest, manifest.on_failure)
        self._tasks = _with_flat_costs(judged, scaled)
        self._panel = _one_panel(self._tasks, manifest, folder)
        self._scaled = _one_panel(scaled, manifest, folder)
        self._parts = {entry.key: entry for entry in self._scaled.entries}
        answers = recorded_answers(folder, log, manifest, self._tasks, request.metric)
        self._evidence, self._infos = Evidence(answers), [own.info for own in answers]
        self._claims = self._claims_in(self._panel, self._evidence)

    def recommendation(self) -> result.Recommendation:
        goal, workload, design = self._goal, self._workload, self._evidence.design
        ranked = _ranked(self._panel, self._claims, goal)
        best = ranked[0] if ranked else None
        rest = [entry for entry in self._panel.entries if entry not in ranked]
        rest.sort(key=lambda entry: (entry.reference, -self._claims[entry.key].value))
        meeting = [self._candidate(entry, best) for entry in ranked]
        utility, *other_utilities = {info.utility for info in self._infos}
        rows, adaptations = self._evidence.rows, workload.adaptations if workload else 1
        has_lines = set(goal.needs) <= set(scalable_costs(self._log, self._manifest))
        utilities = {key: claim.value for key, claim in self._claims.items()}
        volumes = (
            volumes_of(self._scaled, utilities, goal, adaptations)
            if has_lines and goal.needs
            else []
        )
        trials = (trial for task in self._evidence.tasks for trial in task.trials)
        found = result.Recommendation(
            method=best.method if best else None,
            config=best.config if best else None,
            feasible=bool(best),
            tasks=[panel.task for panel in self._tasks],
            utility_name="utility" if other_utilities else utility,
            budgets=dict(goal.budgets),
            target=goal.target,
            cost=goal.cost,
            predictions=workload and workload.predictions,
            adaptations=workload and workload.adaptations,
            choice=meeting[0] if meeting else None,
            runners_up=meeting[1:],
            others=[self._candidate(entry, best) for entry in rest],
            volumes=volumes,
            by_task=list(map(self._task_choice, self._tasks, self._evidence.tasks))
            if len(self._tasks) > 1
            else [],
            basis=result.Basis(
                confidence=self._manifest.analysis.confidence,
                rows=rows,
                classes=self._evidence.classes,
                clusters=rows and int(design.clusters.max()) + 1,
                episodes=int(design.episodes.max()) + 1,
                unit=self._panel.unit,
                hold_outs=self._evidence.deploys,
                learned_from=round(fmean(len(trial.shown) for trial in trials)) or None,
            ),
            units={c: self._unit(c) for entry in self._panel.entries for c in entry.costs},
        )
        if best and goal.target is not None and not reaches(meeting[0].utility.lo, goal.target):
            claim = self._claims[best.key]
            found.remedy = self._remedy(claim.tested, claim.value - goal.target)
        found.sure = _is_sure(found)
        return found

    def on_classes(self, found: result.Recommendation) -> Iterator[str]:
        """What the choice's score hides, on each task of hold-outs."""
        if (choice := found.choice) is None:
            return
        key, rate = (str(choice.method), str(choice.config)), self._error_rate
        for task, answers in zip(found.tasks, self._evidence.tasks, strict=True):
            weak = weak_classes(answers, key, rate)
            said = list(on_classes(weak, len(answers.classes)))
            if said:
                other = ", or choose by `--metric macro_f1`" * (answers.info.utility != "macro_f1")
                said.append(f"If those classes matter, label more of them{other}.")
            if not words.unbeaten_references(found):
                said += on_the_floor(answers, key, rate)
            yield from (f"On {task}: " * bool(found.by_task) + sentence for sentence in said)

    def _claims_in(self, panel: Panel, evidence: Evidence) -> dict[Key, Claim]:
        return evidence.claims([entry.key for entry in contenders(panel)], self._error_rate)

    def _candidate(self, entry: Entry, best: Entry | None) -> result.Candidate:
        claim, (task, *more) = self._claims[entry.key], self._evidence.tasks
        found = result.Candidate(
            method=entry.method,
            config=entry.config,
            knobs=entry.knobs,
            standing=self._goal.standing(_as_option(entry, claim), 0),
            failures=self._panel.failures[entry.key],
            utility=result.Interval(value=claim.value, lo=claim.low, hi=claim.high),
            weak_classes=[] if more else weak_classes(task, entry.key, self._error_rate),
            costs={cost: self._bill(entry, cost) for cost in entry.costs},
        )
        if entry not in contenders(self._panel):
            found.standing = "reference" if entry.reference else "failed"
        if best and entry is not best:
            gap = self._evidence.gap(best.key, entry.key)
            low, high = gap.of_gap(self._error_rate)
            found.gap = result.Interval(value=gap.value, lo=low, hi=high)
            if low <= 0 <= high:
                found.remedy = self._remedy(gap, abs(gap.value))
        return found

    def _bill(self, entry: Entry, cost: str) -> result.Bill:
        mean, scaled = entry.costs[cost], self._parts[entry.key]
        low, high = mean.interval(self._error_rate)
        parts = {once: entry.parts.get(f"{cost}_{once}") for once in ("startup", "offline")}
        if cost in scaled.costs and cost not in FLAT:
            parts["per_adaptation"] = scaled.parts[f"{cost}_adapt"]
            parts["per_prediction"] = scaled.parts[f"{cost}_infer"]
        known = {
            name: own for name, own in parts.items() if own is not None and not math.isnan(own)
        }
        return result.Bill(value=mean.value, lo=low, hi=high, **known)

    def _remedy(self, estimate: Estimate, margin: float) -> result.Remedy:
        growth = growth_to_decide(estimate, margin, self._error_rate)
        if growth is None:
            return result.Remedy(more="neither")
        counts = (len((panel.by_episode or panel).episodes) for panel in self._tasks)
        episodes = _rounded_up(max(counts) * growth.factor)
        if growth.of == "episodes":
            return result.Remedy(more="episodes", episodes=episodes)
        at_hand = {info.dataset["content_hash"]: info.dataset["rows"] for info in self._infos}
        rows = _rounded_up(sum(at_hand.values()) * (growth.factor - 1))
        # A hold-out's queries grow with the rows. Episodes of a fixed size must be added.
        grows = all(info.hold_outs for info in self._infos)
        return result.Remedy(more="rows", rows=rows, episodes=None if grows else episodes)

    def _task_choice(self, panel: Panel, answers: Answers) -> result.TaskChoice:
        ranked = _ranked(panel, self._claims_in(panel, Evidence([answers])), self._goal)
        method, config = ranked[0].key if ranked else (None, None)
        return result.TaskChoice(task=panel.task, method=method, config=config)

    def _unit(self, cost: str) -> result.Unit:
        label, unit = label_of(cost, self._log, self._manifest)
        return result.Unit(label=label, unit=unit)


def _with_flat_costs(judged: list[Panel], scaled: list[Panel]) -> list[Panel]:
    """A failed episode has no latency, which must not hide that of the others."""
    panels = []
    for panel, other in zip(judged, scaled, strict=True):
        entries = [
            replace(entry, costs={c: m for c, m in twin.costs.items() if c in FLAT} | entry.costs)
            for entry, twin in zip(panel.entries, other.entries, strict=True)
        ]
        panels.append(replace(panel, entries=entries))
    return panels


def _one_panel(panels: list[Panel], manifest: Manifest, folder: Path) -> Panel:
    if empty := [panel.task for panel in panels if not panel.entries]:
        raise UserError(
            f"Every episode of {listed(empty)} was excluded, since some config failed on it.",
            "Mend or remove that config, or set `protocol.on_failure: zero`.",
            folder,
        )
    panel = mixture(panels, "overall", manifest) if len(panels) > 1 else panels[0]
    if len(panels) > 1 and all(entry.reference for entry in panel.entries):
        fix = f"Name one with --task: {listed((own.task for own in panels), 12)}."
        raise UserError("No method ran on every task.", fix, folder)
    return panel


def _as_option(entry: Entry, claim: Claim) -> Option:
    return Option(claim.value, {cost: Line(mean.value) for cost, mean in entry.costs.items()})


def _ranked(panel: Panel, claims: Mapping[Key, Claim], goal: Goal) -> list[Entry]:
    entries = contenders(panel)
    return [entries[at] for at in ranking([_as_option(e, claims[e.key]) for e in entries], goal)]


def _is_sure(found: result.Recommendation) -> bool:
    """That the choice meets the goal and, where there is no target, beats each runner-up."""
    if (choice := found.choice) is None or found.remedy:
        return False
    affordable = all(within(choice.costs[c].hi, limit) for c, limit in found.budgets.items())
    unbeaten = not any(rival.remedy for rival in found.runners_up)
    return affordable and (found.target is not None or unbeaten)


def _rounded_up(count: float) -> int:
    """To two digits, since a plan is no more exact than that."""
    step = 10 ** max(0, int(math.log10(max(count, 1))) - 1)
    return math.ceil(count / step) * step


def _exports_as_measured(choice: result.Candidate, infos: list[TaskInfo]) -> bool:
    """`export` fits a classifier once, on real rows in one place."""
    plain = (i.family == "classification" and not (i.simulation or i.continual) for i in infos)
    return all(plain) and "comm_rounds" not in choice.costs


def _export_command(
    folder: Path, found: result.Recommendation, names_task: bool, metric: str | None
) -> str:
    """For a mixture, on its first task."""
    parts = ["carbonbench", "export", str(folder), "--method", str(found.method)]
    parts += ["--config", str(found.config)] * (found.config != "default")
    parts += ["--task", found.tasks[0]] * names_task
    parts += ["--metric", metric] if metric else []
    return shlex.join([*parts, "--out", "model"])
