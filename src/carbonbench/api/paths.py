"""What a path that a user gives stands for. It is checked before any slow import."""

import os
import reprlib
import shlex
from pathlib import Path

from carbonbench.core.errors import UserError, suggest
from carbonbench.core.exits import explaining_os_errors
from carbonbench.core.files import SHIPPED, user_path
from carbonbench.core.store import RESULTS
from carbonbench.results.layout import CONFIG, MANIFEST, rerun_name, study_folder

AnyPath = str | os.PathLike[str]

_CONFIG_ENDINGS = (".yaml", ".yml", ".json")
_DATA_ENDINGS = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".jsonl")


def as_path(given: AnyPath, wanted: str) -> Path:
    if not isinstance(given, str | os.PathLike) or "\n" in os.fspath(given):
        raise UserError(f"{reprlib.repr(given)} is not a path.", f"Give {wanted}.")
    return user_path(os.fspath(given))


@explaining_os_errors()
def check_study_file(path: Path) -> None:
    """Before anything is written in the working directory."""
    if path.is_dir():
        rerun = f" To run these results again, that is {path / CONFIG}." * (path / CONFIG).exists()
        raise UserError("This is a folder.", f"Name a study's YAML file.{rerun}", path)
    if path.is_file() and path.suffix.lower() in _DATA_ENDINGS:
        fix = f"Write a study for it with: carbonbench init --data {shlex.quote(str(path))}"
        raise UserError("This is data, not a study.", fix, path)
    if not _study_file(path).exists():
        from carbonbench.study.reading import SUITES

        known = [*map(str, path.parent.glob("*.y*ml")), *SUITES]
        if path.parts[:1] == ("config",):
            known += [str(file.relative_to(SHIPPED)) for file in SHIPPED.glob("config/**/*.yaml")]
        fix = f"{suggest(path, known)} `carbonbench init` writes a new study."
        raise UserError("There is no such file.", fix, path)


def results_folder(given: Path) -> Path:
    """A study's file stands for the folder that it writes."""
    if given.is_dir():
        if not (given / MANIFEST).exists() and (within := _folders_in(given)):
            cause = "This is not a results folder, but holds some."
            raise UserError(cause, suggest("", within), given)
        return given
    if (file := _study_file(given)).is_file() and file.suffix.lower() in _CONFIG_ENDINGS:
        from carbonbench.core.config_file import ConfigFile

        # A name is never inherited, so what the file extends does not matter.
        name = str(ConfigFile.read(file).data.get("name") or given.stem)
        folder = RESULTS / (rerun_name(first) if (first := study_folder(file)) else name)
        if not (folder / MANIFEST).exists():
            fix = f"Run it first: carbonbench run {shlex.quote(str(given))}"
            raise UserError(f"This study has no results in {folder}.", fix, given)
        return folder
    if given.exists():
        fix = "Name the folder that `run` or `analyze` wrote."
        raise UserError("This is neither a results folder nor a study's YAML file.", fix, given)
    known = _folders_in(RESULTS)
    fix = suggest(given, known) if known else f"No study has results under {RESULTS.absolute()}."
    raise UserError("There is no such folder or file.", fix, given)


def _study_file(path: Path) -> Path:
    if path.exists():
        return path
    from carbonbench.study.reading import study_file

    return study_file(path)


def _folders_in(parent: Path) -> list[str]:
    return [str(manifest.parent) for manifest in parent.glob(f"*/{MANIFEST}")]
