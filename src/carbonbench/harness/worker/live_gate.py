"""From a frozen gate and the cells of its parts to one method."""

from typing import Any

from carbonbench.backbones.base import Backbone
from carbonbench.core.errors import UserError
from carbonbench.harness.worker.building import ready_method
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.common.live_gate import LiveGate
from carbonbench.methods.registry import load_method
from carbonbench.policy.frozen import FrozenGate
from carbonbench.policy.members import Member
from carbonbench.policy.rules import fitted_by, read_by, taken_by
from carbonbench.study.plan import Plan
from carbonbench.study.specs import Cell


def build_live_gate(
    gate: FrozenGate, config: str, plan: Plan, task: str, ledger: Ledger
) -> LiveGate:
    """With the artefacts and memories that the study stored for this task.

    Frozen parts that share a pass share a backbone. Any other has its own, so that no adapter is
    ever in another part's way. Equal frozen weights are held once.
    """
    rule, backbones = gate.rule(config), dict[str, Backbone]()
    seen: dict[tuple[str, str], Any] = {}

    def ready(member: Member) -> Any:
        cell = _cell(gate, member, plan, task)
        frozen = "trainable" not in load_method(cell.setup.method).cls.needs
        name = member.first_pass if frozen else None
        method = ready_method(cell, ledger, backbones.get(name or ""))
        if name:
            backbones[name] = method.backbone
        _share_weights(method.backbone, seen)
        return method

    scores = {at: ready(gate.scores[at]) for at in read_by(rule, len(gate.scores))}
    actions = {}
    for at in sorted({*taken_by(rule), *fitted_by(rule)}):
        own = (job.action for s, job in scores.items() if gate.scores[s].fits(gate.actions[at]))
        actions[at] = next(own, None) or ready(gate.actions[at])
    return LiveGate(gate, config, scores, actions, next(iter(actions.values())).context)


def _cell(gate: FrozenGate, member: Member, plan: Plan, task: str) -> Cell:
    if member.method is None:
        cause = f"The gate '{gate.name}' was calibrated on a log that does not name its methods."
        raise UserError(cause, "Run it as a study.")
    for run in plan.runs:
        if (run.task, run.method, run.knobs) == (task, member.name, member.knobs):
            return run.cell
    raise UserError(
        f"The gate '{gate.name}' was calibrated with {member.name} [{member.config}], which the "
        f"study does not run on '{task}'.",
        "Choose one of the gate's tasks. If the study has changed, run it again.",
    )


def _share_weights(backbone: Any, seen: dict[tuple[str, str], Any]) -> None:
    """Lets its frozen weights lie where equal ones of earlier backbones do."""
    for part in getattr(backbone, "parts", ()) or [backbone]:
        for name, weight in part.model.named_parameters() if hasattr(part, "model") else ():
            if not weight.requires_grad:
                # Peft moves a layer that it adapts to `base_layer`.
                first = seen.setdefault((part.name, name.replace(".base_layer", "")), weight)
                if first.dtype == weight.dtype and first.equal(weight):
                    weight.data = first.data
