"""`carbonbench export`: one config of a study, fitted on all rows and written as a folder."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from pydantic import StrictBool

from carbonbench.core import events
from carbonbench.core.errors import UserError, listed, located, suggest
from carbonbench.core.files import PARTIAL_PREFIX
from carbonbench.core.plugins import forgetting_modules
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.settings import PositiveCount, Settings
from carbonbench.core.store import Store
from carbonbench.core.text import printable
from carbonbench.core.types import Predictions
from carbonbench.deploy import disclosures, holding_out
from carbonbench.deploy.choosing import ChosenConfig, choose, frozen_plan, measured
from carbonbench.deploy.fitted import Fitted
from carbonbench.deploy.freshness import working_folder
from carbonbench.deploy.inputs import made_up
from carbonbench.deploy.machine import hardware_here, software
from carbonbench.deploy.manifest import (
    NAME,
    README,
    Expected,
    GateDecision,
    Measured,
    ModelManifest,
    UsedBackbone,
    declared,
    files_under,
)
from carbonbench.deploy.own_code import OwnCode, named_code
from carbonbench.deploy.parts import Parts, is_included, service_of, single_models
from carbonbench.deploy.probabilities import CERTAIN, probabilities, scores_of
from carbonbench.deploy.rows import TaskRows
from carbonbench.deploy.trimming import Probes, Trimmed, trimmed
from carbonbench.episodes.shift_settings import Shift
from carbonbench.families.registry import FAMILIES
from carbonbench.harness.jobs.gateway import connect_for_export
from carbonbench.harness.jobs.train_job import training_items
from carbonbench.harness.launching.preparation import fetch_models
from carbonbench.harness.worker.building import changed_parts
from carbonbench.harness.worker.live_gate import build_live_gate
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Method
from carbonbench.methods.registry import inspect_method
from carbonbench.results.folder import ResultsFolder
from carbonbench.study.plan import Run

# The most inputs that are held and predicted at once. A decoded photo can take 50 MB.
BATCH_SIZES = {"text": 256, "features": 1024, "image": 16, "audio": 16, "image_text": 16}
# A shift score takes time as the cube of its rows.
GATE_ROWS = 2000
_ANOTHER_FOLDER = "Give --out a new folder. Nothing was changed."


class Options(Settings):
    shots: PositiveCount | None = None  # the most rows of a class
    metric: str | None = None  # in which its score is stated. None: the study's utility.
    device: str = "auto"
    holdout: StrictBool | None = None  # None: unless that would send requests to a hosted model
    with_backbone: StrictBool = False
    keep_examples: StrictBool = False
    allow_changes: StrictBool = False


def export(
    results: Path,
    method: str | None,
    out: Path,
    config: str | None = None,
    task: str | None = None,
    options: Options | None = None,
) -> ModelManifest:
    """It changes the working directory meanwhile, since a study's paths start from its own."""
    options, plan = options or Options(), frozen_plan(results)
    results, out = Path(os.path.normpath(results.absolute())), out.resolve()
    _check_destination(out)
    with chdir(working_folder(results)):
        choice = choose(plan, results, method, config, task)
        found = measured(choice, ResultsFolder(results))
        rows = TaskRows(plan.tasks[choice.task], plan.study.seed, options.shots)
        changes = _changes(choice, rows, options.allow_changes)
        expected, utility = None, _utility(choice, options.metric)
        if found and not changes and len(rows.items) == rows.available:
            expected = holding_out.from_the_study(choice, results, utility)
        with _replacing_folder(out) as folder, located(f"{choice.method} [{choice.config}]"):
            job = _Export(choice, rows, folder, options)
            try:
                manifest = job.fit(found, expected, utility)
            except MemoryError:
                cause = f"There is too little memory to fit {len(rows.items):,} rows."
                raise UserError(cause, "Take fewer of each class, with --shots.") from None
            manifest.differences += changes
            manifest.write(folder)
            events.note("Loading it, to check its scores.")
            job.probes.check_loading(folder)
    return manifest


def _utility(choice: ChosenConfig, metric: str | None) -> str:
    task = choice.plan.study.tasks[choice.task]
    if metric and metric not in (known := FAMILIES[task.family].utilities):
        raise UserError(f"There is no metric '{metric}' in {task.family}.", suggest(metric, known))
    return metric or task.utility_name


