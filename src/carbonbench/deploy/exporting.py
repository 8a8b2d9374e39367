"""`carbonbench export`: one config of a study, fitted on all rows and written as a folder."""

import os
import shutil
from contextlib import ExitStack, chdir
from dataclasses import replace
from numbers import Real
from pathlib import Path

from pydantic import StrictBool, ValidationInfo, field_validator

from carbonbench.backbones import registry as backbones
from carbonbench.backbones import runtimes
from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core import events
from carbonbench.core.errors import UserError, listed, located, suggest
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.settings import PositiveCount, Settings
from carbonbench.core.store import Store
from carbonbench.core.text import printable
from carbonbench.core.types import Predictions
from carbonbench.data.items import Item
from carbonbench.deploy import disclosures
from carbonbench.deploy.calibrating import (
    ExportCalibration,
    Promise,
    calibrate,
    calibrate_without_asking,
    settled,
)
from carbonbench.deploy.choosing import ChosenConfig, choose, measured
from carbonbench.deploy.destination import check_destination, replacing_folder
from carbonbench.deploy.estimating import from_its_own_rows, from_the_study
from carbonbench.deploy.folders import Fitting, MethodFolder, PortableFolder
from carbonbench.deploy.freshness import working_folder
from carbonbench.deploy.gate_choice import gates_choice
from carbonbench.deploy.holding_out import FullFit
from carbonbench.deploy.inputs import made_up
from carbonbench.deploy.learning_curve import more_labels
from carbonbench.deploy.machine import hardware_here
from carbonbench.deploy.manifest import Expected, GateDecision, ModelManifest
from carbonbench.deploy.model import check_device, load
from carbonbench.deploy.provenance import plan_to_export
from carbonbench.deploy.rows import TaskRows
from carbonbench.deploy.staged import StagedFolder
from carbonbench.deploy.timing import speed_of
from carbonbench.episodes.shift_settings import Shift
from carbonbench.families.base import FEATURES
from carbonbench.families.registry import FAMILIES
from carbonbench.families.thresholds import Thresholds
from carbonbench.harness.jobs.train_job import training_items
from carbonbench.harness.launching.preparation import fetch_models
from carbonbench.harness.worker.building import changed_parts
from carbonbench.methods.base import Method
from carbonbench.methods.common.knobs import RUNTIME
from carbonbench.methods.common.probabilities import CERTAIN, scores_of
from carbonbench.methods.registry import inspect_method
from carbonbench.policy.novelty import KEEP
from carbonbench.results.folder import ResultsFolder
from carbonbench.runtime.predict import Rules
from carbonbench.study.plan import Run
from carbonbench.study.specs import Cell

# The most inputs that are held and predicted at once. A decoded photo can take 50 MB.
BATCH_SIZES = {"text": 256, "features": 1024, "image": 16, "audio": 16, "image_text": 16}
Folder = PortableFolder | MethodFolder | StagedFolder


class Options(Settings):
    shots: PositiveCount | None = None  # the most rows of a class
    metric: str | None = None  # in which its score is stated. None: the study's utility.
    runtime: str | None = None  # None: the config's own
    device: str = "auto"
    holdout: StrictBool | None = None  # None: unless that would send requests to a hosted model
    with_backbone: StrictBool = False
    keep_examples: StrictBool = False
    allow_changes: StrictBool = False
    trust_code: StrictBool = False
    appraise: StrictBool = False  # for `fit`: it is timed, and fitted again on half of the rows
    keep: float | None = None  # the share of in-scope inputs that novelty lets through
    max_error: float | None = None  # among those that it answers

    @field_validator("keep", "max_error", mode="before")
    @classmethod
    def _a_share(cls, given: object, about: ValidationInfo) -> object:
        if not (given is None or (isinstance(given, Real) and 0 < float(given) < 1)):
            name = f"--{about.field_name}".replace("_", "-")
            fix = "Write 95% as 0.95." if about.field_name == "keep" else "Write 3% as 0.03."
            raise UserError(f"{name} is {given!r}, and must be a share between 0 and 1.", fix)
        return given


