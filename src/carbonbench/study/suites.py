"""Whether a study is still the suite that it extends, so that its results compare with others'."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from carbonbench.core.config_file import ConfigFile
from carbonbench.core.files import user_path
from carbonbench.core.hashing import digest
from carbonbench.metering.profile import ProfileResolver
from carbonbench.results.manifest import SuiteStanding
from carbonbench.study.reading import SUITES, read_config, read_study, suite_of
from carbonbench.study.settings import Study

# They say where a study ran and how it was read, which every report discloses. The rest of
# `hardware` changes utilities, or rescales the Joules that a suite ranks by.
_MACHINE = {"name", "device", "cpu_model", "gpu_model", "sensor", "calibration_s"}
_FREE: dict[str, Any] = {"name": True, "carbon": True, "prices": True, "hardware": _MACHINE}
# A method may be added, with what it alone needs.
_MAY_GROW = ("methods", "memories", "revisions")


def standing(file: ConfigFile, study: Study, recorded: str | None = None) -> SuiteStanding | None:
    """None if no suite is among its files, nor `recorded` for it. Settings count as resolved."""
    name, file = suite_of(read_config(Path(recorded)) if recorded in SUITES else file)
    if name is None:
        return None
    suite = read_study(file)
    theirs, ours = (each.model_dump(mode="json", exclude=_FREE) for each in (suite, study))
    for section in _MAY_GROW:
        ours[section] = {key: v for key, v in ours[section].items() if key in theirs[section]}
    if (pinned := suite.hardware.precision) != study.hardware.precision:
        for side, precision in ((theirs, pinned), (ours, study.hardware.precision)):
            here = ProfileResolver(
                study.hardware.model_copy(update={"precision": precision}), 1, None
            )
            side["hardware"]["precision"] = here.for_job(runs_model=True).precision
    # A folder of a model's name is loaded in its place, whatever its pin.
    local = [f"the folder {model}" for model in suite.revisions if user_path(model).is_dir()]
    edited = ["the suite's own file"] * (digest(file.data) != SUITES[name])
    return SuiteStanding(suite=name, changes=[*edited, *local, *_differences(theirs, ours)])


def _differences(theirs: Any, ours: Any, place: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in theirs | ours:
            yield from _differences(theirs.get(key), ours.get(key), (*place, key))
    elif theirs != ours:
        yield ".".join(place)