def _changes(choice: ChosenConfig, rows: TaskRows, allowed: bool) -> list[str]:
    changed = ["data"] * (rows.content != choice.plan.tasks[choice.task].pool.content)
    for run in choice.runs:
        changed += changed_parts(run.cell.setup, inspect_method(run.cell.setup.method))
    if not changed:
        return []
    cause = f"The {listed(dict.fromkeys(changed))} changed after the study ran."
    if not allowed:
        fix = "Run it again, or add --allow-changes to fit what is there now, unmeasured."
        raise UserError(cause, fix)
    return [f"{cause} This fit used the new, and the study's figures are of the old."]


class _Export:
    probes: Probes  # after `fit`

    def __init__(
        self, choice: ChosenConfig, rows: TaskRows, folder: Path, options: Options
    ) -> None:
        self._choice, self._rows, self._folder, self._options = choice, rows, folder, options
        self._seed = choice.plan.study.seed
        self._gate: GateDecision | None = None
        self._runs = [self._as_deployed(run) for run in choice.runs]

    def fit(self, found: Measured | None, expected: Expected | None, utility: str) -> ModelManifest:
        """Writes all but the manifest and the README. `expected` is what the study says of it."""
        choice, rows, folder, options = self._choice, self._rows, self._folder, self._options
        run = self._gates_action() if choice.gate else self._runs[0]
        parts, code = Parts.gather(run.cell, folder, options.with_backbone), OwnCode(folder)
        hardware, is_plugin = parts.setup.hardware, bool(named_code(parts.setup))
        service = service_of(parts.setup)
        events.note(printable(f"Fitting {run.method} [{run.config}] on {len(rows.items):,} rows."))
        with code.active():
            built = parts.build(folder, hardware, code)
            if service:
                connect_for_export(built.backbone, run.cell)
            batch_size = self._batch_size(built, found)
            holds_out = options.holdout or (options.holdout is None and not service)
            jobs = run.cell.offline if holds_out else []
            seen = [item for job in jobs for item in training_items(Store(), job)]
            taken = rows.without([])
            fitted, state = self._fitted(built, taken, parts)
            prompts = [] if is_plugin else state.prompts  # it may use other rows besides
            if holds_out and (kept_back := holding_out.to_keep_back(built, prompts, rows, seen)):
                taken = rows.without(kept_back)
                fitted, state = self._fitted(built, taken, parts)
                prompts = state.prompts
            fitted.write(state.packed, folder)
            seed_global_generators(self._seed)
            check = Predictions([]) if service else fitted.predict(made_up(rows.form))
            tested, temperature = None, CERTAIN if check.scores is None else 1.0
            if holds_out:
                events.note("Predicting held-out rows, to calibrate its probabilities.")
                tested = holding_out.ask(built, fitted, prompts, rows, taken, seen, batch_size)
        by_class: list[float] = []
        if tested:
            temperature, by_class = tested.temperatures(rows)
            # The study's prompts showed other demonstrations.
            if not expected or any(prompt.demonstrations for prompt in prompts):
                expected = holding_out.from_its_own_rows(tested, rows, choice, utility)
        if parts.setup.memory and not state.keeps_memory:
            parts.drop_memory(folder)
        parts.write(folder)
        examples = list(disclosures.examples_in(state, built, is_plugin))
        models = zip(single_models(run.cell.setup), single_models(parts.setup), strict=False)
        return ModelManifest(
            study=choice.plan.study.name,
            task=choice.task,
            method=choice.method,
            config=choice.config,
            knobs=run.knobs,
            gate=self._gate,
            backbones=[
                UsedBackbone(name=spec.name, identity=spec.identity, included=is_included(stored))
                for spec, stored in models
            ],
            classes=rows.classes,
            inputs=rows.form,
            rows=len(taken),
            data=rows.content,
            seed=self._seed,
            device=hardware.device,
            precision=hardware.precision,
            batch_size=batch_size,
            contains_examples=bool(examples),
            examples=examples,
            contains_code=is_plugin,
            service=service,
            expected=expected,
            measured=found,
            held_out=tested.held_out() if tested else None,
            gives_scores=check.scores is not None,
            temperature=temperature,
            temperatures=by_class,
            differences=[
                *disclosures.differences(choice, run.cell, rows, len(taken), built, batch_size),
                *disclosures.on_the_prompt(state, check, bool(service)),
            ],
            software=software(),
            check=probabilities(scores_of(check, fitted.ways), by_class or temperature).tolist(),
        )

    def _fitted(self, built: Method, taken: list[int], parts: Parts) -> tuple[Fitted, Trimmed]:
        rows, setup = self._rows, parts.setup
        fitted, is_plugin = Fitted.fit(built, rows.part(taken), self._seed), bool(named_code(setup))
        self.probes = Probes(fitted, rows, setup.hardware.precision, bool(service_of(setup)))
        # A plug-in may read its examples for some inputs only, which no trial would show.
        trial = None if is_plugin or self._options.keep_examples else self.probes.predicts_alike
        return fitted, trimmed(built, fitted, rows.is_example, trial, is_plugin)

    def _as_deployed(self, run: Run) -> Run:
        """On this machine, and with no shift inside its backbone."""
        setup, draws = run.cell.setup, run.cell.draws
        hardware = hardware_here(setup, self._options.device)
        parts = {
            "setup": setup.model_copy(update={"hardware": hardware}),
            "draws": draws.model_copy(update={"shift": Shift()}),
        }
        return run.model_copy(update={"cell": run.cell.model_copy(update=parts)})

    @forgetting_modules()
    def _gates_action(self) -> Run:
        """A gate decides by the support alone, so in a deployment it decides once."""
        choice = self._choice
        assert choice.gate
        rows = self._rows.sample(GATE_ROWS)
        events.note(f"Running the gate on {len(rows):,} rows.")
        fetch_models(run.cell.setup for run in self._runs)
        plan = choice.plan.model_copy(update={"runs": self._runs})
        live = build_live_gate(choice.gate, choice.config, plan, choice.task, Ledger())
        decision = live.decide(self._rows.part(rows), self._seed)
        member = choice.gate.actions[decision.action]
        self._gate = GateDecision(
            method=member.name,
            config=member.config,
            score=decision.score,
            studied_scores=choice.dev_scores,
        )
        return next(r for r in self._runs if (r.method, r.config) == (member.name, member.config))

    def _batch_size(self, built: Method, found: Measured | None) -> int:
        """Where the queries bear on each other, as many as in the episodes."""
        if found and built.is_transductive(built.knobs):
            return found.queries
        return BATCH_SIZES[self._rows.form.modality]


