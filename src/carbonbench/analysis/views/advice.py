"""The answers that the page and the terminal open with. For hold-outs they are `recommend`'s."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from carbonbench.analysis.summary import ConfigLine, Overview, Summary
from carbonbench.analysis.wording import (
    capitalised,
    config_name,
    joined,
    knob_texts,
    percent,
    share,
    uncapitalised,
    utility_name,
    with_interval,
)
from carbonbench.core.errors import UserError, counted
from carbonbench.metering.costs import LATENCIES
from carbonbench.results.manifest import Manifest

if TYPE_CHECKING:
    from carbonbench.analysis.deciding.result import Candidate, Recommendation

PREDICTIONS = 1_000_000
_CLOCKED = {"seconds", "usd", *LATENCIES}
_STANDINGS = {
    "unknown_cost": "its cost is unknown",
    "reference": "a reference, not ranked",
    "failed": "failed",
}


def overviews_of(folder: Path, exported: Sequence[str] = ()) -> list[Overview]:
    """Models to deploy come first, and then the benchmark's tasks and their mixture.

    `exported` says what to expect of a model that was judged apart from the study.
    """
    summary, manifest = Summary.read(folder), Manifest.read(folder)
    advised = [_advice(found, manifest, exported) for found in _recommendations(folder, manifest)]
    tasks = {own.task for own in advised}
    if tasks and tasks == set(manifest.tasks):
        return advised
    # An older summary has boards alone.
    stored = summary.overviews or [
        Overview(task=board.task, description=board.description, headline=board.headline)
        for board in summary.boards
    ]
    return [*advised, *(own for own in stored if own.task not in tasks)]


def _recommendations(folder: Path, manifest: Manifest) -> Iterator["Recommendation"]:
    """A user's own task is there to be deployed, and the benchmark's intervals are not for that."""
    volume = PREDICTIONS if manifest.protocol.metered and not manifest.analysis.deploy else None
    for task in (name for name, info in manifest.tasks.items() if info.hold_outs):
        # Other studies need neither pandas nor the statistics.
        from carbonbench.analysis.deciding.recommend import recommend

        with suppress(UserError):  # such as a task whose every episode was excluded
            found = recommend(folder, predictions=volume, task=task)
            if found.candidates and found.basis.rows:
                yield found


def _advice(found: "Recommendation", manifest: Manifest, exported: Sequence[str]) -> Overview:
    task, basis = found.tasks[0], found.basis
    costs = [c for c in dict.fromkeys([found.cost, *found.budgets]) if c and c in found.units]
    utility = capitalised(utility_name(found.utility_name)) + " in the study" * bool(exported)
    # The caveat is on the clock, and stands beside a cost that goes by it.
    timed = _CLOCKED.intersection([*costs, *_billed_costs(found)])
    beside, apart = ([found.caveat], []) if timed else ([], [found.caveat])
    figures = [*(exported or [found.expectation]), _bill(found), *beside]
    sentences = [_stages(found, manifest), *figures, *found.verdict]
    return Overview(
        task=task,
        description=f"{manifest.task(task).description}; {counted(basis.episodes, basis.unit)}",
        headline=found.headline,
        sentences=list(dict.fromkeys(filter(None, sentences))),
        header=["Config", utility, *(found.units[cost].label for cost in costs), "Verdict"],
        lines=[_line(found, own, costs, bool(exported)) for own in found.candidates],
        caption=f"Brackets hold for new rows, at about {percent(basis.confidence)} confidence. "
        + found.scope,
        notes=list(filter(None, [*apart, *found.notes])),
        for_new_rows=True,
    )


def _stages(found: "Recommendation", manifest: Manifest) -> str:
    """What a chosen cascade is made of, which its name does not say."""
    chosen = (c for c in manifest.configs if (c.method, c.config) == (found.method, found.config))
    if not (stages := [config_name(*member) for own in chosen for member in own.members]):
        return ""
    later = ", then to ".join(stages[1:])
    return f"It asks {stages[0]} first, and hands what that is unsure of to {later}."


def _billed_costs(found: "Recommendation") -> list[str]:
    if not (found.choice and found.predictions):
        return []
    clock = "cpu_seconds" if found.cost == "cpu_seconds" else "seconds"
    usual = dict.fromkeys((str(found.cost), "usd", clock, "joules"))
    return [cost for cost in usual if cost in found.choice.costs]


def _bill(found: "Recommendation") -> str:
    from carbonbench.analysis.deciding.words import billed

    if not (found.choice and (costs := _billed_costs(found))):
        return ""
    bills = (
        f"{billed(found, found.choice, cost)} ({uncapitalised(found.units[cost].label)})"
        for cost in costs
    )
    work = counted(found.predictions or 0, "prediction")
    work = f"Adapting once and making {work}" if found.adaptations else f"Making {work}"
    if (found.adaptations, found.predictions) == (0, 1):
        work = "In the study, a prediction"  # An export has a time of its own.
    return f"{work} takes {joined(bills).replace(') (', '; ')}."


def _line(
    found: "Recommendation", own: "Candidate", costs: list[str], is_exported: bool
) -> ConfigLine:
    from carbonbench.analysis.deciding.words import billed

    bills = [billed(found, own, cost) if cost in own.costs else "unknown" for cost in costs]
    is_chosen, utility = own is found.choice, (own.utility.value, own.utility.lo, own.utility.hi)
    if is_chosen:
        verdict = "chosen"
    elif own.standing == "over_budget":
        needs = (billed(found, own, cost) for cost in found.budgets if cost in own.costs)
        verdict = f"over the budget: needs {joined(needs)}"
    else:
        usual = "may be the best" if own.possibly_best else "not the best"
        verdict = _STANDINGS.get(own.standing, usual)
    verdict += f"; failed {counted(own.failures, 'time')}" * bool(own.failures)
    if own.episodes < found.basis.episodes:
        verdict += f"; {counted(own.episodes, found.basis.unit)}"
    # An exported model's own sentence has its one interval.
    bare = is_chosen and is_exported
    return ConfigLine(
        method=str(own.method),
        config=str(own.config),
        cells=[own.name, share(utility[0]) if bare else with_interval(*utility), *bills, verdict],
        utility=(utility[0], utility[0], utility[0]) if bare else utility,
        possibly_best=own.possibly_best and own.standing == "meets",
        named=is_chosen,
        knobs=knob_texts(own.knobs),
    )
