"""`fit`: a study of the candidates, its recommendation, and the export of that."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from carbonbench.analysis.deciding.recommend import recommend
from carbonbench.analysis.deciding.result import Recommendation
from carbonbench.api.candidates import Embedder, candidates, default_encoders
from carbonbench.api.fit_request import FitRequest
from carbonbench.api.fit_summary import FitSummary, expectation_of, summary_of
from carbonbench.api.given_data import THE_TABLE, label_type
from carbonbench.api.progress import Progress
from carbonbench.api.results import Results
from carbonbench.api.running import Workflow
from carbonbench.api.searching import further_encoders, on_best_runtime
from carbonbench.api.starter import Choosing, Deployment, Shape, name_of, shape_for_fit, study_text
from carbonbench.api.studies import collect_garbage
from carbonbench.api.study_folder import check_folder, claimed, has_other_studies, write_study
from carbonbench.core import events
from carbonbench.core.errors import UserError, counted, listed
from carbonbench.core.files import user_path
from carbonbench.core.store import RESULTS, Store
from carbonbench.data.examples import Data
from carbonbench.data.loading import is_local
from carbonbench.deploy import exporting
from carbonbench.deploy.destination import check_destination
from carbonbench.deploy.manifest import ModelManifest
from carbonbench.deploy.model import load
from carbonbench.episodes.settings import Sampling
from carbonbench.families.registry import FAMILIES
from carbonbench.harness.launching.preparation import fetch_models, freeze
from carbonbench.metering.costs import LATENCIES, TAIL_REQUESTS
from carbonbench.report import stages
from carbonbench.study.planner import make_plan

# Variables that name folders, and so must not change their meaning with the working directory.
_FOLDERS = ("CARBONBENCH_CACHE", "CARBONBENCH_DATA_MIRROR", "HF_HOME", "HF_HUB_CACHE")
# More classes than this with one row each are a column of ids or of answers.
_MOST_LONE_CLASSES = 1000


def fit_table(request: FitRequest, progress: Callable[[], Progress]) -> FitSummary:
    """It changes the working directory meanwhile, since a study's results go below that."""
    options = exporting.Options(keep=request.keep, max_error=request.max_error, appraise=True)
    check_destination(request.out.resolve())
    check_folder(request.study.parent)
    asked, data = request.loaded()
    shape = _shape(data, request.dataset.path)
    with claimed(asked.study), _working_in(asked.study.parent):
        fit = _Fit(asked, data, shape, options, progress)
        if shape.episodes:
            found, manifest = fit.by_a_study()
        else:
            with TemporaryDirectory() as scratch:
                found, manifest = None, fit.untested(Path(scratch))
        if asked.is_frame:
            manifest.label_type = label_type(asked.dataset.path, data.columns.get("label", []))
            manifest.write(asked.out)
    results = request.study.parent / RESULTS / fit.name
    metric = request.metric or FAMILIES[data.family].default_utility
    # The study names the columns that were found, and so cannot tell of those that were left out.
    of_data = data.warnings + (Results(results).warnings if found else [])
    path = str(user_path(request.dataset.path)) if is_local(asked.dataset) else asked.dataset.path
    as_given = (own.replace(asked.dataset.path, path) for own in of_data)
    if asked.is_frame:
        as_given = (own.replace(path, THE_TABLE) for own in as_given)
    return summary_of(manifest, found, metric, request.out, results, [*as_given, *fit.warnings])