def export(
    results: Path,
    method: str | None,
    out: Path,
    config: str | None = None,
    task: str | None = None,
    options: Options | None = None,
) -> ModelManifest:
    """It changes the working directory meanwhile, since a study's paths start from its own."""
    options, called_from = options or Options(), Path.cwd()
    results, out = Path(os.path.normpath(results.absolute())), out.resolve()
    check_destination(out)
    check_device(options.device)
    with chdir(working_folder(results)):
        plan = plan_to_export(results, method, called_from, options.trust_code)
        choice = choose(plan, results, method, config, task)
        job = _Export(choice, results, options)
        with replacing_folder(out) as folder, located(f"{choice.method} [{choice.config}]"):
            try:
                return job.write(folder)
            except MemoryError:
                cause = f"There is too little memory to fit {job.count:,} rows."
                raise UserError(cause, "Take fewer of each class, with --shots.") from None


def _utility(choice: ChosenConfig, metric: str | None) -> str:
    task = choice.plan.study.tasks[choice.task]
    family, name = FAMILIES[task.family], metric or task.utility_name
    if task.out_of_scope and name in family.ranking_utilities:
        return family.default_utility  # An export is scored on in-scope rows alone.
    if name not in family.utilities:
        cause = f"There is no metric '{name}' in {task.family}."
        raise UserError(cause, suggest(name, family.utilities))
    return name


def _changes(choice: ChosenConfig, rows: TaskRows, allowed: bool) -> list[str]:
    changed = ["data"] * (rows.content != choice.plan.tasks[choice.task].pool.content)
    for setup in (own for run in choice.runs for own in (run.cell.setup, *run.cell.setup.members)):
        changed += changed_parts(setup, inspect_method(setup.method))
    if not changed:
        return []
    cause = f"The {listed(dict.fromkeys(changed))} changed after the study ran."
    if not allowed:
        fix = "Run it again, or add --allow-changes to fit what is there now, unmeasured."
        raise UserError(cause, fix)
    return [f"{cause} This fit used the new, and the study's figures are of the old."]


