"""The two kinds of folder, each from fitting a config on all rows to writing and checking it.

A portable one holds arrays and graphs. Any other holds what builds the method, and its state.
"""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core import artefacts
from carbonbench.core.plugins import forgetting_modules
from carbonbench.core.store import Store
from carbonbench.core.types import Predictions
from carbonbench.data.items import Item
from carbonbench.deploy import disclosures, holding_out, portable
from carbonbench.deploy.converting import Converting, NoExplicitHead
from carbonbench.deploy.fitted import Fitted
from carbonbench.deploy.inputs import made_up
from carbonbench.deploy.machine import software
from carbonbench.deploy.manifest import ServiceAddress, UsedBackbone
from carbonbench.deploy.own_code import OwnCode, method_code, named_code
from carbonbench.deploy.parts import Parts, is_included, service_of, single_models
from carbonbench.deploy.restoring import SCOPE
from carbonbench.deploy.rows import TaskRows
from carbonbench.deploy.trimming import REAL_ROWS, Probes, trimmed
from carbonbench.families.prompts import Prompt
from carbonbench.harness.jobs.gateway import connect_for_export
from carbonbench.harness.launching.preparation import fetch_models
from carbonbench.harness.worker.building import assemble_method, stored_artefact
from carbonbench.metering.ledger import Ledger
from carbonbench.metering.profile import Profile
from carbonbench.methods.base import Method
from carbonbench.methods.common.knobs import build_knobs
from carbonbench.methods.common.probabilities import scores_of
from carbonbench.methods.common.scope import Scope
from carbonbench.methods.registry import load_method
from carbonbench.runtime.predict import Embeds, Head, Scorer, Scoring, read_scorer
from carbonbench.study.specs import Cell
from carbonbench.study.stored_tables import looked_up


@dataclass(frozen=True)
class Fitting:
    """What either kind is made from."""

    cell: Cell
    rows: TaskRows
    seed: int
    folder: Path
    stack: ExitStack  # which stays open until the folder is written
    has_tables: bool  # The study's embeddings stand, since nothing has changed.


@dataclass(frozen=True)
class Contents:
    """What the manifest says of the folder."""

    backbones: list[UsedBackbone]
    device: str
    precision: str
    software: dict[str, str]
    examples: list[str]
    contains_code: bool = False
    differences: list[str] = field(default_factory=list)


class PortableFolder:
    prompts: Sequence[Prompt] = ()
    service: ServiceAddress | None = None

    def __init__(self, job: Fitting, built: Method, fitted: Fitted, encoder: Embeds, head: Head):
        self._job, self._encoder, self._head = job, encoder, head
        self.built, self.fitted, self.taken = built, fitted, job.rows.without([])
        self._probes = [*job.rows.support.inputs[:REAL_ROWS], *made_up(job.rows.form)]
        # Not from a table, which another machine may have made.
        method = copy.copy(fitted.method)
        method.backbone = getattr(built.backbone, "real", built.backbone)
        given = replace(fitted, method=method).predict(self._probes)
        self._expected = scores_of(given, fitted.ways)

    @classmethod
    def fit(cls, job: Fitting, convert_to: str | None) -> Self | None:
        """None if it cannot be portable. `convert_to` is for an encoder that it tunes."""
        if not (built := cls.built_for(job, convert_to)):
            return None
        try:
            return cls.of(job, built, Fitted.fit(built, job.rows.support, job.seed))
        except NoExplicitHead:
            return None

    @staticmethod
    def built_for(job: Fitting, convert_to: str | None) -> Method | None:
        setup = job.cell.setup
        if not setup.backbone or setup.is_hosted or (setup.backbone.uses_torch and not convert_to):
            return None
        if setup.backbone.plugins:
            return None
        job.stack.enter_context(forgetting_modules())
        kind = load_method(setup.method).cls
        if kind.explicit is Method.explicit or kind.is_transductive(build_knobs(kind, setup.knobs)):
            return None
        fetch_models([setup])
        built = _built(kind, job.cell, setup.hardware)
        if convert_to:
            plain = setup.hardware.model_copy(update={"gpu_model": None, "precision": "fp32"})
            twin = None if plain == setup.hardware else _built(kind, job.cell, plain).backbone
            scratch = Path(job.stack.enter_context(TemporaryDirectory()))
            built = Converting(built, twin, convert_to, scratch)
        elif job.has_tables:
            built.backbone = looked_up(job.cell, built.backbone)
        return built

    @classmethod
    def of(cls, job: Fitting, built: Method, fitted: Fitted) -> Self | None:
        encoder = built.backbone.portable()
        head = encoder and fitted.method.explicit(fitted.state, encoder)
        return cls(job, built, fitted, encoder, head) if head else None

    def write(self, scope: Scope | None, sample: Predictions) -> Contents:
        portable.write_scorer(scorer := self.scorer(scope), self._job.folder)
        return self.contents(scorer)

    def scorer(self, scope: Scope | None) -> Scorer:
        return portable.scorer_of(self._head, self._encoder, scope.means if scope else None)

    def contents(self, scorer: Scorer) -> Contents:
        spec = self._job.cell.setup.backbone
        assert spec
        return Contents(
            backbones=[_used(part, included=True) for part in spec.parts or [spec]],
            device="cpu",
            precision="fp32",
            software={"carbonbench": software()["carbonbench"], **portable.libraries_of(scorer)},
            examples=list(disclosures.examples_in_parts(portable.parts_of(scorer), self.built)),
        )

    def check_loading(self, files: Sequence[str]) -> None:
        self.check_scores(read_scorer(self._job.folder, files))

    def check_scores(self, stored: Scoring) -> None:
        portable.check_scores(stored(self._probes, False).scores, self._expected)