class _Fit:
    def __init__(
        self,
        request: FitRequest,
        data: Data,
        shape: Shape,
        options: exporting.Options,
        progress: Callable[[], Progress],
    ) -> None:
        self._request, self._data, self._shape = request, data, shape
        self._options, self._progress = options, progress
        self.name = request.name or name_of(request.dataset)
        self.warnings = list[str]()
        wanted = dict.fromkeys(request.backbones or (e.backbone for e in default_encoders(data)))
        self._encoders = [on_best_runtime(name, data, self.warnings) for name in wanted]
        self._budget = self._measurable(request.budget)

    def by_a_study(self) -> tuple[Recommendation, ModelManifest]:
        results, found = self._studied(self._encoders)
        if not self._request.backbones and (
            more := further_encoders(self._encoders[0], self._data, results, found, self.warnings)
        ):
            results, found = self._studied(self._encoders + more)
        if not found.choice:
            raise self._nothing_meets(found.headline, found.verdict)
        out, options = self._request.out, self._options
        manifest = exporting.export(results, found.method, out, found.config, None, options)
        if manifest.expected and manifest.expected.source == "export":
            stages.page(results, [expectation_of(manifest, found)])  # One model has one estimate.
        self.warnings += [
            f"The model's own {cost} was {own:.3g}, over the budget, although the study's was not."
            for cost, own in _latencies(manifest).items()
            if own > self._request.budget.get(cost, own)
        ]
        if not has_other_studies(self._request.study):
            collect_garbage([], delete=True)  # such as the embeddings of an earlier fit
        return found, manifest

    def untested(self, scratch: Path) -> ModelManifest:
        """The first candidate whose model is quick enough, where nothing can be held out."""
        limits, missed = self._request.budget, []
        if others := sorted(limits.keys() - set(LATENCIES)):
            raise UserError(
                f"Nothing can be held out, so no study can measure {listed(others)}.",
                "Label a second row of each class, or give the budget as latency_p95.",
            )
        for encoder in self._encoders:
            self._write([encoder], first_only=True)
            plan = make_plan(Path(self._request.study.name), Store(), drawn=False)
            fetch_models(run.cell.setup for run in plan.runs)
            freeze(plan, Store())
            trial = scratch / "model"
            manifest = exporting.export(plan.folder, None, trial, None, None, self._options)
            needs = {cost: own for cost, own in _latencies(manifest).items() if cost in limits}
            if all(needs[cost] <= limit for cost, limit in limits.items()):
                load(trial, trust_code=True).save(self._request.out)
                return manifest
            shown = listed(f"{cost}={seconds:.3g}" for cost, seconds in needs.items())
            missed.append(f"On {encoder.backbone} it needs {shown}.")
        raise self._nothing_meets("No config is within the budget.", missed)

    def _studied(self, encoders: Sequence[Embedder]) -> tuple[Path, Recommendation]:
        self._write(encoders)
        events.note(f"Comparing models on {counted(self._shape.episodes, 'hold-out')}.")
        workflow = Workflow(Path(self._request.study.name), [], None, self._progress())
        try:
            workflow.run()
        except UserError as error:
            if not workflow.results:
                raise
            self.warnings.append(str(error))  # of a config that failed, beside others that did not
        assert workflow.results
        return workflow.results, recommend(workflow.results)

    def _write(self, encoders: Sequence[Embedder], first_only: bool = False) -> None:
        request, tried = self._request, candidates(self._data, encoders, self._shape.episodes)
        choosing, data = Choosing(request.metric, self._budget), self._data
        deployment = Deployment(tried[:1] if first_only else tried, choosing)
        task = request.dataset, data, data.family, self._shape
        text = study_text(*task, self.name, Path(request.study.name), deployment)
        self.warnings += write_study(request.study, text)

    def _measurable(self, budget: dict[str, float]) -> dict[str, float]:
        """A 95th percentile is seldom twice the median, which a few requests can tell."""
        median, tail = LATENCIES
        if tail not in budget or self._shape.timed >= TAIL_REQUESTS:
            return budget
        limits = {cost: limit for cost, limit in budget.items() if cost != tail}
        if self._shape.episodes:
            events.note(f"A hold-out has too few rows for {tail}, so {median} must be half of it.")
        return limits | {median: min(budget[tail] / 2, budget.get(median, budget[tail]))}

    def _nothing_meets(self, headline: str, nearest: Sequence[str]) -> UserError:
        fix = "Raise the budget" if self._budget else "See the report for why they failed"
        fix += ", or name a cheaper backbone" * bool(self._budget and self._request.backbones)
        return UserError(" ".join([headline, *nearest]), f"{fix}. No model was written.")


def _latencies(manifest: ModelManifest) -> dict[str, float]:
    return manifest.speed.model_dump(include={*LATENCIES}) if manifest.speed else {}


def _shape(data: Data, place: str) -> Shape:
    classes, family = data.classes(), FAMILIES[data.family]
    another = "check that the label column is the one you mean"
    if len(classes) < Sampling(shots="all").least_classes(data.family):
        cause = f"Every row has the {family.noun} {listed(map(repr, classes)) or 'none'}"
        fix = (
            f"Add rows of another, or {another}. To tell these rows from everything else, add "
            "some others with the label `other`."
        )
        raise UserError(f"{cause}, so there is nothing to tell apart.", fix, place)
    shape = shape_for_fit(data)
    if not shape.episodes and len(classes) > _MOST_LONE_CLASSES:
        cause = f"Each of the {len(classes):,} {family.nouns} has one row."
        raise UserError(cause, f"Add rows, or {another}.", place)
    return shape


@contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    for name in _FOLDERS:
        if (given := os.environ.get(name, "")) and "://" not in given and given[0] != "~":
            os.environ[name] = str(Path(given).absolute())
    with chdir(folder):
        yield
