"""Whether a task's settings suit its data: the family, the modality, its blocks and clients."""

from collections.abc import Mapping

from carbonbench.core.block_settings import COLUMNS, whole_blocks
from carbonbench.core.episode import WARM_UP
from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.data.examples import Data
from carbonbench.data.items import Item
from carbonbench.episodes.blocks import BlockSampler
from carbonbench.episodes.federation import FederatedSampler, check_size
from carbonbench.episodes.holdout import units_by_class
from carbonbench.episodes.open_set import OpenSetSampler
from carbonbench.episodes.shift_settings import (
    IMAGE_SHIFTS,
    INPUT_SHIFTS,
    RISING_SHIFTS,
    TEXT_SHIFTS,
)
from carbonbench.families.registry import FAMILIES
from carbonbench.policy.novelty import KEEP
from carbonbench.stats.conformal import rows_to_keep
from carbonbench.study.task import Task


def check_fit(task: Task, name: str, data: Data) -> list[str]:
    """`name` is the family's. Returns warnings."""
    family, modality, shift = FAMILIES[name], data.modality, task.shift
    if family.modalities and modality not in family.modalities:
        cause = f"The {name} family needs {listed(family.modalities)}, but the data is {modality}."
        raise UserError(cause, "Use another family or data set.")
    if family.label_sets and (task.continual or task.federated):
        cause = "Labels' thresholds are fitted on one whole support, which no block or client has."
        raise UserError(cause, "Remove `continual` and `federated`.")
    needs_shots = task.continual or task.federated or task.out_of_scope
    if task.shots == 0 and (needs_shots or not family.labels_are_classes):
        cause = "`shots: 0` is for classification, with no blocks, clients or `out_of_scope`."
        raise UserError(cause, "Give it 1 or more.")
    if task.out_of_scope and not family.ranking_utilities:
        raise UserError(f"`out_of_scope` is for classification, and this is {name}.", "Remove it.")
    if task.utility in family.ranking_utilities and not task.out_of_scope:
        cause = f"The utility '{task.utility}' ranks out-of-scope queries, and the task has none."
        raise UserError(cause, "Give their share, as in `out_of_scope: 0.2`.")
    if task.utility and task.utility not in (known := family.utility_names(task.out_of_scope > 0)):
        cause = f"Unknown utility '{task.utility}' for {name}"
        cause += " with `out_of_scope`." if task.out_of_scope else "."
        raise UserError(cause, suggest(task.utility, known))
    for key in shift.active().severities:
        if key in (*IMAGE_SHIFTS, *TEXT_SHIFTS) and key not in (suited := INPUT_SHIFTS[modality]):
            raise UserError(
                f"The shift '{key}' does not apply to {modality}.",
                f"Use {listed(suited)}, or remove it." if suited else "Remove it.",
            )
    if shift.paraphrase and modality != "text":
        raise UserError(f"No prompt is made of {modality}.", "Remove shift.paraphrase.")
    if family.several_classes and (task.split.later or task.split.topics):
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
    """The descriptions that episodes of these classes show, as their names or beside them."""
    if kind == "permuted" and min(map(len, by_stratum)) < 2:
        raise UserError("A lone class cannot be permuted.", "Use `labels: abstract`.")
    names = sorted({name for classes in by_stratum for name in classes})
    if kind in (None, "true") and data.modality in ("text", "image"):
        return {name: data.descriptions[name] for name in names if name in data.descriptions}
    if kind != "described":
        return {}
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


def check_blocks(task: Task, family: str, pools: Mapping[str, list[Item]], seed: int) -> None:
    """Its ordinary episodes have been found feasible."""
    if task.continual is None:
        return
    for split, episodes in task.episodes_by_split.items():
        try:
            sampler = BlockSampler(pools[split], task, seed, family, task.continual)
            # Only drawing settles whether a block's stages can share their classes and examples.
            for index in (WARM_UP, *range(0, episodes, task.continual.block)):
                sampler.draw(index)
        except UserError as error:
            raise UserError(f"No {split} blocks can be drawn. {error.cause}", error.fix) from None


