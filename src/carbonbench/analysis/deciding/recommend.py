"""The config to deploy, from a results folder."""

import math
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from carbonbench.analysis.axes import label_of
from carbonbench.analysis.deciding import result, words
from carbonbench.analysis.deciding.best import Gaps
from carbonbench.analysis.deciding.cheapest import cheapest_as_good
from carbonbench.analysis.deciding.classes import (
    on_classes,
    on_strays,
    on_the_floor,
    weak_classes,
    weakest_classes,
)
from carbonbench.analysis.deciding.evidence import (
    RowEvidence,
    TaskAnswers,
    classifies,
    recorded_answers,
)
from carbonbench.analysis.deciding.notes import notes_on
from carbonbench.analysis.deciding.requirements import Requirements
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
from carbonbench.analysis.reading.log import Log, log_of
from carbonbench.analysis.reading.panels import ConfigResult, Key, Panel, panels_of
from carbonbench.analysis.reading.waiting import if_idle, is_disturbed
from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.policy.recommendation import Line, Option, ranking
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import CONFIG
from carbonbench.stats.claims import Claim
from carbonbench.stats.means import Mean
from carbonbench.stats.new_rows import Estimate, growth_to_decide
from carbonbench.stats.scores import reaches, within


def recommend(
    folder: Path,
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
    wanted = Requirements.checked(budget, target, cost, predictions, adaptations, task, metric)
    results = ResultsFolder(folder)
    manifest, logged = results.manifest, log_of(results)
    log = ranked_log(logged, gate_findings(logged, manifest).replays, manifest)
    if task is not None:
        if task not in (tasks := list(log.frame["task"].unique())):
            raise UserError(f"There is no task '{task}'.", suggest(task, tasks), folder)
        log = replace(log, frame=log.frame[log.frame["task"] == task])
    wanted = wanted.as_measured(log, manifest).as_declared(manifest)
    recommender = _Recommender(results, log, wanted)
    found = recommender.recommendation()
    found.headline, found.scope = words.headline(found), words.scope(found, log)
    if found.choice:
        figure = words.score_sentence(found, found.choice)
        found.expectation = " ".join([figure, *on_strays(recommender.answers)])
    found.verdict = [*words.verdict(found), *recommender.on_classes(found)]
    found.caveat = words.caveat(found)
    found.notes = list(notes_on(found, log, manifest))
    found.export = _export_command(results, found, metric)
    return found


class _Recommender:
    def __init__(self, results: ResultsFolder, log: Log, wanted: Requirements) -> None:
        manifest = results.manifest
        self._log, self._manifest, self._workload = log, manifest, wanted.workload
        self._goal, self._error_rate = wanted.goal(log, manifest), manifest.analysis.error_rate
        self._scalable, self._saves = scalable_costs(log, manifest), wanted.cheapest_as_good
        # Even without a workload, these give each cost's parts.
        scaled = panels_under(wanted.workload or Workload(0), log, manifest, self._scalable)
        judged = scaled if wanted.workload else panels_of(log, manifest, manifest.on_failure)
        self._tasks = _with_flat_costs(judged, scaled)
        self._panel, self._scaled = _one_panel(self._tasks, results), _one_panel(scaled, results)
        self._parts = {entry.key: entry for entry in self._scaled.entries}
        self.answers = answers = recorded_answers(results, log, self._tasks, wanted.metric)
        self._evidence, self._infos = RowEvidence(answers), [own.info for own in answers]
        self._claims = self._claims_in(self._panel, self._evidence)
        self._gaps = Gaps(self._evidence, len(contenders(self._panel)), self._error_rate)
        self._possible = self._possibly_best(self._panel, self._claims, self._gaps)

    def recommendation(self) -> result.Recommendation:
        goal, workload = self._goal, self._workload
        ranked = self._ranked(self._panel, self._evidence, self._claims, self._gaps, self._possible)
        best = ranked[0] if ranked else None
        rest = [entry for entry in self._panel.entries if entry not in ranked]
        rest.sort(key=lambda entry: (entry.reference, -self._claims[entry.key].value))
        meeting = [self._candidate(entry, best) for entry in ranked]
        utility, *other_utilities = {info.utility for info in self._infos}
        choices = map(self._task_choice, self._tasks, self._evidence.tasks)
        found = result.Recommendation(
            method=best.method if best else None,
            config=best.config if best else None,
            feasible=bool(best),
            tasks=[panel.task for panel in self._tasks],
            utility_name="utility" if other_utilities else utility,
            budgets=dict(goal.budgets),
            target=goal.target,
            cheapest_as_good=self._saves,
            cost=goal.cost,
            predictions=workload and workload.predictions,
            adaptations=workload and workload.adaptations,
            choice=meeting[0] if meeting else None,
            runners_up=meeting[1:],
            others=[self._candidate(entry, best) for entry in rest],
            volumes=self._volumes(),
            by_task=list(choices) if len(self._tasks) > 1 else [],
            basis=self._basis(),
            units={c: self._unit(c) for entry in self._panel.entries for c in entry.costs},
        )
        if best and goal.target is not None and not reaches(meeting[0].utility.lo, goal.target):
            claim = self._claims[best.key]
            margin = claim.value - goal.target
            found.remedy = self._remedy(claim.tested, margin, self._error_rate, best.key)
        if best and len(self._tasks) == 1:
            found.weakest_classes = weakest_classes(self._evidence.tasks[0], best.key)
        found.cheapest = self._cheapest(found)
        found.sure = _is_sure(found)
        return found

    def on_classes(self, found: result.Recommendation) -> Iterator[str]:
        """What the choice's score hides, on each task of hold-outs. It fills `cautions` too."""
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
                said += (floor := list(on_the_floor(answers, key, rate)))
                found.cautions += floor
            yield from (f"On {task}: " * bool(found.by_task) + sentence for sentence in said)

    def _ranked(
        self,
        panel: Panel,
        evidence: RowEvidence,
        claims: Mapping[Key, Claim],
        gaps: Gaps,
        possibly_best: Collection[Key],
    ) -> list[ConfigResult]:
        """Those that meet the goal, with the choice first."""
        entries, goal = contenders(panel), self._goal
        options = [_as_option(entry, claims[entry.key]) for entry in entries]
        ranked = [entries[at] for at in ranking(options, goal)]
        if goal.target is not None or not ranked:
            return ranked
        first = gaps.leader([entry.key for entry in ranked if entry.key in possibly_best])
        if self._saves:
            order = {(c.method, c.config): at for at, c in enumerate(self._manifest.configs)}
            prices = {
                entry.key: own.value if (own := entry.costs.get(str(goal.cost))) else math.inf
                for entry in sorted(ranked, key=lambda entry: order.get(entry.key, math.inf))
            }
            task, *more = evidence.tasks
            # Macro-F1 weighs the rare classes itself.
            guards = task.classes and not more and task.info.utility != "macro_f1"
            first = cheapest_as_good(prices, gaps, task if guards else None)
        return sorted(ranked, key=lambda entry: entry.key != first)

    def _possibly_best(self, panel: Panel, claims: Mapping[Key, Claim], gaps: Gaps) -> list[Key]:
        """A config that may be within the budgets is out once one that surely is beats it."""
        entries = sorted(contenders(panel), key=lambda entry: -claims[entry.key].value)

        def fitting(bound: Callable[[Mean, float], float]) -> list[Key]:
            return [
                entry.key
                for entry in entries
                if all(
                    cost in entry.costs
                    and within(bound(entry.costs[cost], self._error_rate), limit)
                    for cost, limit in self._goal.budgets.items()
                )
            ]

        return gaps.unbeaten(fitting(Mean.lower), fitting(Mean.upper))

    def _cheapest(self, found: result.Recommendation) -> result.Cheapest | None:
        able = (own for own in found.candidates if own.standing in ("meets", "under_target"))
        own = min((c for c in able if c.possibly_best), key=found.price, default=None)
        if own is None or found.bill(own) is None:
            return None
        lost = self._gaps.most_lost((str(own.method), str(own.config)), self._possible)
        return result.Cheapest(method=own.method, config=own.config, most_lost=lost)

    def _volumes(self) -> list[result.Volume]:
        needs = set(self._goal.needs)
        if self._saves or not needs or not needs <= set(self._scalable):
            return []
        utilities = {key: claim.value for key, claim in self._claims.items()}
        adaptations = self._workload.adaptations if self._workload else 1
        return volumes_of(self._scaled, utilities, self._goal, adaptations)

    def _basis(self) -> result.Basis:
        evidence = self._evidence
        shown = (len(trial.shown) for task in evidence.tasks for trial in task.trials)
        return result.Basis(
            confidence=self._manifest.analysis.confidence,
            **_sizes(evidence),
            classes=evidence.classes,
            raced=evidence.design.raced,
            unit=self._panel.unit,
            hold_outs=evidence.deploys,
            learned_from=round(fmean(shown)) or None,
        )

    def _claims_in(self, panel: Panel, evidence: RowEvidence) -> dict[Key, Claim]:
        return evidence.claims([entry.key for entry in contenders(panel)], self._error_rate)

    def _candidate(self, entry: ConfigResult, best: ConfigResult | None) -> result.Candidate:
        claim, (task, *more) = self._claims[entry.key], self._evidence.tasks
        found = result.Candidate(
            method=entry.method,
            config=entry.config,
            knobs=entry.knobs,
            standing=self._goal.standing(_as_option(entry, claim), 0),
            failures=self._panel.failures[entry.key],
            **_sizes(self._evidence.of(entry.key)),
            possibly_best=entry.key in self._possible,
            utility=result.Interval(value=claim.value, lo=claim.low, hi=claim.high),
            weak_classes=[] if more else weak_classes(task, entry.key, self._error_rate),
            costs={cost: self._bill(entry, cost) for cost in entry.costs},
        )
        if entry not in contenders(self._panel):
            found.standing = "reference" if entry.reference else "failed"
        if best and entry is not best:
            gap, rate = self._gaps.between(best.key, entry.key), self._gaps.error_rate
            low, high = gap.of_gap(rate)
            found.gap = result.Interval(value=gap.value, lo=low, hi=high)
            if low <= 0 <= high:
                found.remedy = self._remedy(gap, abs(gap.value), rate, best.key, entry.key)
        return found

    def _bill(self, entry: ConfigResult, cost: str) -> result.Bill:
        mean, scaled = entry.costs[cost], self._parts[entry.key]
        low, high = mean.interval(self._error_rate)
        parts = {once: entry.parts.get(f"{cost}_{once}") for once in ("startup", "offline")}
        if cost in scaled.costs and cost not in FLAT:
            parts["per_adaptation"] = scaled.parts[f"{cost}_adapt"]
            parts["per_prediction"] = scaled.parts[f"{cost}_infer"]
        known = {
            name: own for name, own in parts.items() if own is not None and not math.isnan(own)
        }
        idle, disturbed = if_idle(entry, cost, self._manifest), is_disturbed(entry, cost)
        return result.Bill(
            value=mean.value, lo=low, hi=high, if_idle=idle, disturbed=disturbed, **known
        )

    def _remedy(self, estimate: Estimate, margin: float, rate: float, *keys: Key) -> result.Remedy:
        at_hand = sum({i.dataset.content_hash: i.dataset.rows for i in self._infos}.values())
        growth = growth_to_decide(estimate.drawn_from(at_hand), margin, rate)
        if growth is None:
            return result.Remedy(more="neither")
        counts = (len(task.of(*keys).trials) for task in self._evidence.tasks)
        episodes = _rounded_up(max(counts) * growth.factor)
        if growth.of == "episodes":
            return result.Remedy(more="episodes", episodes=episodes)
        rows = _rounded_up(at_hand * (growth.factor - 1))
        # A hold-out's queries grow with the rows. Episodes of a fixed size must be added.
        grows = all(info.hold_outs for info in self._infos)
        return result.Remedy(more="rows", rows=rows, episodes=None if grows else episodes)

    def _task_choice(self, panel: Panel, answers: TaskAnswers) -> result.TaskChoice:
        claims = self._claims_in(panel, evidence := RowEvidence([answers]))
        gaps = Gaps(evidence, len(contenders(panel)), self._error_rate)
        possible = self._possibly_best(panel, claims, gaps)
        ranked = self._ranked(panel, evidence, claims, gaps, possible)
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


def _one_panel(panels: list[Panel], results: ResultsFolder) -> Panel:
    if empty := [panel.task for panel in panels if not panel.entries]:
        raise UserError(
            f"Every episode of {listed(empty)} was excluded, since some config failed on it.",
            "Mend or remove that config, or set `protocol.on_failure: zero`.",
            results.path,
        )
    panel = mixture(panels, "overall", results.manifest) if len(panels) > 1 else panels[0]
    if len(panels) > 1 and all(entry.reference for entry in panel.entries):
        fix = f"Name one with --task: {listed((own.task for own in panels), 12)}."
        raise UserError("No method ran on every task.", fix, results.path)
    return panel


def _as_option(entry: ConfigResult, claim: Claim) -> Option:
    return Option(claim.value, {cost: Line(mean.value) for cost, mean in entry.costs.items()})


def _sizes(evidence: RowEvidence) -> dict[str, Any]:
    clusters = evidence.rows and int(evidence.design.clusters.max()) + 1
    episodes = int(evidence.design.episodes.max()) + 1
    return {"rows": evidence.rows, "clusters": clusters, "episodes": episodes}


def _is_sure(found: result.Recommendation) -> bool:
    """That the choice meets the goal and, where there is no target, that no other may be best."""
    if (choice := found.choice) is None or found.remedy:
        return False
    affordable = all(within(choice.costs[c].hi, limit) for c, limit in found.budgets.items())
    alone = not any(own.possibly_best for own in found.candidates if own is not choice)
    unbeaten = alone and not any(rival.remedy for rival in found.runners_up)
    return affordable and (found.target is not None or unbeaten)


def _rounded_up(count: float) -> int:
    """To two digits, since a plan is no more exact than that."""
    step = 10 ** max(0, int(math.log10(max(count, 1))) - 1)
    return math.ceil(count / step) * step


def _export_command(
    results: ResultsFolder, found: result.Recommendation, metric: str | None
) -> str | None:
    """`export` fits a classifier once, on real rows in one place. Of a mixture, the first task."""
    infos = map(results.manifest.task, found.tasks)
    plain = all(classifies(info) and not (info.simulation or info.continual) for info in infos)
    in_one_place = found.choice and "comm_rounds" not in found.choice.costs
    if not (plain and in_one_place and results.lists(CONFIG)):
        return None
    parts = ["carbonbench", "export", str(results.path), "--method", str(found.method)]
    parts += ["--config", str(found.config)] * (found.config != "default")
    parts += ["--task", found.tasks[0]] * (len(results.manifest.tasks) > 1)
    parts += ["--metric", metric] if metric else []
    return shlex.join([*parts, "--out", "model"])
