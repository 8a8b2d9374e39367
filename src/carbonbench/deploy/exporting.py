"""`carbonbench export`: one config of a study, fitted on all rows and written as a folder."""

import gc
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from carbonbench.core.errors import UserError, listed, located
from carbonbench.core.files import write_text
from carbonbench.core.plugins import forgetting_modules
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.store import RESULTS, Store
from carbonbench.deploy import wording
from carbonbench.deploy.choosing import Choice, choose, frozen_plan, measured
from carbonbench.deploy.destination import check_destination, replacing_folder
from carbonbench.deploy.fitted import Fitted
from carbonbench.deploy.holding_out import hold_out
from carbonbench.deploy.inputs import made_up
from carbonbench.deploy.machine import hardware_here, software
from carbonbench.deploy.manifest import README, Measured, ModelManifest
from carbonbench.deploy.model import load
from carbonbench.deploy.own_code import OwnCode, named_code
from carbonbench.deploy.parts import Parts, is_included, single_models
from carbonbench.deploy.probabilities import probabilities, scores_of
from carbonbench.deploy.rows import Rows
from carbonbench.deploy.trimming import trimmed
from carbonbench.episodes.shift_settings import Shift
from carbonbench.families.base import InvalidPredictions
from carbonbench.harness.building import changed_parts
from carbonbench.harness.live_gate import build_live_gate
from carbonbench.harness.preparation import fetch_models
from carbonbench.harness.train_job import training_items
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Method
from carbonbench.methods.registry import inspect_method
from carbonbench.study.plan import Run

# The most inputs that are held and predicted at once. A decoded photo can take 50 MB.
BATCH_SIZES = {"text": 256, "features": 1024, "image": 16, "audio": 16, "image_text": 16}
# How many of the rows are predicted before storing and after loading, and how closely alike.
PROBES = 4
TOLERANCE = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2}


@dataclass(frozen=True)
class Options:
    shots: int | None = None  # the most rows of a class
    device: str = "auto"
    hold_out: bool = True
    with_backbone: bool = False
    keep_examples: bool = False
    allow_changes: bool = False
    tell: Callable[[str], object] = lambda _: None  # of each slow step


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
    results, out = results.absolute(), out.resolve()
    check_destination(out)
    with chdir(results.parents[1] if results.parent.name == RESULTS.name else "."):
        choice = choose(plan, results, method, config, task)
        rows = Rows(plan.tasks[choice.task], plan.study.seed, options.shots)
        changes = _changes(choice, rows, options.allow_changes)
        with replacing_folder(out) as folder, located(f"{choice.method} [{choice.config}]"):
            job = _Export(choice, rows, folder, options)
            manifest = job.fit(measured(choice, results))
            manifest.differences += changes
            manifest.write(folder)
            write_text(folder / README, wording.readme(manifest))
            job.check_loading()
    return manifest