def check_open_set(task: Task, pool: list[Item], split: str, family: str, seed: int) -> list[str]:
    """Its in-scope rows have been found to give episodes. Returns warnings."""
    if not task.out_of_scope:
        return []
    sampler = OpenSetSampler(pool, task, seed, family, task.out_of_scope)
    sampler.check(split, task.episodes_by_split[split])
    first, needed = sampler.draw(0), rows_to_keep(KEEP)
    labels = [example.label for example in first.support]
    held = units_by_class(labels, first.layout.get("groups") or range(len(labels)))
    if len(held) >= needed or task.utility in FAMILIES[family].ranking_utilities or split != "test":
        return []
    return [
        f"Nothing will be turned away: the threshold needs {needed} held-out examples, and a "
        f"support gives {len(held)}. Raise `shots` or `ways`, or set `utility: auroc`, which "
        "needs no threshold."
    ]


def check_continual(task: Task, family: str) -> None:
    """All that needs no examples."""
    if (continual := task.continual) is None:
        return
    for split, episodes in task.episodes_by_split.items():
        if episodes % continual.block:
            key = "episodes" if split == "test" else f"{split}_episodes"
            raise UserError(
                f"{episodes} {split} episodes are no whole number of blocks of {continual.block}.",
                f"Set {key} to a multiple of it, such as {whole_blocks(episodes, continual)}.",
            )
    drift, gradual = continual.drift, continual.pace == "gradual"
    mistakes = [
        (
            task.federated,
            "The task is both federated and continual.",
            "Keep one of them.",
        ),
        (
            task.stratify,
            "A continual task's statistical unit is the block, so it has no rounds.",
            "Remove `stratify`.",
        ),
        (
            not isinstance(task.queries, int) or not isinstance(task.shots, int),
            "A block's queries must stay clear of all its supports.",
            "Give `shots` and `queries` as numbers.",
        ),
        (
            drift == "shift" and not task.shift.severities.keys() & set(RISING_SHIFTS),
            "The drift is of a shift's severity, but the task has no shift that can rise.",
            f"Give `shift` the severity to reach, for one of {listed(RISING_SHIFTS, 12)}.",
        ),
        (
            drift == "classes" and not FAMILIES[family].labels_are_classes,
            f"Classes can only arrive in classification, and this is {family}.",
            "Choose another `drift`.",
        ),
        (
            drift == "classes" and (task.ways == "all" or (task.variable and task.variable.ways)),
            "Under a drift of classes, `ways` is how many each stage brings.",
            "Give it as one number.",
        ),
        (
            drift in COLUMNS and gradual and FAMILIES[family].several_classes,
            "A gradual drift swaps examples of one class, but a sentence has several.",
            "Use `pace: abrupt`.",
        ),
    ]
    for is_wrong, cause, fix in mistakes:
        if is_wrong:
            raise UserError(cause, fix)


def check_clients(task: Task, pool: list[Item], split: str, family: str, seed: int) -> None:
    if (federation := task.federated) is None:
        return
    kind = FAMILIES[family]
    if federation.partition == "dirichlet" and not kind.one_class_each:
        raise UserError(
            f"Label skew needs one class an example, which {family} does not have.",
            "Use `partition: even` or `domain`.",
        )
    by_domain, domains = federation.partition == "domain", {(i.domain, i.language) for i in pool}
    if by_domain and len(domains) < max(federation.clients, 2):
        if len(domains) == 1:
            cause = f"Clients are to differ by domain, but the {split} split has only one."
            raise UserError(cause, "Name its column in dataset.domain, or use another partition.")
        raise UserError(
            f"There are {federation.clients} clients, but the {split} split has only "
            f"{len(domains)} domains.",
            f"Set `federated.clients` to at most {len(domains)}.",
        )
    counted = not kind.several_classes and task.ways != "all" and not task.natural
    if counted:
        ways = task.way_range[0] if task.way_range and kind.one_class_each else 1
        check_size(ways * task.shot_range[0], federation.clients)
    if by_domain or not counted:  # only drawing settles it
        sampler = FederatedSampler(pool, task, seed, family, federation)
        for index in range(WARM_UP, task.episodes_by_split[split]):
            sampler.draw(index, task.shift.time or task.shift.topic or 0)
