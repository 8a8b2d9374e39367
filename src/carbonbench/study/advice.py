"""Where a method's frontier may flatter it, or do it an injustice."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import listed, suggest
from carbonbench.methods import suggestions
from carbonbench.methods.base import Method
from carbonbench.methods.common.knobs import BACKBONE, build_knobs
from carbonbench.methods.common.own_arithmetic import own_steps
from carbonbench.methods.registry import LoadedMethod
from carbonbench.policy.settings import PlannedGate, is_gain_entry
from carbonbench.study.hosted import hosted_advice
from carbonbench.study.plan import Run
from carbonbench.study.settings import Study

Methods = Mapping[str, type[Method]]  # by the names of their entries


def advise(
    study: Study,
    file: ConfigFile,
    runs: list[Run],
    loaded: Mapping[str, LoadedMethod],
    gates: Mapping[str, PlannedGate],
) -> Iterator[str]:
    # What holds of an action's `gain` is said of the action.
    runs = [run for run in runs if not is_gain_entry(run.method)]
    loaded = {name: method for name, method in loaded.items() if not is_gain_entry(name)}
    methods = {name: method.cls for name, method in loaded.items()}
    yield from _unused_revisions(study, file, runs)
    if not study.analysis.deploy:  # One model is wanted there, and no method's frontier.
        yield from _untried(runs, methods)
    yield from undeclared(loaded)
    yield from _flattered(runs)
    yield from _metered_for_lack_of_needs(study, runs, methods)
    backbones = {run.knobs.get(BACKBONE) for run in runs if study.tasks[run.task].has_bottleneck}
    if backbones and "identity" not in backbones:
        yield suggestions.WHOLE_STATE
    yield from hosted_advice(study, runs)
    yield from _transductive(runs, methods)
    yield from _uncontrolled(runs, methods)
    yield from _extra_labels(study, runs, methods, gates)


def _untried(runs: list[Run], methods: Methods) -> Iterator[str]:
    """Entries of one method count together, as one entry a backbone or a task is common."""
    names, configs = defaultdict(list), defaultdict(list)
    for name, method in methods.items():
        names[method.__qualname__].append(name)
    for run in runs:
        configs[methods[run.method].__qualname__].append(run.knobs)
    for kind, own in names.items():
        for sentence in methods[own[0]].untried(configs[kind]):
            yield f"{listed(own, 3)}: {sentence}"


def undeclared(methods: Mapping[str, LoadedMethod]) -> list[str]:
    """Those that surely declare nothing. Of any other, only a run can tell."""
    return [
        f"{name}: it declares no FLOPs for its own {listed(sorted(steps))}, so they are unknown "
        "and it is left off that axis. Call `self.context.declare(flops=...)` there, with 0 if it "
        "only calls its backbone."
        for name, method in methods.items()
        if (steps := own_steps(method.cls) - {"prepare"})
        and not any(b"declare" in source for source in method.sources.values())
    ]


def _metered_for_lack_of_needs(study: Study, runs: list[Run], methods: Methods) -> list[str]:
    if (metered := study.protocol.metered) == "all":
        return []
    names = dict.fromkeys(
        run.method
        for run in runs
        if run.metered is None
        and run.episodes > metered
        and run.cell.draws.track == "independent"
        and not (run.members or methods[run.method].needs_with(run.knobs))
    )
    return [
        f"{name}: it declares no `needs`, so all its episodes are metered. If it only embeds, "
        'declare `needs = ("embed",)`, and if it runs no model, `model_free = True`.'
        for name in names
    ]


def _flattered(runs: list[Run]) -> list[str]:
    names = dict.fromkeys(run.method for run in runs if run.split == "dev" and run.cell.training)
    return [
        f"{name}: it learns from the examples that dev episodes are drawn from, so its dev scores, "
        "and any choice made by them, flatter it."
        for name in names
    ]


def _transductive(runs: list[Run], methods: Methods) -> list[str]:
    labels = dict.fromkeys(
        f"{run.method} [{run.config}]"
        for run in runs
        if (method := methods[run.method]).is_transductive(
            build_knobs(method, run.cell.setup.knobs)
        )
    )
    advice = "Each reads all of an episode's queries together, and may do worse on one at a time."
    return [f"Transductive: {listed(labels, 5)}. {advice}"] if labels else []


def _unused_revisions(study: Study, file: ConfigFile, runs: list[Run]) -> list[str]:
    """A misspelt name would leave its model unpinned. Inherited pins may well go unused."""
    inherited = (file.base and file.base.data.get("revisions")) or {}
    models = (model for run in runs for model in run.cell.setup.models)
    used = {part.name for model in models for part in model.parts or [model]}
    return [
        f"`revisions` pins '{name}', which no config uses. {suggest(name, used)}"
        for name in study.revisions
        if name not in used and name not in inherited
    ]


def _uncontrolled(runs: list[Run], methods: Methods) -> Iterator[str]:
    """For configs that read the unlabelled support, a control is the same method, backbone and
    task, under any entry's name."""
    reading, controls = [], set()
    for run in runs:
        method = methods[run.method]
        case = method.__qualname__, repr(run.knobs.get(BACKBONE)), run.task
        if method.uses_unlabelled(build_knobs(method, run.cell.setup.knobs)):
            reading.append((run.method, case))
        else:
            controls.add(case)
    if names := dict.fromkeys(name for name, case in reading if case not in controls):
        yield (
            f"{listed(names, 3)}: no config of the same method and backbone leaves the unlabelled "
            "inputs out, so their worth is unknown. Add one."
        )


def _extra_labels(
    study: Study, runs: list[Run], methods: Methods, gates: Mapping[str, PlannedGate]
) -> Iterator[str]:
    """A labelled memory is more shots. Which configs use it, and which controls the study lacks."""
    marked = [
        run
        for run in runs
        if (memory := run.cell.setup.memory)
        and (memory.settings.kind == "labelled" or run.knobs.get("oracle"))
    ]
    # A simulator's further draws are random extra shots already, and so need no control.
    further = [r for r in runs if study.tasks[r.task].simulator and r.knobs.get("retrieved")]
    configs = {(run.method, run.config) for run in (*marked, *further)}
    if not (users := list(dict.fromkeys(run.method for run in (*marked, *further)))):
        return
    for name, gate in gates.items():
        users += [name] * any((action.name, action.config) in configs for action in gate.actions)
    yield (
        f"Extra labels: {listed(users, 8)}. A labelled memory is more shots, so these are not "
        "few-shot on equal terms with the other methods. The column `extra_labels` counts them."
    )
    asked, drawn, tuned = defaultdict(list), set(), set()
    for run in marked:
        count = run.knobs.get("retrieved")
        if getattr(methods[run.method], "tunes_on_retrieved", False):
            tuned.add((run.task, count))
        elif run.knobs.get("keys_from") == "none":
            drawn.add((run.task, count))
        elif count and not run.knobs.get("oracle"):
            asked[run.task, count].append(run.method)
    controls = (
        (drawn, "as many random extra shots", "`keys_from: none` to its grid"),
        (tuned, "tuning on the same labels", suggestions.TUNED_ON_RETRIEVED),
    )
    for present, control, fix in controls:
        if lacking := [case for case in asked if case not in present]:
            names = dict.fromkeys(name for case in lacking for name in asked[case])
            cases = (f"`retrieved: {count}` on {task}" for task, count in lacking)
            yield (
                f"{listed(names, 3)}: a control is missing, {control}, for {listed(cases, 3)}. "
                f"So a gain may come from the labels, and not from retrieval. Add {fix}."
            )
