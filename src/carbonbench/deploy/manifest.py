"""An exported folder's `manifest.json`: what the model is, and the hash of each of its files."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from carbonbench.core.errors import UserError, listed
from carbonbench.core.files import write_text
from carbonbench.core.hashing import digest, file_sha256
from carbonbench.core.inputs import Modality

# Of the whole folder. Raise it when an older CarbonBench would misread one.
FORMAT = 1
KIND = "carbonbench model"
NAME, README = "manifest.json", "README.txt"
_COPY_AGAIN = "Copy the whole folder again, or export the model again."


class InputForm(BaseModel):
    modality: Modality
    columns: list[str] = []  # of the table that it was fitted on
    width: int | None = None  # of a row of features


class Service(BaseModel):
    """Of a hosted model."""

    api: str
    key_env: str | None

    @property
    def sending(self) -> str:
        key = f", with the key in the variable {self.key_env}" * bool(self.key_env)
        return f"Each prediction sends its input and the whole prompt to {self.api}{key}."


class Decision(BaseModel):
    """The action that a gate took on all rows."""

    method: str
    config: str
    score: float
    studied_scores: tuple[float, float] | None  # the least and the most, on its dev episodes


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


class ModelManifest(BaseModel):
    kind: Literal["carbonbench model"] = "carbonbench model"
    format: int = FORMAT
    study: str
    task: str
    method: str
    config: str
    knobs: dict[str, Any]
    gate: Decision | None = None
    backbones: list[dict[str, Any]]  # each one's `name`, `identity`, and whether it is `included`
    classes: list[str]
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
    service: Service | None
    expected: Expected | None = None
    measured: Measured | None
    held_out: HeldOut | None
    gives_scores: bool  # or else bare labels
    temperature: float  # divides the scores, before the softmax
    temperatures: list[float] = []  # in its place, by the class that wins
    differences: list[str]  # in words: how this fit differs from what was measured
    software: dict[str, str]
    check: list[list[float]] = []  # its probabilities for made-up inputs
    files: dict[str, str] = {}  # the SHA-256 of each, but for this one and the README

    @classmethod
    def read(cls, folder: Path) -> "ModelManifest":
        """Of a folder that is whole."""
        if (data := declared(folder)) is None:
            raise _not_a_model(folder)
        if isinstance(found := data.get("format"), int) and found > FORMAT:
            raise UserError(
                f"A newer CarbonBench exported this model, in format {found}; this one reads up "
                f"to {FORMAT}.",
                "Upgrade CarbonBench.",
                folder,
            )
        if data.pop("checksum", None) != digest(data):
            raise UserError(f"Its {NAME} is damaged, or was edited.", _COPY_AGAIN, folder)
        manifest = cls.model_validate(data)
        files = manifest.files.items()
        if damaged := [name for name, sha256 in files if _sha256(folder / name) != sha256]:
            cause = f"The model is damaged: {listed(damaged)} is missing or has changed."
            raise UserError(cause, _COPY_AGAIN, folder)
        return manifest

    def write(self, folder: Path) -> None:
        """Lists the files that are there now."""
        names = sorted(files_under(folder) - {NAME, README})
        self.files = {name: file_sha256(folder / name) for name in names}
        data = self.model_dump(mode="json")
        write_text(folder / NAME, json.dumps(data | {"checksum": digest(data)}, indent=2) + "\n")


def declared(folder: Path) -> dict[str, Any] | None:
    """The manifest as it stands, if the folder is an export of any version."""
    try:
        data = json.loads((folder / NAME).read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    return data if isinstance(data, dict) and data.get("kind") == KIND else None


def files_under(folder: Path) -> set[str]:
    paths = (path.relative_to(folder) for path in folder.rglob("*") if _is_a_file(path))
    return {path.as_posix() for path in paths if "__pycache__" not in path.parts}


def _is_a_file(path: Path) -> bool:
    return path.is_symlink() or not path.is_dir()


def _sha256(path: Path) -> str | None:
    return file_sha256(path) if path.is_file() else None


def _not_a_model(folder: Path) -> UserError:
    if not folder.is_dir():
        return UserError("There is no such folder.", "Give the --out of the export.", folder)
    if (folder / "tables").is_dir():
        fix = "Make one with `carbonbench export`, and load that."
        return UserError("This is a study's results folder, and not a model.", fix, folder)
    cause = f"This is not an exported model, or its {NAME} is missing or damaged."
    return UserError(cause, _COPY_AGAIN, folder)
