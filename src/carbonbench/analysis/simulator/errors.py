"""Each config's error on a simulated task, split into shift, estimation and optimisation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from carbonbench.analysis.reading.panels import ConfigResult, Panel
from carbonbench.analysis.wording import joined
from carbonbench.results.manifest import Manifest, SimulationInfo

# By name, since a plug-in's class may be anything, and a results folder's code is never run.
REDUCED_RANK = "carbonbench.methods.reduced_rank:ReducedRank"
RIDGE = "carbonbench.methods.ridge:Ridge"
PROBE = "carbonbench.methods.linear_probe:LinearProbe"


@dataclass(frozen=True)
class Errors:
    """In the targets' own units. A part is None where theory or the study does not give it."""

    task: str
    settings: SimulationInfo
    entry: ConfigResult
    total: float
    interval: tuple[float, float]
    shift: float | None
    optimisation: float | None

    @property
    def estimation(self) -> float | None:
        if self.shift is None or self.optimisation is None:
            return None
        return self.total - self.shift - self.optimisation


def errors_of(panels: Sequence[Panel], manifest: Manifest) -> Iterator[Errors]:
    classes = {(info.method, info.config): info.implementation for info in manifest.configs}
    for panel in panels:
        if not (info := manifest.tasks.get(panel.task)) or not (settings := info.simulation):
            continue
        unit, entries = settings.error_unit, [e for e in panel.entries if classes.get(e.key)]
        for entry in entries:
            cls = classes[entry.key]
            low, high = entry.utility.interval(manifest.analysis.error_rate)
            exact = _solved_exactly(entry, [e for e in entries if classes[e.key] == cls], cls)
            yield Errors(
                task=panel.task,
                settings=settings,
                entry=entry,
                total=unit * (1 - entry.utility.value),
                interval=(unit * (1 - high), unit * (1 - low)),
                shift=floor(settings, cls, entry.knobs),
                optimisation=unit * exact.utility.minus(entry.utility).value if exact else None,
            )


def floor(settings: SimulationInfo, cls: str | None, knobs: Mapping[str, Any]) -> float | None:
    """The mean error that is left with unlimited data and an exact solver."""
    whole = knobs.get("backbone") == "identity"
    if cls == REDUCED_RANK:
        refit, rank = knobs["refit"], knobs["rank"]
    elif cls == RIDGE or (cls == PROBE and settings.has_classes):
        if knobs["normalise"] and (whole or knobs["centre"] != "none" or knobs["transductive"]):
            return None  # the truth is not linear in features of unit length
        refit, rank = True, settings.dimension * whole
    else:
        return None
    if settings.has_bottleneck:
        return sum(settings.spectrum[rank:]) + (0.0 if refit else 1.0)  # Wz has variance 1
    if settings.simulator == "subspaces":
        return settings.delta**2 if cls == REDUCED_RANK else 1.0  # the others start from 0
    if refit or rank >= max(settings.ways - 1, 1) or not settings.delta:
        return 0.0
    return None if settings.has_classes else settings.delta**2


def _solved_exactly(
    entry: ConfigResult, alike: Sequence[ConfigResult], cls: str | None
) -> ConfigResult | None:
    if cls in (RIDGE, PROBE):
        return entry
    wanted = entry.knobs | {"steps": None}
    return next((e for e in alike if cls == REDUCED_RANK and e.knobs == wanted), None)


def simulator_cautions(errors: Sequence[Errors]) -> Iterator[str]:
    if not errors:
        return
    tasks = dict.fromkeys(found.task for found in errors)
    yield f"Simulated: {joined(tasks)}. These results show nothing about real models."
    capped = {
        f"{found.entry.name} on {found.task}": None
        for found in errors
        if not found.settings.has_classes and found.entry.utility.values.min() == 0
    }
    if capped:
        yield (
            f"Some episodes failed or reached the greatest error for {joined(capped)}, "
            "so tables/simulator.csv does not give their true error. If none failed, widen `range`."
        )
