"""What planning adds, and refuses, for a method that is made of other entries."""

import re
from collections.abc import Sequence

from carbonbench.core.errors import UserError
from carbonbench.methods.base import Method
from carbonbench.methods.common.knobs import build_knobs
from carbonbench.methods.common.members import Composite
from carbonbench.study.specs import Setup


def check_member(name: str, method: type[Method], setups: Sequence[Setup]) -> None:
    if not method.answers_queries:
        raise UserError(f"'{name}' scores a shift, and predicts nothing.", "List another entry.")
    if any(method.is_transductive(build_knobs(method, setup.knobs)) for setup in setups):
        raise UserError(
            f"'{name}' is transductive, and here it would see only some of the queries.",
            "List an entry that answers each query by itself.",
        )


def composed(own: Setup, method: type[Composite], members: Sequence[Setup]) -> Setup:
    """It is frozen if all its members are, and otherwise none of them runs as frozen."""
    if not (frozen := all(member.frozen for member in members)):
        members = [
            member.keyed_by({"meter_support": False}, frozen=False, looks_up_support=False)
            for member in members
        ]
    on_torch = (m for m in members if m.backbone and m.backbone.uses_torch)
    on_gpu = (member for member in members if member.hardware.device == "cuda")
    hardware = next(on_gpu, next(on_torch, own)).hardware
    keyed = {
        "knobs": {k: v for k, v in own.keyed["knobs"].items() if k != method.member_knob},
        "members": [member.keyed for member in members],
        "hardware": hardware.model_dump(exclude_defaults=True),
    }
    looks_up = any(member.looks_up_support for member in members)
    changes = {"hardware": hardware, "frozen": frozen, "looks_up_support": looks_up}
    return own.keyed_by(keyed, members=list(members), **changes)


def label_with(label: str, members: Sequence[tuple[str, str]]) -> str:
    """`members` are the names and labels of those with several configs: `probe.C=10`."""
    parts = [f"{name}.{part}" for name, own in members for part in re.split(r", (?=\w+=)", own)]
    return ", ".join([label] * (label != "default" or not parts) + parts)
