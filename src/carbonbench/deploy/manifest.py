"""An export's `manifest.json` and `README.txt`: what the model is, and each file's hash."""

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel
from typing_extensions import TypedDict

from carbonbench.analysis.wording import amount
from carbonbench.core.errors import UserError
from carbonbench.core.files import write_text
from carbonbench.core.hashing import file_sha256
from carbonbench.core.text import printable
from carbonbench.deploy.destination import README, files_under
from carbonbench.deploy.inputs import raising
from carbonbench.families.registry import DEFAULT_FAMILY
from carbonbench.families.thresholds import Thresholds
from carbonbench.policy.abstention import Abstention
from carbonbench.policy.handover import ERROR_RATE
from carbonbench.runtime.predict import FORMAT, MANIFEST, MODEL, checksum, read_manifest
from carbonbench.runtime.predict import InputForm as InputForm

_CALLS = {
    "text": '["a text", "another"]',
    "features": "[[0.1, 0.2, ...], ...]",
    "image": '["photo.jpg"]',
    "audio": '["clip.wav"]',
    "image_text": '[("photo.jpg", "its text")]',
}


class ServiceAddress(BaseModel):
    """Of a hosted model."""

    api: str
    key_env: str | None

    @property
    def sending(self) -> str:
        key = f", with the key in the variable {self.key_env}" * bool(self.key_env)
        return f"Each prediction sends its input and the whole prompt to {self.api}{key}."


class GateDecision(BaseModel):
    """The action that a gate took most often, on supports that were drawn from the rows."""

    method: str
    config: str
    votes: int = 1
    supports: int = 1
    # The median of a score that it read, if any: one that lies beyond dev's, or else the first.
    score: float | None = None
    score_name: str = "score"
    studied_scores: tuple[float, float] | None = None  # the least and the most, on dev

    @property
    def extrapolates(self) -> bool:
        studied = self.studied_scores
        return bool(
            studied and self.score is not None and not studied[0] <= self.score <= studied[1]
        )

    def __str__(self) -> str:
        text = "On these rows"
        if self.supports > 1:
            text = f"On {self.votes} of {self.supports} supports like the study's, from these rows,"
        text += f" the gate took {self.method} [{self.config}]. The folder holds only that."
        if self.extrapolates and (studied := self.studied_scores):
            text += (
                f" Its {self.score_name} was {self.score:.3g}, and from {studied[0]:.3g} to "
                f"{studied[1]:.3g} when it was calibrated, so this choice is an extrapolation."
            )
        return text


class StageShare(BaseModel):
    method: str
    config: str
    share: float | None  # of the held-out rows, which it answered. None: it is not in the model.


class Staging(BaseModel):
    """What a cascade came to on all rows."""

    stages: list[StageShare]
    tolerance: float
    rows: int  # what its held-out rows were worth
    rows_needed: int

    def __str__(self) -> str:
        *early, last = self.stages
        loss = f"at most {100 * self.tolerance:g}% of accuracy"
        if self.rows < self.rows_needed:
            return (
                f"Its last stage, {last.method}, answers everything: showing a loss of {loss} "
                f"takes {self.rows_needed:,} unrelated rows, and it could hold out {self.rows:,}."
            )
        if all(own.share is None for own in early):
            return f"Its last stage, {last.method}, answers everything: no other was sure enough."
        shares = ", ".join(f"{own.method} {own.share or 0:.0%}" for own in self.stages)
        return (
            f"Refitted on all rows, it expects its stages to answer: {shares}. With "
            f"{1 - ERROR_RATE:.0%} confidence it loses {loss} against {last.method} alone."
        )


class UsedBackbone(TypedDict):
    name: str
    identity: dict[str, Any]  # as in its `BackboneSpec`
    included: bool  # in the folder


class Measured(BaseModel):
    """The study's figures for this config, which are those of its episodes."""

    episodes: int
    failures: int
    shape: str
    utility: str
    value: float
    lo: float | None
    hi: float | None
    confidence: float
    queries: int  # in an episode, on average


class Expected(BaseModel):
    """The model's score on new rows like those that it was fitted on."""

    utility: str
    value: float
    lo: float
    hi: float
    confidence: float
    source: Literal["study", "export"]  # whose hold-outs it rests on
    sentences: list[str]  # in words, with the classes that it may lose


class HeldOut(BaseModel):
    """The plain count on the rows that calibrated it."""

    rows: int
    refitted: bool  # without them. Otherwise they are rows that its prompt does not show.
    accuracy: float
    lo: float
    hi: float


class Speed(BaseModel):
    """In seconds, for one input a request, on one thread of the machine that exported it."""

    latency_p50: float
    latency_p95: float
    idle_p50: float | None = None  # the median CPU time, where the machine was busy

    def __str__(self) -> str:
        median, tail = (amount(1000 * own) for own in (self.latency_p50, self.latency_p95))
        text = f"A prediction takes {median} ms, and {tail} ms at the 95th percentile."
        if self.idle_p50:
            idle = amount(1000 * self.idle_p50)
            text += f" The machine was busy, and would otherwise take about {idle} ms."
        return text


class MoreLabels(BaseModel):
    rows: int  # to label, which doubles them
    gain: float  # of utility, by extrapolation
    sentence: str


LabelType = Literal["str", "int", "float", "bool"]


