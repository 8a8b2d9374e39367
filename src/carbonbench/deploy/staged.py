"""A cascade's folder: portable if all its stages are, and otherwise a method's folder for each."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Self

from carbonbench.backbones.stand_in import input_keys
from carbonbench.core.store import Store
from carbonbench.core.types import Predictions
from carbonbench.data.items import content_key
from carbonbench.deploy import portable
from carbonbench.deploy.converting import NoExplicitHead
from carbonbench.deploy.fitted import Fitted
from carbonbench.deploy.folders import Contents, Fitting, MethodFolder, PortableFolder
from carbonbench.deploy.manifest import StageShare, Staging
from carbonbench.deploy.parts import service_of
from carbonbench.deploy.restoring import STAGES, stage_folder
from carbonbench.families.prompts import Prompt
from carbonbench.harness.jobs.train_job import training_items
from carbonbench.harness.worker.building import assemble_method
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Method
from carbonbench.methods.common.members import Composite
from carbonbench.methods.common.route import Route
from carbonbench.methods.common.scope import Scope
from carbonbench.methods.registry import load_method
from carbonbench.policy.handover import rows_needed
from carbonbench.runtime.predict import Scoring, Stages, read_scorer


class StagedFolder:
    prompts: Sequence[Prompt] = ()

    def __init__(self, job: Fitting, members: Sequence[Method]) -> None:
        self._job, setup, rows = job, job.cell.setup, job.rows
        cls = load_method(setup.method).cls
        built = assemble_method(cls, setup, job.cell.family, Ledger(), members=members)
        assert isinstance(built, Composite)
        # An early stage would look surer of the rows that it has met than it will be of new ones.
        offline = chain(*(own.offline for own in job.cell.members[:-1]))
        met = {content_key(item.input) for own in offline for item in training_items(Store(), own)}
        known = [at for at, item in enumerate(rows.items) if met and content_key(item.input) in met]
        built.trained_on = frozenset(input_keys(rows.part(known).inputs) or ())
        self.built, self.fitted = built, Fitted.fit(built, rows.support, job.seed)
        self.taken, self.service = rows.without([]), service_of(setup)
        route: Route = self.fitted.state
        self._judge, self._rows = route.judge, route.rows
        self._places = [stage.place for stage in route.stages]
        self._exits = [stage.exit for stage in route.stages]
        self._shares = [float(stage.share) for stage in route.stages]
        self._portable: list[PortableFolder] = []
        self._methods: list[MethodFolder] = []

    @classmethod
    def of_arrays(cls, job: Fitting, convert_to: Sequence[str | None]) -> Self | None:
        """None unless every stage is portable. `convert_to` is for each stage's tuned encoder."""
        jobs, members = [replace(job, cell=own) for own in job.cell.members], []
        for own, runtime in zip(jobs, convert_to, strict=True):
            if not (built := PortableFolder.built_for(own, runtime)):
                return None
            members.append(built)
        try:
            staged = cls(job, members)
        except NoExplicitHead:
            return None
        for place, fitted in staged._fits():
            if not (folder := PortableFolder.of(jobs[place], members[place], fitted)):
                return None
            staged._portable.append(folder)
        return staged

    @classmethod
    def of_methods(cls, job: Fitting, with_backbone: bool, keep_examples: bool) -> Self:
        folders = []
        for place, cell in enumerate(job.cell.members):
            (folder := stage_folder(job.folder, place)).mkdir(parents=True)
            own = replace(job, cell=cell, folder=folder)
            folders.append(MethodFolder(own, with_backbone, keep_examples))
        staged = cls(job, [own.built for own in folders])
        for place, fitted in staged._fits():
            folders[place].hold(fitted, staged.taken)
            folders[place].write_state()
            staged._methods.append(folders[place])
        return staged

    def staging(self, members: Sequence[tuple[str, str]]) -> Staging:
        """`members` are the stages' methods and configs, as the study names them."""
        shares, tolerance = (
            dict(zip(self._places, self._shares, strict=True)),
            self.built.knobs.tolerance,
        )
        stages = [
            StageShare(method=method, config=config, share=shares.get(place))
            for place, (method, config) in enumerate(members)
        ]
        needed = rows_needed(tolerance)
        return Staging(stages=stages, tolerance=tolerance, rows=self._rows, rows_needed=needed)

    def write(self, scope: Scope | None, sample: Predictions) -> Contents:
        folder = self._job.folder
        # Plain features need no model, so no input is sent to a prompt only to be judged.
        judge = 0 if scope and scope.scale is not None else self._judge
        scopes = [scope if at == judge else None for at in range(len(self._places))]
        if self._portable:
            scorers = [own.scorer(means) for own, means in zip(self._portable, scopes, strict=True)]
            whole = Stages([*scorers], self._exits, judge) if scorers[1:] else scorers[0]
            portable.write_scorer(whole, folder)
            return _together(list(map(PortableFolder.contents, self._portable, scorers)))
        for place in {*range(len(self._job.cell.members))} - {*self._places}:
            shutil.rmtree(stage_folder(folder, place))
        listed = {"places": self._places, "exits": list(map(vars, self._exits)), "judge": judge}
        (folder / STAGES).write_text(json.dumps(listed, indent=2) + "\n")
        kept = zip(self._methods, scopes, strict=True)
        return _together([own.write(means, sample) for own, means in kept])

    def check_loading(self, files: Sequence[str]) -> None:
        del self.built, self.fitted
        if self._portable:
            whole = read_scorer(self._job.folder, files)
            scorers: list[Scoring] = whole.scorers if isinstance(whole, Stages) else [whole]
            for own, scorer in zip(self._portable, scorers, strict=True):
                own.check_scores(scorer)
        for folder in self._methods:
            folder.check_loading(files)

    def _fits(self) -> list[tuple[int, Fitted]]:
        return [
            (own.place, replace(self.fitted, **own.adapted._asdict()))
            for own in self.fitted.state.stages
        ]


def _together(each: Sequence[Contents]) -> Contents:
    dearest = max(reversed(each), key=lambda own: own.device == "cuda")
    return replace(
        dearest,
        backbones=[model for own in each for model in own.backbones],
        software={name: version for own in each for name, version in own.software.items()},
        examples=list(dict.fromkeys(chain(*(own.examples for own in each)))),
        contains_code=any(own.contains_code for own in each),
        differences=list(chain(*(own.differences for own in each))),
    )
