"""A labelled memory is more shots. Which configs use it, and which controls the study lacks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from carbonbench.core.errors import listed
from carbonbench.methods.base import Method
from carbonbench.policy.settings import PlannedGate
from carbonbench.study.plan import Run
from carbonbench.study.settings import Study


def uses_extra_labels(run: Run) -> bool:
    memory = run.cell.setup.memory
    return bool(memory and (memory.settings.kind == "labelled" or run.knobs.get("oracle")))


def extra_labels(
    study: Study,
    runs: list[Run],
    methods: dict[str, type[Method]],
    gates: Mapping[str, PlannedGate],
) -> Iterator[str]:
    marked = [run for run in runs if uses_extra_labels(run)]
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
        (tuned, "tuning on the same labels", "the method `retrieved_lora`, with the same knobs"),
    )
    for present, control, fix in controls:
        if lacking := [case for case in asked if case not in present]:
            names = dict.fromkeys(name for case in lacking for name in asked[case])
            cases = (f"`retrieved: {count}` on {task}" for task, count in lacking)
            yield (
                f"{listed(names, 3)}: a control is missing, {control}, for {listed(cases, 3)}. "
                f"So a gain may come from the labels, and not from retrieval. Add {fix}."
            )