class _Export:
    def __init__(self, choice: ChosenConfig, results: Path, options: Options) -> None:
        self._choice, self._results, self._options = choice, results, options
        self._seed = choice.plan.study.seed
        self._measured = measured(choice, ResultsFolder(results))
        task, grouped = choice.plan.tasks[choice.task], any(run.members for run in choice.runs)
        self._rows = rows = TaskRows(task, self._seed, options.shots, grouped)
        self.count = len(rows.items)
        self._changes = _changes(choice, rows, options.allow_changes)
        self._utility = _utility(choice, options.metric)
        error_rate = choice.plan.study.analysis.error_rate
        self._promise = Promise(options.keep or KEEP, options.max_error, error_rate)
        self._on_strays: list[str] = []
        self._gate: GateDecision | None = None
        self._runs = [_with_cell(run, self._as_deployed(run.cell)) for run in choice.runs]

    def write(self, folder: Path) -> ModelManifest:
        studied = self._gates_action() if self._choice.gate else self._runs[0]
        run, convert_to, converted = self._on_its_runtime(studied)
        options, holdout = self._options, self._options.holdout
        holds_out = not run.cell.setup.is_hosted if holdout is None else holdout
        if not holds_out and (options.max_error or (options.keep and holdout is False)):
            cause = "--keep and --max-error rest on held-out rows, and this export has none."
            raise UserError(cause, "Add --holdout.")
        jobs = run.cell.offline if holds_out else []
        seen = [item for job in jobs for item in training_items(Store(), job)]
        events.note(printable(f"Fitting {run.method} [{run.config}] on {self.count:,} rows."))
        with ExitStack() as stack:
            job = Fitting(run.cell, self._rows, self._seed, folder, stack, not self._changes)
            kind = self._fitted(job, convert_to, seen if holds_out else None)
            if holds_out:
                self._rows, self._on_strays = settled(
                    self._full_fit(kind, seen), self._promise.keep
                )
            if self._on_strays:
                del kind
                stack.close()
                shutil.rmtree(folder)
                folder.mkdir()
                kind = self._fitted(replace(job, rows=self._rows), convert_to, seen)
            manifest = self._calibrated(kind, run, seen if holds_out else None, converted)
            if self._options.appraise and (stated := manifest.expected):
                # What more rows add to a cascade is what they add to its last stage.
                learner = kind.built.members[-1] if isinstance(kind, StagedFolder) else kind.built
                manifest.more_labels = more_labels(learner, self._rows, self._seed, stated)
            manifest.write(folder)
        events.note("Loading it, to check its scores.")
        kind.check_loading(list(manifest.files))
        if self._options.appraise:
            manifest.speed = speed_of(
                load(folder, threads=1, trust_code=True), self._rows.support.inputs
            )
            manifest.write(folder)
        return manifest

    def _fitted(
        self, job: Fitting, convert_to: list[str | None], seen: list[Item] | None
    ) -> Folder:
        options = self._options
        found: Folder | None = (
            StagedFolder.of_arrays(job, convert_to)
            if job.cell.members
            else PortableFolder.fit(job, *convert_to)
        )
        if found:
            return found
        if options.runtime not in (None, runtimes.TORCH):
            raise UserError(
                "This config cannot be portable: it is more than a fixed head on an encoder, as "
                "when it reads its other queries, retrieves for each, or is meta-learned.",
                "Export it without --runtime.",
            )
        job.stack.close()
        if job.cell.members:
            return StagedFolder.of_methods(job, options.with_backbone, options.keep_examples)
        return MethodFolder(job, options.with_backbone, options.keep_examples).fit(seen)

    def _full_fit(self, kind: Folder, seen: list[Item] | None) -> FullFit:
        fit = kind.built, kind.fitted, self._rows, kind.taken, kind.prompts
        return FullFit(*fit, seen or (), self._batch_size(kind.built))

    def _calibrated(
        self,
        kind: Folder,
        run: Run,
        seen: list[Item] | None,
        converted: list[str],
    ) -> ModelManifest:
        """It also has the folder written. `converted` says how its runtime is not the study's."""
        choice, rows, built, fitted = self._choice, self._rows, kind.built, kind.fitted
        seed_global_generators(self._seed)
        check = Predictions([]) if kind.service else fitted.predict(made_up(rows.form))
        fit, found = self._full_fit(kind, seen), ExportCalibration()
        if seen is not None:
            events.note("Predicting held-out rows, to calibrate it.")
            found = calibrate(fit, self._promise)
        elif self._options.holdout is None:
            found = calibrate_without_asking(fit, self._promise)
        expected: Expected | None = None
        if self._measured and len(rows.items) == rows.available and not self._changes + converted:
            expected = from_the_study(choice, self._results, self._utility)
        # The study's prompts showed other demonstrations.
        if found.tested and (not expected or any(own.demonstrations for own in kind.prompts)):
            expected = from_its_own_rows(found.tested, choice, self._utility)
        if found.abstention:
            found.abstention.sentences = [*found.abstention.sentences, *self._on_strays]
        temperature = found.temperature or (CERTAIN if check.scores is None else 1.0)
        thresholds = found.thresholds
        if FAMILIES[rows.family].label_sets and not thresholds:
            thresholds = Thresholds([0.5] * fitted.ways)
        rules = Rules(found.temperatures or [temperature], thresholds.above if thresholds else None)
        contents, batch = kind.write(found.scope, check), fit.batch
        has_means = FEATURES in built.needs or (found.scope and found.scope.means.size)
        examples = [*contents.examples, *disclosures.lone_rows(rows, bool(has_means))]
        return ModelManifest(
            study=choice.plan.study.name,
            task=choice.task,
            family=rows.family,
            method=choice.method,
            config=choice.config,
            knobs=run.knobs,
            gate=self._gate,
            staging=kind.staging(run.members) if isinstance(kind, StagedFolder) else None,
            backbones=contents.backbones,
            classes=rows.classes,
            inputs=rows.form,
            rows=len(kind.taken),
            data=rows.content,
            seed=self._seed,
            device=contents.device,
            precision=contents.precision,
            batch_size=batch,
            contains_examples=bool(examples),
            examples=examples,
            contains_code=contents.contains_code,
            service=kind.service,
            expected=expected,
            measured=self._measured,
            held_out=found.held_out,
            gives_scores=check.scores is not None,
            temperature=temperature,
            temperatures=found.temperatures,
            thresholds=thresholds,
            abstention=found.abstention,
            differences=[
                *converted,
                *disclosures.differences(choice, run.cell, rows, len(kind.taken), built, batch),
                *contents.differences,
                *self._changes,
            ],
            software=contents.software,
            check=rules.probabilities(scores_of(check, fitted.ways)).tolist(),
        )

    def _on_its_runtime(self, run: Run) -> tuple[Run, list[str | None], list[str]]:
        """Also what `_converted` gives for each leaf, and in words how they are not the study's."""
        plan, leaves = self._choice.plan, [run]
        if run.members:
            knobs = {(own.method, own.config): own.knobs for own in plan.runs}
            leaves = [
                run.model_copy(update={"cell": cell, "knobs": knobs.get(member, {})})
                for member, cell in zip(run.members, run.cell.members, strict=True)
            ]
        # A static stage is there for its speed, and is portable as it is.
        each = [
            (own, None) if run.members and _is_static(own) else self._converted(own)
            for own in leaves
        ]
        made, convert_to = zip(*each, strict=True)
        said = [
            sentence
            for then, now, runtime in zip(leaves, made, convert_to, strict=True)
            for sentence in disclosures.on_the_runtime(then.knobs, now.knobs, bool(runtime))
        ]
        whole = _with_cell(run, _of_members(run.cell, [own.cell for own in made]))
        return whole if run.members else made[0], list(convert_to), list(dict.fromkeys(said))

    def _converted(self, run: Run) -> tuple[Run, str | None]:
        """Also the runtime to convert to after the fit, where that tunes the encoder."""
        setup, wanted = run.cell.setup, self._options.runtime
        if wanted not in (None, *(known := [runtimes.TORCH, *runtimes.RUNTIMES])):
            raise UserError(f"There is no runtime '{wanted}'.", suggest(wanted, known))
        source = setup.backbone and _on_torch(setup.backbone)
        if not (wanted and setup.backbone and source and (source.uses_torch or source.plugins)):
            return run, None  # N-grams are portable as they are.
        if self._changes and backbones.is_edited(source):
            source = backbones.resolve(source.name, Store())
        try:
            spec = runtimes.on_runtime(source, wanted)
        except UserError as error:
            raise UserError(error.cause, "Export it without --runtime.") from None
        if run.cell.training and _static_parts(spec) != _static_parts(setup.backbone):
            cause = "What it learned on dev would not fit: a static model has vectors of its own."
            raise UserError(cause, f"Give it `runtime: {wanted}` in the study, and run that.")
        run = run.model_copy(update={"knobs": run.knobs | {RUNTIME: wanted}})
        if {*inspect_method(setup.method).cls.needs_with(setup.knobs)} <= {FEATURES, "embed"}:
            setup = setup.model_copy(update={"backbone": spec})
            cell = run.cell.model_copy(update={"setup": setup})
            return run.model_copy(update={"cell": cell}), None
        if wanted != runtimes.TORCH and spec.kind == "static":
            cause = "A tuned encoder cannot be made static: its head would not fit the new vectors."
            raise UserError(cause, "Use --runtime int8, or export a frozen method.")
        return run, None if wanted == runtimes.TORCH else wanted

    def _as_deployed(self, cell: Cell) -> Cell:
        """On this machine, and with no shift inside its backbone."""
        if cell.members:  # What it made of dev episodes says nothing of a fit on all rows.
            cell = _of_members(cell, list(map(self._as_deployed, cell.members)))
            cell.training = None
        setup, draws = cell.setup, cell.draws
        hardware = hardware_here(setup, self._options.device)
        parts = {
            "setup": setup.model_copy(update={"hardware": hardware}),
            "draws": draws.model_copy(update={"shift": Shift()}),
        }
        return cell.model_copy(update=parts)

    def _gates_action(self) -> Run:
        fetch_models(run.cell.setup for run in self._runs)
        self._gate = taken = gates_choice(self._choice, self._runs, self._rows)
        return next(r for r in self._runs if (r.method, r.config) == (taken.method, taken.config))

    def _batch_size(self, built: Method) -> int:
        """Where the queries bear on each other, as many as in the episodes."""
        if self._measured and built.is_transductive(built.knobs):
            return self._measured.queries
        return BATCH_SIZES[self._rows.form.modality]


def _with_cell(run: Run, cell: Cell) -> Run:
    return run.model_copy(update={"cell": cell})


def _of_members(cell: Cell, members: list[Cell]) -> Cell:
    setup = cell.setup.model_copy(update={"members": [own.setup for own in members]})
    return cell.model_copy(update={"setup": setup, "members": members})


def _on_torch(spec: BackboneSpec) -> BackboneSpec:
    if any(part.source for part in spec.parts):
        return backbones.averaged(spec.name, list(map(_on_torch, spec.parts)))
    return spec.source or spec


def _static_parts(spec: BackboneSpec) -> list[bool]:
    return [part.kind == "static" for part in spec.parts or [spec]]


def _is_static(run: Run) -> bool:
    return (spec := run.cell.setup.backbone) is not None and all(_static_parts(spec))
