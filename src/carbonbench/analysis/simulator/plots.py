"""Error against further draws and against rank, with the floors that theory gives."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from carbonbench.analysis.simulator.errors import Errors
from carbonbench.analysis.summary import Pane, Plot, Series
from carbonbench.analysis.views.sweeps import name_without

AXES = {"retrieved": "further draws, L", "rank": "rank"}
MOST_PANES = 6
_CAPTION = (
    "Simulated, so it shows nothing about real models. Error is the excess over the best possible, "
    "on test. A floor is what unlimited data would leave. Intervals are in tables/simulator.csv."
)


def simulator_plots(errors: Sequence[Errors]) -> Iterator[Plot]:
    by_task = defaultdict(list)
    for found in errors:
        by_task[found.task].append(found)
    for knob, axis in AXES.items():
        panes = [
            Pane(title=task, x=axis[0].upper() + axis[1:], y="Excess error", series=series)
            for task, own in by_task.items()
            if (series := list(_series(own, knob)))
        ]
        for page, start in enumerate(range(0, len(panes), MOST_PANES), 1):
            yield Plot(
                name=f"simulator-{knob}" + f"-{page}" * (page > 1),
                title=f"Simulator: error against {axis}",
                caption=_CAPTION,
                panes=panes[start : start + MOST_PANES],
            )


def _series(errors: Sequence[Errors], knob: str) -> Iterator[Series]:
    """One for each set of configs that differ in this knob alone, and each distinct floor."""
    sweeps: dict[str, dict[int, Errors]] = defaultdict(dict)
    for found in errors:
        knobs = found.entry.knobs
        if type(knobs.get(knob)) is int:
            others = json.dumps([found.entry.method, knobs | {knob: None}], sort_keys=True)
            sweeps[others][knobs[knob]] = found
    floors: dict[str, dict[int, float]] = defaultdict(dict)
    for sweep in (sweep for sweep in sweeps.values() if len(sweep) > 1):
        x = sorted(sweep)
        entry = sweep[x[0]].entry
        label = name_without(entry, knob)
        yield Series(label=label, x=list(map(float, x)), y=[sweep[at].total for at in x])
        name = "floor" + f" at rank {entry.knobs.get('rank', 0)}" * (knob != "rank")
        name += " without refit" * (entry.knobs.get("refit") is False)
        name += " on the whole input" * (entry.backbone == "identity")
        floors[name] |= {at: shift for at in x if (shift := sweep[at].shift) is not None}
    for name, known in floors.items():
        if any(known.values()):
            x = sorted(known)
            y = [known[at] for at in x]
            yield Series(label=name, x=list(map(float, x)), y=y, style="dashed")
