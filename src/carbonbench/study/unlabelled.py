"""Configs that read the unlabelled support: whether they can, and whether they have a control."""

from collections.abc import Iterator
from typing import Any

from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core.errors import listed
from carbonbench.families.base import PROMPTING
from carbonbench.methods.base import Method
from carbonbench.methods.common.knobs import BACKBONE, build_knobs
from carbonbench.methods.common.regularisers import regulariser_of
from carbonbench.study.plan import Run
from carbonbench.study.suitability import Pairing, is_prompted


def check_unlabelled(pairing: Pairing, knobs: Any, backbone: BackboneSpec | None) -> None:
    if not pairing.method.uses_unlabelled(knobs):
        return
    if not pairing.task.draws["test"].sampling.unlabelled:
        reason = "it reads unlabelled inputs, and the task offers none"
        raise pairing.refusal(reason, "`unlabelled: 10` on the task")
    prompted = backbone and is_prompted(backbone.capabilities)
    if prompted and regulariser_of(knobs) and pairing.family.capabilities[PROMPTING] != "score":
        reason = (
            "a regulariser reads the scores of given answers, and here the model writes its own"
        )
        raise pairing.refusal(reason, "`regulariser: none`")


def uncontrolled(runs: list[Run], methods: dict[str, type[Method]]) -> Iterator[str]:
    """A control is the same method, backbone and task, under any entry's name."""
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
