"""Where a method's frontier may flatter it, or do it an injustice."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import listed, suggest
from carbonbench.core.plugins import is_built_in
from carbonbench.methods.base import Method
from carbonbench.methods.common.demonstrations import DRAWN_ORDERS
from carbonbench.methods.common.knobs import BACKBONE, build_knobs
from carbonbench.methods.common.own_arithmetic import own_steps
from carbonbench.methods.registry import LoadedMethod
from carbonbench.study.plan import Run
from carbonbench.study.settings import Study


def untried(runs: list[Run], methods: dict[str, type[Method]]) -> list[str]:
    """Entries of one method count together, as one entry a backbone or a task is common."""
    names, configs = defaultdict(list), defaultdict(list)
    for name, method in methods.items():
        names[method.__qualname__].append(name)
    for run in runs:
        configs[methods[run.method].__qualname__].append(run.knobs)
    return [
        sentence
        for kind, own in names.items()
        for sentence in _untried(listed(own, 3), methods[own[0]], configs[kind])
    ]


def undeclared(methods: Mapping[str, LoadedMethod]) -> list[str]:
    """Those that surely declare nothing. Of any other, only a run can tell."""
    return [
        f"{name}: it declares no FLOPs for its own {listed(sorted(steps))}, so they are unknown "
        "and it is left off that axis. Call `self.context.declare(flops=...)` there, with 0 if it "
        "only calls its backbone."
        for name, method in methods.items()
        if (steps := own_steps(method.cls) - {"prepare"})
        and not any(
            b"declare" in source
            for module, source in method.sources.items()
            if not is_built_in(module)
        )
    ]


def flattered(runs: list[Run]) -> list[str]:
    names = dict.fromkeys(run.method for run in runs if run.split == "dev" and run.cell.training)
    return [
        f"{name}: it learns from the examples that dev episodes are drawn from, so its dev scores, "
        "and any choice made by them, flatter it."
        for name in names
    ]


def without_whole_state(study: Study, runs: list[Run]) -> list[str]:
    backbones = {run.knobs.get(BACKBONE) for run in runs if study.tasks[run.task].has_bottleneck}
    advice = (
        "No config reads the bottleneck's whole state, so its floor may pass for a limit of ridge. "
        "Add `whole_state: {method: ridge, backbone: identity, normalise: false}`."
    )
    return [advice] if backbones and "identity" not in backbones else []


def transductive(runs: list[Run], methods: dict[str, type[Method]]) -> list[str]:
    labels = dict.fromkeys(
        f"{run.method} [{run.config}]"
        for run in runs
        if (method := methods[run.method]).is_transductive(
            build_knobs(method, run.cell.setup.knobs)
        )
    )
    advice = "Each reads all of an episode's queries together, and may do worse on one at a time."
    return [f"Transductive: {listed(labels, 5)}. {advice}"] if labels else []


def unused_revisions(study: Study, file: ConfigFile, runs: list[Run]) -> list[str]:
    """A misspelt name would leave its model unpinned. Inherited pins may well go unused."""
    inherited = (file.base and file.base.data.get("revisions")) or {}
    models = (model for run in runs for model in run.cell.setup.models)
    used = {part.name for model in models for part in model.parts or [model]}
    return [
        f"`revisions` pins '{name}', which no config uses. {suggest(name, used)}"
        for name in study.revisions
        if name not in used and name not in inherited
    ]


def _untried(name: str, method: type[Method], configs: list[dict[str, Any]]) -> Iterator[str]:
    def values(knob: str) -> set[str]:
        return {repr(knobs[knob]) for knobs in configs if knob in knobs}

    if method.main_knob and len(values(method.main_knob)) == 1:
        yield f"{name}: the main knob, `{method.main_knob}`, is not swept. Give it several values."
    if (orders := values("order")) and orders.isdisjoint(map(repr, DRAWN_ORDERS)):
        yield f"{name}: demonstrations come in no random order. Add `order: random` to the grid."
    for knob, dropped in method.parts.items():
        if repr(dropped) not in values(knob):
            yield f"{name}: no config has `{knob}: {dropped}`, so that part's worth is unknown."
