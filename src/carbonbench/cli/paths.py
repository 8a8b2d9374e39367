"""What the paths on a command line stand for."""

import shlex
import sys
from pathlib import Path

from carbonbench.core.errors import UserError, suggest
from carbonbench.core.files import SHIPPED
from carbonbench.core.store import RESULTS

STARTER = Path("study.yaml")
_MANIFEST = "manifest.json"
_CONFIG_ENDINGS = (".yaml", ".yml", ".json")
_DATA_ENDINGS = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".jsonl")


def check_config(config: Path | None) -> None:
    """Before the slow imports, and before anything is written in the working directory."""
    if config is None:
        if STARTER.exists():
            note = f"Note: No study is named, so this is the quick start, and not {STARTER}."
            print(note, file=sys.stderr)
        return
    if config.is_dir():
        raise UserError("This is a folder.", "Name a study's YAML file.", config)
    if config.is_file() and config.suffix.lower() in _DATA_ENDINGS:
        fix = f"Write a study for it with: carbonbench init --data {shlex.quote(str(config))}"
        raise UserError("This is data, not a study.", fix, config)
    if config.exists():
        return
    from carbonbench.study.extending import SUITES, study_file

    if not study_file(config).exists():
        known = [*map(str, config.parent.glob("*.y*ml")), *SUITES]
        if config.parts[:1] == ("config",):
            known += [str(path.relative_to(SHIPPED)) for path in SHIPPED.glob("config/**/*.yaml")]
        fix = f"{suggest(config, known)} `carbonbench init` writes a new study."
        raise UserError("There is no such file.", fix, config)


def results_folder(given: Path) -> Path:
    """A study's config stands for the folder that it writes."""
    if given.is_dir():
        if not (given / _MANIFEST).exists() and (within := _folders_in(given)):
            raise UserError(
                "This is not a results folder, but holds some.", suggest("", within), given
            )
        return given
    from carbonbench.study.extending import read_config, study_file

    if (file := study_file(given)).is_file() and file.suffix.lower() in _CONFIG_ENDINGS:
        folder = RESULTS / str(read_config(given).data.get("name", given.stem))
        if not (folder / _MANIFEST).exists():
            fix = f"Run it first: carbonbench run {shlex.quote(str(given))}"
            raise UserError(f"This study has no results in {folder}.", fix, given)
        return folder
    if given.exists():
        fix = "Name the folder that `run` or `analyze` wrote."
        raise UserError("This is neither a results folder nor a study's YAML file.", fix, given)
    known = _folders_in(RESULTS)
    fix = suggest(given, known) if known else f"No study has results under {RESULTS.absolute()}."
    raise UserError("There is no such folder or file.", fix, given)


def _folders_in(parent: Path) -> list[str]:
    return [str(manifest.parent) for manifest in parent.glob(f"*/{_MANIFEST}")]
