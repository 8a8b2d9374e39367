"""`carbonbench.fit`. The work is done by a child process, which reports back."""

import atexit
import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from carbonbench.api.child import as_json, run_child
from carbonbench.api.given_data import (
    as_file,
    as_frame,
    given_dataset,
    input_columns,
    is_path,
    naming_the_table,
)
from carbonbench.api.own_classes import in_any_process
from carbonbench.api.paths import AnyPath, as_path
from carbonbench.api.progress import Progress
from carbonbench.api.results import Results
from carbonbench.api.study_folder import mark_folder, study_beside
from carbonbench.core.exits import explaining_os_errors
from carbonbench.data.loading import load as load_data
from carbonbench.deploy.destination import check_destination
from carbonbench.deploy.model import Model, delete_with, load

_NUMBERS = count(1)


@explaining_os_errors()
def fit(
    data: Any,
    *,
    out: AnyPath | None = None,
    label: str | Sequence[str] | None = None,
    input: str | Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    domain: str | None = None,
    group: str | None = None,
    sheet: str | None = None,
    root: AnyPath | None = None,
    family: str | None = None,
    metric: str | None = None,
    budget: Mapping[str, float] | None = None,
    backbone: AnyPath | type | Sequence[AnyPath | type] | None = None,
    unlabelled: Any = None,
    keep: float | None = None,
    max_error: float | None = None,
    progress: bool = True,
) -> Model:
    """The cheapest model that is as good as the best, from a DataFrame, a file or a folder.

    The options are those of `carbonbench fit`, and `budget` is a map such as
    `{"latency_p95": 0.01}`. `unlabelled` may also be a DataFrame, or a list of inputs. With `out`,
    the model is written there and its study beside it. Without, both last as long as this process.
    """
    if out is None:
        model = _scratch(os.getpid()) / f"fit-{next(_NUMBERS)}"
        study, name = model.with_suffix(".yaml"), model.name
    else:
        model = as_path(out, "a folder for the model")
        check_destination(model.resolve())
        study, name = study_beside(model), None
    folder, rows = study.parent.absolute(), f"{name or 'rows'}.parquet"
    if not (is_path(data) and (unlabelled is None or is_path(unlabelled))):
        mark_folder(folder)  # which is to hold them
    keys = {"label": label, "input": input, "classes": classes, "domain": domain, "group": group}
    dataset = given_dataset(data, folder, rows, **keys, sheet=sheet, root=root)
    more = folder / f"unlabelled-{rows}"
    with naming_the_table(str(folder / rows)), naming_the_table(str(more), "`unlabelled`"):
        if not (unlabelled is None or is_path(unlabelled)):
            unlabelled = as_frame(unlabelled, lambda: input_columns(load_data(dataset, family)))
        offered = {} if unlabelled is None else {"unlabelled": as_file(unlabelled, more)}
        request = {
            "dataset": dataset.model_dump(exclude_unset=True) | offered,
            **{"out": model, "study": study, "name": name, "family": family, "metric": metric},
            "is_frame": not is_path(data),
            "backbones": _named(backbone),
            **{"budget": budget, "keep": keep, "max_error": max_error},
        }
        summary = _in_a_child(request, progress)
    # Any code in it is a backbone that the caller has named.
    fitted = load(model, trust_code=True)
    fitted.results = summary["results"] and Results(summary["results"])
    if out is None:
        delete_with(fitted, model)
    return fitted


def _named(backbone: Any) -> Any:
    given = [backbone] if is_path(backbone) or isinstance(backbone, type) else backbone
    if not isinstance(given, list | tuple):
        return given
    return [in_any_process(own) if isinstance(own, type) else own for own in given]


def _in_a_child(request: Mapping[str, Any], shown: bool) -> dict[str, Any]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        Progress("Fitting", shown, brief=True) as progress,
    ):
        answer = Path(scratch, "answer.json")
        arguments = [as_json(request), str(answer)]
        run_child("carbonbench.api.fit_main", arguments, Path(scratch, "log"), progress)
        summary: dict[str, Any] = json.loads(answer.read_bytes())
        for line in [*summary["lines"], *(f"Warning: {own}" for own in summary["warnings"])]:
            progress.handle("note", message=line)
    return summary


@cache
def _scratch(owner: int) -> Path:
    """Fits share its store, so that a later one embeds only the rows that are new."""
    folder = Path(tempfile.mkdtemp(prefix="carbonbench-"))
    mark_folder(folder)

    @atexit.register
    def delete() -> None:
        if os.getpid() == owner:  # and not a forked child
            shutil.rmtree(folder, ignore_errors=True)

    return folder