class MethodFolder:
    def __init__(self, job: Fitting, with_backbone: bool, keep_examples: bool) -> None:
        folder = job.folder
        self._job, self._parts = job, (parts := Parts.gather(job.cell, folder, with_backbone))
        self._is_plugin, self._keep_examples = bool(method_code(parts.setup)), keep_examples
        self.service, code = service_of(parts.setup), OwnCode(folder)
        job.stack.enter_context(code.active())
        self.built = built = parts.build(folder, parts.setup.hardware, code)
        if self.service:
            connect_for_export(built.backbone, job.cell)
        if job.has_tables:
            built.backbone = looked_up(job.cell, built.backbone)

    def fit(self, seen: Sequence[Item] | None) -> Self:
        """`seen` are the rows of its trainings, or None if no rows are to be held out."""
        rows, built = self._job.rows, self.built
        self._fit(rows.without([]))
        if seen is not None and (kept := holding_out.to_keep_back(built, self.prompts, rows, seen)):
            self._fit(rows.without(kept))
        self.write_state()
        return self

    def write_state(self) -> None:
        """While the backbone still holds this fit."""
        self.fitted.write(self._state.packed, self._job.folder)

    def _fit(self, taken: list[int]) -> None:
        self.hold(Fitted.fit(self.built, self._job.rows.part(taken), self._job.seed), taken)

    def hold(self, fitted: Fitted, taken: list[int]) -> None:
        rows, is_plugin = self._job.rows, self._is_plugin
        self.taken, self.fitted = taken, fitted
        precision = self._parts.setup.hardware.precision
        self._probes = Probes(self.fitted, rows, precision, bool(self.service))
        # A plug-in may read its examples for some inputs only, which no trial would show.
        trial = None if is_plugin or self._keep_examples else self._probes.predicts_alike
        self._state = trimmed(self.built, self.fitted, rows.is_example, trial, is_plugin)
        # A plug-in may use other rows besides those of its prompts.
        self.prompts: Sequence[Prompt] = [] if is_plugin else self._state.prompts

    def write(self, scope: Scope | None, sample: Predictions) -> Contents:
        parts, state, folder = self._parts, self._state, self._job.folder
        if parts.setup.memory and not state.keeps_memory:
            parts.drop_memory(folder)
        parts.write(folder)
        if scope:
            (folder / SCOPE).write_bytes(artefacts.encode(vars(scope)))
        models = zip(single_models(self._job.cell.setup), single_models(parts.setup), strict=False)
        return Contents(
            backbones=[_used(spec, is_included(stored)) for spec, stored in models],
            device=parts.setup.hardware.device,
            precision=parts.setup.hardware.precision,
            software=software(),
            examples=list(disclosures.examples_in(state, self.built, self._is_plugin)),
            contains_code=bool(named_code(parts.setup)),
            differences=list(disclosures.on_the_prompt(state, sample, bool(self.service))),
        )

    def check_loading(self, files: Sequence[str]) -> None:
        del self.built, self.fitted, self._state  # so that two backbones are never in memory
        self._probes.check_loading(self._job.folder)


def _built(kind: type[Method], cell: Cell, hardware: Profile) -> Method:
    setup = cell.setup.model_copy(update={"hardware": hardware})
    index = stored_artefact(setup.memory.index, Store()) if setup.memory else None
    built = assemble_method(kind, setup, cell.family, Ledger(), index)
    built.setup()
    if cell.training:
        built.load_artefact(artefacts.decode(stored_artefact(cell.training, Store())))
    return built


def _used(spec: BackboneSpec, included: bool) -> UsedBackbone:
    return UsedBackbone(name=spec.name, identity=spec.identity, included=included)