def _changes(choice: Choice, rows: Rows, allowed: bool) -> list[str]:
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
    def __init__(self, choice: Choice, rows: Rows, folder: Path, options: Options) -> None:
        self._choice, self._rows, self._folder, self._options = choice, rows, folder, options
        self._seed, self._gate = choice.plan.study.seed, None
        self._probes = [*rows.support.inputs[:PROBES], *made_up(rows.form)]
        self._runs = [self._as_deployed(run) for run in choice.runs]

    def fit(self, found: Measured | None) -> ModelManifest:
        """Writes all but the manifest and the README."""
        choice, rows, folder, options = self._choice, self._rows, self._folder, self._options
        run = self._gates_action() if choice.gate else self._runs[0]
        parts, code = Parts.gather(run.cell, folder, options.with_backbone), OwnCode(folder)
        hardware, is_plugin = parts.setup.hardware, bool(named_code(parts.setup))
        self._tolerance = TOLERANCE[hardware.precision]
        options.tell(f"Fitting {run.method} [{run.config}] on {len(rows.items):,} rows.")
        with code.active():
            built = parts.build(folder, hardware, code)
            fitted = Fitted.fit(built, rows.part(range(len(rows.items))), self._seed)
            self._batch_size = batch_size = self._size_of_a_batch(built, found)
            self._expected = self._probed(fitted)
            # A plug-in may read its examples for some inputs only, which no trial would show.
            trial = None if is_plugin or options.keep_examples else self._predicts_alike
            state = trimmed(built, fitted, rows.is_example, trial, is_plugin)
            fitted.write(state.packed, folder)
            check = scores_of(fitted.predict(made_up(rows.form)), fitted.ways)
            held_out, temperature = None, 1.0
            if options.hold_out:
                options.tell("Fitting it again without some rows, to calibrate its probabilities.")
                seen = [item for job in run.cell.offline for item in training_items(Store(), job)]
                held_out, temperature = hold_out(built, rows, seen, self._seed, batch_size)
        if parts.setup.memory and not state.keeps_memory:
            parts.drop_memory(folder)
        parts.write(folder)
        examples = list(wording.examples_in(state, built, is_plugin))
        models = zip(single_models(run.cell.setup), single_models(parts.setup), strict=False)
        return ModelManifest(
            study=choice.plan.study.name,
            task=choice.task,
            method=choice.method,
            config=choice.config,
            knobs=run.knobs,
            gate=self._gate,
            backbones=[
                {"name": spec.name, "identity": spec.identity, "included": is_included(stored)}
                for spec, stored in models
            ],
            classes=rows.classes,
            inputs=rows.form,
            rows=len(rows.items),
            data=rows.content,
            seed=self._seed,
            device=hardware.device,
            precision=hardware.precision,
            batch_size=batch_size,
            contains_examples=bool(examples),
            examples=examples,
            contains_code=is_plugin,
            measured=found,
            held_out=held_out,
            temperature=temperature,
            differences=list(wording.differences(choice, run.cell, rows, state, built, batch_size)),
            software=software(),
            check=probabilities(check, temperature).tolist(),
        )

    def check_loading(self) -> None:
        """From an empty working directory. It finds whatever a method keeps where no one looks."""
        self._options.tell("Loading it, to check its scores.")
        gc.collect()  # the fitted backbone, before its twin
        fix = (
            "Have `adapt` return all that it learns, rather than change what `setup` made; draw "
            "only from the seed; and declare the files that it reads in `resources`."
        )
        try:
            with TemporaryDirectory() as elsewhere, chdir(elsewhere):
                scores = load(self._folder, trust_code=True).scores(self._probes)
        except Exception as error:
            reason = error.cause if isinstance(error, UserError) else f"{error!r}."
            raise UserError(f"Once stored and loaded, it fails: {reason}", fix) from error
        if not self._alike(scores):
            raise UserError("Once stored and loaded, it gives other scores.", fix)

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
        self._options.tell(f"Running the gate on {len(self._rows.items):,} rows.")
        fetch_models(run.cell.setup for run in self._runs)
        plan = choice.plan.model_copy(update={"runs": self._runs})
        live = build_live_gate(choice.gate, choice.config, plan, choice.task, Ledger())
        decision = live.decide(self._rows.part(range(len(self._rows.items))), self._seed)
        member = choice.gate.actions[decision.action]
        self._gate = {"method": member.name, "config": member.config, "score": decision.score}
        return next(r for r in self._runs if (r.method, r.config) == (member.name, member.config))

    def _size_of_a_batch(self, built: Method, found: Measured | None) -> int:
        """Where the queries bear on each other, as many as in the episodes."""
        if found and built.is_transductive(built.knobs):
            return found.queries
        return BATCH_SIZES[self._rows.form.modality]

    def _probed(self, fitted: Fitted) -> np.ndarray:
        batches: list[Any] = []
        for start in range(0, len(self._probes), self._batch_size):
            seed_global_generators(self._seed)
            try:
                predicted = fitted.predict(self._probes[start : start + self._batch_size])
            except InvalidPredictions as error:
                raise UserError(str(error), "Mend its `evaluate`.") from None
            batches.append(scores_of(predicted, fitted.ways))
        return np.concatenate(batches)

    def _predicts_alike(self, fitted: Fitted) -> bool:
        return self._alike(self._probed(fitted))

    def _alike(self, scores: np.ndarray) -> bool:
        return np.allclose(scores, self._expected, rtol=self._tolerance, atol=self._tolerance)