def _check_destination(out: Path) -> None:
    """An export replaces nothing but an earlier one."""
    if not out.exists():
        return
    if not out.is_dir():
        raise UserError("This is a file, and a model is a folder.", _ANOTHER_FOLDER, out)
    manifest = declared(out)
    own = {NAME, README, *manifest.get("files", ())} if manifest else set()
    if others := sorted(files_under(out) - own):
        cause = f"The folder holds files that no export wrote: {listed(others, 3)}."
        raise UserError(cause, _ANOTHER_FOLDER, out)
    if out.is_mount() or Path.cwd().is_relative_to(out):
        cause = "A mount point or the working directory cannot be replaced in one step."
        raise UserError(cause, "Give --out a folder inside it.", out)


@contextmanager
def _replacing_folder(out: Path) -> Iterator[Path]:
    """Yields an empty folder, which becomes `out` if nothing fails."""
    partial = out.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(6)}")
    earlier = partial.with_suffix(".earlier")
    try:
        partial.mkdir(parents=True)
    except OSError as error:
        raise UserError(
            f"No folder can be made here ({error.strerror}).", _ANOTHER_FOLDER, out
        ) from None
    try:
        yield partial
        for name in files_under(partial):
            with (partial / name).open("rb+") as file:
                os.fsync(file.fileno())
        _check_destination(out)  # again, since a fit can take long
        try:
            if out.exists():
                out.rename(earlier)
            partial.rename(out)
        finally:
            if earlier.exists() and not out.exists():
                earlier.rename(out)
        shutil.rmtree(earlier, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
