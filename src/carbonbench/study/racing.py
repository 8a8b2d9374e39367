"""A study's races, replayed from its stored shards.

A round sees only the episodes up to its end, and no time or energy. So the counts follow from the
study alone, whatever else the store holds and however often the run was killed.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from carbonbench.metering.costs import COSTS, PHASES, total
from carbonbench.policy.settings import is_score_entry
from carbonbench.stats.means import Mean
from carbonbench.stats.racing import Entrant, RaceRule
from carbonbench.stats.rules import utility_rule
from carbonbench.stats.settings import Analysis
from carbonbench.study.data_specs import Span
from carbonbench.study.plan import Plan, Run


@dataclass(frozen=True)
class SpanOutcome:
    """One config's, episode by episode."""

    utilities: list[float]
    statuses: list[str]
    counters: list[Mapping[str, float | None]]  # by their columns in the log; none if unmetered


# None where the store lacks the shard or its episodes.
ReadOutcome = Callable[[Run, Span], SpanOutcome | None]


def counts_due(plan: Plan, read: ReadOutcome) -> list[int]:
    """For each run, its episodes after the first round that is not yet stored, or after the last.

    `plan` holds every raced run at the most that it may run.
    """
    by_task = defaultdict(list)
    for run in plan.runs:
        if run.rounds and not run.repeat:
            by_task[run.task].append(run)
    due = {
        (task, run.method, run.config): count
        for task, runs in by_task.items()
        for run, count in zip(runs, _task_counts(plan, runs, read), strict=True)
    }
    return [
        min(run.episodes, due.get((run.task, run.method, run.config), run.episodes))
        if run.split == "test"
        else run.episodes
        for run in plan.runs
    ]


def _task_counts(plan: Plan, runs: list[Run], read: ReadOutcome) -> list[int]:
    study, task, ends = plan.study, runs[0].task, runs[0].rounds
    race, analysis = study.tasks[task].race, study.analysis
    assert race, "only its runs have rounds"
    ranked = {
        name
        for name, entry in study.methods.items()
        if not is_score_entry(name) and entry.role != "reference"
    }
    rivals = [run for run in runs if run.method in {*ranked, analysis.compare_to}]
    sizes = Counter(run.method for run in rivals)
    tested = [at for at, run in enumerate(rivals) if run.method == analysis.compare_to]
    unit = plan.tasks[task].sizes["test"].unit
    rule = RaceRule(
        ends,
        race.tolerance,
        analysis.error_rate,
        max(map(len, analysis.joint_budgets.values()), default=1),
        unit,
        asked=[(own, at) for own in tested for at in range(len(rivals)) if at not in tested],
        # As strict as Holm's first round on the gaps in utility.
        asked_rate=analysis.error_rate / max(1, len(sizes) - 1) / max(sizes.values(), default=1),
        unranked=[at for at in tested if analysis.compare_to not in ranked],
    )
    counts = rule.run([run.episodes for run in rivals], _Observer(plan, rivals, read, unit))
    raced = {(run.method, run.config): n for run, n in zip(rivals, counts, strict=True)}
    # A race cannot judge a gate, whose small gain may come from an action that is poor alone.
    gates = [gate for gate in plan.gates.values() if task in gate.weights]
    members = (m for gate in gates for m in (*gate.actions, *gate.scores, *gate.other_scores))
    raced |= {(member.name, member.config): ends[-1] for member in members}
    return [raced.get((run.method, run.config), ends[0]) for run in runs]


class _Observer:
    """The configs of one task at given counts, as the analysis would see them."""

    def __init__(self, plan: Plan, runs: list[Run], read: ReadOutcome, unit: int) -> None:
        self._plan, self._runs, self._read, self._unit = plan, runs, read, unit
        self._outcomes: list[list[SpanOutcome]] = [[] for _ in runs]
        self._costs = _counted_costs(plan.study.analysis) if plan.study.protocol.metered else []

    def __call__(self, counts: Sequence[int]) -> list[Entrant] | None:
        for run, count, known in zip(self._runs, counts, self._outcomes, strict=True):
            for span in self._plan.spans(run)[len(known) :]:
                if span.stop <= count:
                    if (outcome := self._read(run, span)) is None:
                        return None
                    known.append(outcome)
        return list(map(Entrant, self._utilities(max(counts)), self._known_costs()))

    def _utilities(self, most: int) -> list[Mean]:
        def by_unit(spans: list[list]) -> np.ndarray:
            return np.concatenate(spans).reshape(-1, self._unit)

        statuses = [by_unit([span.statuses for span in own]) for own in self._outcomes]
        # A config that raises on every episode has no result, and so is no rival.
        works = [bool((own != "error").any()) for own in statuses]
        kept, means = np.ones(most // self._unit, bool), []
        if self._plan.study.protocol.on_failure == "exclude":
            for own in (own for own, counted in zip(statuses, works, strict=True) if counted):
                kept[: len(own)] &= (own == "ok").all(axis=1)
        rule = utility_rule(self._plan.study.analysis, raced=True)
        for spans, counted in zip(self._outcomes, works, strict=True):
            values = by_unit([span.utilities for span in spans]).clip(0, 1).mean(axis=1)
            means.append(Mean(values[kept[: len(values)] & counted], rule))
        return means

    def _known_costs(self) -> list[dict[str, np.ndarray]]:
        """A cost that no config has says nothing of their order, unless no other does either."""
        rows = [[row for span in own for row in span.counters] for own in self._outcomes]
        tables = {
            cost: [np.array([_amount(row, cost) for row in own], float) for own in rows]
            for cost in self._costs
        }
        known = [cost for cost, table in tables.items() if np.isfinite(np.concatenate(table)).any()]
        return [{cost: tables[cost][at] for cost in known or tables} for at in range(len(rows))]


def _counted_costs(analysis: Analysis) -> list[str]:
    """Those of the study's axes that are the same in every run. FLOPs stand in for the others."""
    named = {cost for _, cost in analysis.cost_references()} or {"flops", "tokens", "comm_bytes"}
    counted = {cost for cost in named if cost in COSTS and not COSTS[cost].timed}
    counted -= {"peak_gpu_memory_bytes"}
    stand_ins = {"flops", "tokens"} if "usd" in named else {"flops"} if named - counted else set()
    return sorted(counted | stand_ins)


def _amount(row: Mapping[str, float | None], cost: str) -> float | None:
    return row[cost] if cost in row else total(row.get(f"{cost}_{phase}") for phase in PHASES)
