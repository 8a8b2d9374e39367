"""What an export must tell its user: which examples it holds, and how it differs from the study."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from carbonbench.backbones.runtimes import TORCH
from carbonbench.core.errors import listed
from carbonbench.core.types import Predictions
from carbonbench.deploy.choosing import ChosenConfig
from carbonbench.deploy.rows import TaskRows
from carbonbench.deploy.trimming import Trimmed
from carbonbench.episodes.shift_settings import Shift
from carbonbench.families.registry import FAMILIES
from carbonbench.methods.base import KnobValues, Method
from carbonbench.methods.common.knobs import RUNTIME
from carbonbench.runtime.predict import NGrams, Sparse, Term
from carbonbench.study.specs import Cell


def examples_in(state: Trimmed, method: Method, is_plugin: bool) -> Iterator[str]:
    if any(prompt.demonstrations for prompt in state.prompts):
        yield "its prompt shows some, word for word"
    elif state.packer.examples:
        yield "its state holds some as they are"
    if state.keeps_vectors:
        yield "its state holds a vector for each"
    if state.keeps_memory:
        yield "it retrieves from a memory, whose rows it holds as they are"
    yield from examples_in_parts(state.packer.objects, method)
    if is_plugin and not state.packer.examples:
        yield "a plug-in's state may hold them in a form that CarbonBench cannot recognise"


def examples_in_parts(parts: Sequence[object], method: Method) -> Iterator[str]:
    stored = [part.stored for part in parts if isinstance(part, Term)]
    if any(isinstance(rows, np.ndarray) for rows in stored):
        yield "its head holds a vector for each"
    if any(isinstance(rows, Sparse) for rows in stored):
        yield "its head holds each one's n-grams, from which its words can be read"
    quotes = method.backbone is not None and method.backbone.quotes_examples
    if quotes or any(isinstance(part, NGrams) for part in parts):
        yield "its vocabulary holds pieces of their words"


def lone_rows(rows: TaskRows, has_means: bool) -> Iterator[str]:
    family = FAMILIES[rows.family]
    names, none = [*rows.classes, "no label"], [len(rows.classes)]
    sizes = Counter(at for label in rows.support.labels for at in family.indices_in(label) or none)
    if has_means and (lone := [names[at] for at in sorted(sizes) if sizes[at] == 1]):
        yield f"the mean of a class with one row ({listed(lone, 3)}) is that row's vector"


def differences(
    choice: ChosenConfig, cell: Cell, rows: TaskRows, count: int, method: Method, batch_size: int
) -> Iterator[str]:
    """`count` is how many rows were fitted."""
    task = choice.plan.tasks[choice.task]
    share = "all" if count == rows.available else f"{count:,} of the"
    draws = task.draws["test"]
    few_shot = (
        " More rows tend to help, more classes to hurt, and the knobs were not tuned for this size."
    )
    yield (
        f"It was fitted on {share} {rows.available:,} distinct rows and chooses among all "
        f"{len(rows.classes):,} classes. The study's episodes were: {task.description}."
        + few_shot
        * (not draws.sampling.natural)
    )
    if kept_back := len(rows.items) - count:
        yield f"{kept_back:,} rows were kept back to judge its prompt. --no-holdout uses them too."
    if shifts := dropped_shifts(draws.shift):
        yield f"The episodes were shifted ({listed(shifts)}). It was fitted without that."
    if draws.track != "independent":
        yield f"The episodes ran on the {draws.track} track. It was fitted once, in one place."
    if method.uses_unlabelled(method.knobs) and not rows.support.unlabelled:
        yield "Its knobs use unlabelled examples. It had none, since every row has a label."
    for memory in cell.setup.memories:
        yield (
            f"Its memory '{memory.name}' is the study's. Rows that come from the same data are "
            "now among the fitted rows too, and a disjoint memory offers only other classes."
        )
    if method.is_transductive(method.knobs):
        yield (
            "It is transductive: a prediction depends on the other inputs of the same call, "
            f"which are taken {batch_size:,} at a time."
        )


def on_the_runtime(studied: KnobValues, exported: KnobValues, is_tuned: bool) -> Iterator[str]:
    then, now = (knobs.get(RUNTIME, TORCH) for knobs in (studied, exported))
    if then != now:
        how = "was tuned and then converted" if is_tuned else "was converted before the fit"
        yield (
            f"It runs on {now}, and the study ran it on {then}, so the study's scores and costs "
            "are not this model's." + f" Its encoder {how}." * (now != TORCH)
        )


def dropped_shifts(shift: Shift) -> list[str]:
    """Of all shifts, only described labels are a choice that a deployment can make too."""
    kept = {"labels": None} if shift.labels == "described" else {}
    return shift.model_copy(update=kept).active().describe()


def on_the_prompt(state: Trimmed, sample: Predictions, is_hosted: bool) -> Iterator[str]:
    """A prompt that waits for its queries is not in the state, but `sample` went through one."""
    shorter = "The knob `demos`, or --shots, shortens it."
    if not (prompts := state.prompts):
        if (sample.artefacts or {}).get("dropped_demonstrations"):
            yield f"Its prompt has no room for some of its examples, and is slow. {shorter}"
        return
    shown, left_out = len(prompts[0].demonstrations), prompts[0].left_out
    if is_hosted:
        yield f"Every request pays for a prompt of {shown:,} examples. {shorter}"
    elif left_out:
        yield (
            f"Its prompt has room for {shown:,} examples, and leaves out {left_out:,}. Each input "
            f"displaces the last few, and a full prompt is slow. {shorter}"
        )