class ModelManifest(BaseModel):
    kind: Literal["carbonbench model"] = "carbonbench model"
    format: int = FORMAT
    study: str
    task: str
    family: str = DEFAULT_FAMILY
    method: str
    config: str
    knobs: dict[str, Any]
    gate: GateDecision | None = None
    staging: Staging | None = None
    backbones: list[UsedBackbone]
    classes: list[str]
    label_type: LabelType = "str"  # in which it gives them
    inputs: InputForm
    rows: int
    data: str  # the hash of its content
    seed: int
    device: str
    precision: str
    batch_size: int
    contains_examples: bool
    examples: list[str]  # in words: where they are
    contains_code: bool
    service: ServiceAddress | None
    expected: Expected | None = None
    measured: Measured | None
    speed: Speed | None = None
    more_labels: MoreLabels | None = None
    held_out: HeldOut | None
    gives_scores: bool  # or else bare labels
    temperature: float  # divides the scores, before the softmax
    temperatures: list[float] = []  # in its place, by the class that wins
    thresholds: Thresholds | None = None  # for label sets
    abstention: Abstention | None = None
    differences: list[str]  # in words: how this fit differs from what was measured
    software: dict[str, str]
    check: list[list[float]] = []  # its probabilities for made-up inputs
    files: dict[str, str] = {}  # the SHA-256 of each, but for this one and the README

    @classmethod
    def read(cls, folder: Path) -> "ModelManifest":
        """Of a folder that is whole."""
        with raising(UserError):
            return cls.model_validate(read_manifest(folder))

    @property
    def is_portable(self) -> bool:
        return MODEL in self.files

    def write(self, folder: Path) -> None:
        """With the README. It lists the files that are there now."""
        names = sorted(files_under(folder) - {MANIFEST, README})
        self.files = {name: file_sha256(folder / name) for name in names}
        data = self.model_dump(mode="json")
        signed = data | {"checksum": checksum(data)}
        write_text(folder / MANIFEST, json.dumps(signed, indent=2) + "\n")
        opening = f"A classifier, exported by CarbonBench {self.software['carbonbench']}."
        call = f"predict({_CALLS[self.inputs.modality]})"
        usage = (
            "    import carbonbench\n"
            f"    model = {self.loading('path/to/this/folder')}\n"
            f"    model.{call}  # also predict_proba, answers and classes"
        )
        if self.is_portable:
            usage += (
                "\n\nOr in this folder, after `pip install -r requirements.txt` alone:\n\n"
                f"    import predict\n    predict.load('.').{call}"
            )
        paragraphs = (textwrap.fill(printable(line), 100) for line in _summary(self))
        write_text(folder / README, "\n\n".join([opening, usage, *paragraphs]) + "\n")

    def loading(self, path: str) -> str:
        """The call that loads it."""
        trust = ", trust_code=True" * self.contains_code
        api = f", api={self.service.api!r}" if self.service else ""
        return f"carbonbench.load({path!r}{trust}{api})"

    def __str__(self) -> str:
        return printable("\n".join(_summary(self)))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """What a notebook shows."""
        printer.text(str(self))


def _summary(about: ModelManifest) -> Iterator[str]:
    """One paragraph each."""
    yield f"{about.method} [{about.config}] on the task '{about.task}' of '{about.study}'."
    if about.gate:
        yield str(about.gate)
    if about.staging:
        yield str(about.staging)
    if about.contains_examples:
        where = "; ".join(about.examples)
        yield f"IT CONTAINS YOUR EXAMPLES: {where}. Share it only as you would the data."
    else:
        yield "It holds no example, only the class names and numbers fitted to the rows."
    if about.is_portable:
        needs = ", ".join(name for name in about.software if name != "carbonbench")
        yield f"It is portable: its own predict.py runs it offline, with only {needs}."
    if about.contains_code:
        yield "It runs a plug-in's code, so loading it needs trust_code=True."
    if about.service:
        unlimited = "The key is not in the folder, and no spending limit applies to `predict`."
        spared = " What an earlier stage answers is not sent." * bool(about.staging)
        yield f"{about.service.sending}{spared} {unlimited}"
    for model in about.backbones:
        if "commit" in (identity := model["identity"]) and not model["included"]:
            yield (
                f"Loading takes {identity['name']} at revision {identity['commit']} "
                "from the Hugging Face cache, or downloads it."
            )
    if about.expected is None:
        yield "Its score is unknown: no hold-out, of the study or of the export, describes it."
    else:
        yield from about.expected.sentences
        if about.expected.source == "export" and about.measured:
            yield "The study's figures are of other fits than this one."
    if about.more_labels:
        yield about.more_labels.sentence
    if about.speed:
        yield str(about.speed)
    if about.thresholds:
        fitted = about.held_out and about.gives_scores and f"{about.held_out.rows:,} held-out rows"
        yield from [f"Its labels' thresholds were fitted on {fitted}."] if fitted else ()
    elif about.held_out:
        yield f"predict_proba is calibrated on {about.held_out.rows:,} held-out rows."
    else:
        does = "only ranks the classes" if about.gives_scores else "gives its answer a share of 1"
        yield f"No rows were held out, so predict_proba is not calibrated: it {does}."
    yield from about.abstention.sentences if about.abstention else ()
    yield from about.differences
    if about.inputs.modality == "text" and len(names := about.inputs.columns) > 1:
        cells = ", ".join(f"row[{name!r}]" for name in names)
        yield (
            f"An input is the columns {', '.join(map(repr, names))} together. Pass a DataFrame "
            f"that has them, or make each text as '\\n'.join([{cells}])."
        )
