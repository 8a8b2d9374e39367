"""What an export says of itself: on the terminal, in its README and in its manifest."""

import textwrap
from collections.abc import Iterator

from carbonbench.core.errors import listed
from carbonbench.core.text import printable
from carbonbench.core.types import Predictions
from carbonbench.deploy.choosing import Choice
from carbonbench.deploy.manifest import Decision, ModelManifest
from carbonbench.deploy.rows import Rows
from carbonbench.deploy.trimming import Trimmed
from carbonbench.episodes.shift_settings import Shift
from carbonbench.methods.base import Method
from carbonbench.study.specs import Cell

_CALLS = {
    "text": '["a text", "another"]',
    "features": "[[0.1, 0.2, ...], ...]",
    "image": '["photo.jpg"]',
    "audio": '["clip.wav"]',
    "image_text": '[("photo.jpg", "its text")]',
}


def examples_in(state: Trimmed, method: Method, is_plugin: bool) -> Iterator[str]:
    if any(prompt.demonstrations for prompt in state.prompts):
        yield "its prompt shows some, word for word"
    elif state.packer.examples:
        yield "its state holds some as they are"
    if state.keeps_vectors:
        yield "its state holds a vector for each"
    if state.keeps_memory:
        yield "it retrieves from a memory, whose rows it holds as they are"
    if method.backbone is not None and method.backbone.quotes_examples:
        yield "its vocabulary holds pieces of their words"
    if is_plugin and not state.packer.examples:
        yield "a plug-in's state may hold them in a form that CarbonBench cannot recognise"


def differences(
    choice: Choice, cell: Cell, rows: Rows, count: int, method: Method, batch_size: int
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
    if method.uses_unlabelled(method.knobs):
        yield "Its knobs use unlabelled examples. It had none, since every row has a label."
    if memory := cell.setup.memory:
        yield (
            f"Its memory '{memory.name}' is the study's. Rows that come from the same data are "
            "now among the fitted rows too, and a disjoint memory offers only other classes."
        )
    if method.is_transductive(method.knobs):
        yield (
            "It is transductive: a prediction depends on the other inputs of the same call, "
            f"which are taken {batch_size:,} at a time."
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


def summary(about: ModelManifest) -> list[str]:
    """One paragraph each."""
    lines = [f"{about.method} [{about.config}] on the task '{about.task}' of '{about.study}'."]
    if about.gate:
        lines.append(_decided(about.gate))
    if about.contains_examples:
        where = "; ".join(about.examples)
        lines.append(f"IT CONTAINS YOUR EXAMPLES: {where}. Share it only as you would the data.")
    else:
        lines.append("It holds no example, only the class names and numbers fitted to the rows.")
    if about.contains_code:
        lines.append("It runs a plug-in's code, so loading it needs trust_code=True.")
    if about.service:
        unlimited = "The key is not in the folder, and no spending limit applies to `predict`."
        lines.append(f"{about.service.sending} {unlimited}")
    for model in about.backbones:
        if "commit" in (identity := model["identity"]) and not model["included"]:
            lines.append(
                f"Loading takes {identity['name']} at revision {identity['commit']} from the "
                "Hugging Face cache, or downloads it."
            )
    return [*lines, *_expected(about), _calibration(about), *about.differences, *_columns(about)]


def _columns(about: ModelManifest) -> Iterator[str]:
    if about.inputs.modality == "text" and len(names := about.inputs.columns) > 1:
        cells = ", ".join(f"row[{name!r}]" for name in names)
        yield (
            f"An input is the columns {', '.join(map(repr, names))} together. Pass a DataFrame "
            f"that has them, or make each text as '\\n'.join([{cells}])."
        )


def loading(about: ModelManifest, path: str) -> str:
    trust = ", trust_code=True" * about.contains_code
    api = f", api={about.service.api!r}" if about.service else ""
    return f"carbonbench.load({path!r}{trust}{api})"


def readme(about: ModelManifest) -> str:
    paragraphs = [textwrap.fill(printable(line), 100) for line in summary(about)]
    usage = (
        "    import carbonbench\n"
        f"    model = {loading(about, 'path/to/this/folder')}\n"
        f"    model.predict({_CALLS[about.inputs.modality]})  # also predict_proba, and classes"
    )
    opening = f"A classifier, exported by CarbonBench {about.software['carbonbench']}."
    return "\n\n".join([opening, usage, *paragraphs]) + "\n"


def _decided(gate: Decision) -> str:
    text = (
        f"At a score of {gate.score:.3g} on these rows, the gate took {gate.method} "
        f"[{gate.config}]. The folder holds only that."
    )
    if (studied := gate.studied_scores) and not studied[0] <= gate.score <= studied[1]:
        text += (
            f" The gate was calibrated on scores from {studied[0]:.3g} to {studied[1]:.3g}, so "
            "this choice is an extrapolation."
        )
    return text


def _expected(about: ModelManifest) -> list[str]:
    if about.expected is None:
        return ["Its score is unknown: no hold-out, of the study or of the export, describes it."]
    if about.expected.source == "study" or about.measured is None:
        return about.expected.sentences
    return [*about.expected.sentences, "The study's figures are of other fits than this one."]


def _calibration(about: ModelManifest) -> str:
    if about.held_out:
        return f"predict_proba is calibrated on {about.held_out.rows:,} held-out rows."
    meaning = "only ranks the classes" if about.gives_scores else "gives its answer a share of 1"
    return f"No rows were held out, so predict_proba is not calibrated: it {meaning}."
