"""Whether a task's settings suit its data's family and modality."""

from collections.abc import Mapping

from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.data.examples import Data
from carbonbench.episodes.shift_settings import IMAGE_SHIFTS, INPUT_SHIFTS, TEXT_SHIFTS
from carbonbench.families.registry import FAMILIES
from carbonbench.study.task import Task


def check_fit(task: Task, name: str, data: Data) -> list[str]:
    """`name` is the family's. Returns warnings."""
    family, modality, shift = FAMILIES[name], data.modality, task.shift
    if family.modalities and modality not in family.modalities:
        cause = f"The {name} family needs {listed(family.modalities)}, but the data is {modality}."
        raise UserError(cause, "Use another family or data set.")
    if task.utility and task.utility not in family.utilities:
        cause = f"Unknown utility '{task.utility}' for {name}."
        raise UserError(cause, suggest(task.utility, family.utilities))
    for key in shift.active().severities:
        if key in (*IMAGE_SHIFTS, *TEXT_SHIFTS) and key not in (suited := INPUT_SHIFTS[modality]):
            raise UserError(
                f"The shift '{key}' does not apply to {modality}.",
                f"Use {listed(suited)}, or remove it." if suited else "Remove it.",
            )
    if shift.paraphrase and modality != "text":
        raise UserError(f"No prompt is made of {modality}.", "Remove shift.paraphrase.")
    if name == "tagging" and (task.split.later or task.split.topics):
        cause = "A time or topic shift swaps examples of one class, but a sentence has several."
        raise UserError(cause, "Make that column the domain, under regime: cross_domain.")
    if family.has_classes:
        return []
    about_classes = {
        "regime: cross_label": task.regime == "cross_label",
        "shift.labels": shift.active().labels,
        "variable.ways": task.variable and task.variable.ways,
        "variable.imbalance": task.variable and task.variable.imbalance,
    }
    for setting in filter(about_classes.get, about_classes):
        raise UserError(f"`{setting}` needs classes, and {name} has none.", "Remove it.")
    unused = f"`ways` is ignored, since {name} has no classes. Shots and queries count per episode."
    return [unused] if "ways" in task.model_fields_set and not task.natural else []


def check_renaming(kind: str | None, by_stratum: list[list[str]], data: Data) -> Mapping[str, str]:
    """The descriptions that episodes of these classes show."""
    if kind == "permuted" and min(map(len, by_stratum)) < 2:
        raise UserError("A lone entity type cannot be permuted.", "Use `labels: abstract`.")
    if kind != "described":
        return {}
    names = sorted({name for classes in by_stratum for name in classes})
    if lacking := [repr(name) for name in names if not data.descriptions.get(name)]:
        raise UserError(
            f"Classes are to be described, but there is no description of {listed(lacking)}.",
            "Name a table of classes and their descriptions in dataset.descriptions.",
        )
    described: dict[str, str] = {}
    for name in names:
        if (first := described.setdefault(data.descriptions[name], name)) != name:
            cause = f"The classes '{first}' and '{name}' have the same description."
            raise UserError(cause, "Give each its own, in dataset.descriptions.")
    return {name: description for description, name in described.items()}
