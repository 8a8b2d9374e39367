"""A gate's scores, as method entries that join the study's own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from carbonbench.core.errors import UserError, suggest
from carbonbench.core.hashing import digest
from carbonbench.methods.common import gain_score
from carbonbench.methods.common.knobs import BACKBONE, RUNTIME
from carbonbench.methods.common.live_gate import pass_name
from carbonbench.methods.common.score_job import score_entry
from carbonbench.policy.members import GAIN, Member, ScoreChoice, ScoreMember
from carbonbench.policy.settings import gain_entry_name, score_entry_name
from carbonbench.retrieval import shift_scores
from carbonbench.study.configs import Config, ConfigResolver, Configs
from carbonbench.study.plan import PlannedTask
from carbonbench.study.settings import MethodEntry, Study
from carbonbench.study.suitability import Pairing, is_prompted


class ScorePlanner:
    """For one gate. It adds each entry to the study's methods, and its configs to `configs`."""

    def __init__(
        self,
        gate: str,
        actions: Sequence[Member],
        study: Study,
        tasks: Mapping[str, PlannedTask],
        resolver: ConfigResolver,
        configs: Configs,
    ) -> None:
        self._gate, self._actions, self._study, self._tasks = gate, actions, study, tasks
        self._resolver, self._configs = resolver, configs
        self._entries: list[str] = []  # those of shift scores

    def plan(self, choices: Sequence[ScoreChoice], place: str) -> list[ScoreMember]:
        """A score that is asked for twice is read once."""
        distinct: dict[str, ScoreMember] = {}
        try:
            for score in (score for choice in choices for score in self._scores(choice)):
                distinct.setdefault(digest(self._config(score).setup.keyed), score)
        except UserError as error:
            raise UserError(error.cause, error.fix, place) from None
        return list(distinct.values())

    def _scores(self, choice: ScoreChoice) -> list[ScoreMember]:
        if self._study.gates[self._gate].stands_for_all(choice):
            return self._suitable(choice)
        if choice.name != GAIN:
            return self._shift(choice, self._actions)
        entries = dict.fromkeys(action.name for action in self._actions)
        for entry in set(choice.of or ()) - entries.keys():
            raise UserError(f"The gate never takes '{entry}'.", "Remove that reference from `of`.")
        return [score for entry in choice.of or entries for score in self._gain(choice, entry)]

    def _suitable(self, choice: ScoreChoice) -> list[ScoreMember]:
        """Only if none can run is that an error."""
        scores, errors = list[ScoreMember](), []
        for planned in self._defaults(choice):
            try:
                scores += planned()
            except UserError as error:
                errors.append(error)
        if not scores:
            raise errors[0]
        return scores

    def _defaults(self, choice: ScoreChoice) -> Iterator[Callable[[], list[ScoreMember]]]:
        """Refits of an action that tunes, prompts or meta-learns would multiply the time."""
        by_model: dict[tuple[str, str | None], list[Member]] = {}
        for action in self._actions:
            if backbone := action.knobs.get(BACKBONE):
                by_model.setdefault((backbone, action.knobs.get(RUNTIME)), []).append(action)
        for actions in list(by_model.values()) or [list(self._actions)]:
            yield partial(self._shift, choice, actions)
        for entry in dict.fromkeys(action.name for action in self._actions):
            own = (config for task in self._tasks for config in self._configs[task, entry])
            meta_learns = "learnable" in self._resolver.method(entry).cls.needs
            if not meta_learns and all(c.setup.frozen and c.setup.backbone for c in own):
                yield partial(self._gain, choice, entry)

    def _shift(self, choice: ScoreChoice, actions: Sequence[Member]) -> list[ScoreMember]:
        """Where the choice is silent, it follows these actions."""
        for key in (choice.model_extra or {}).keys() & {*MethodEntry.model_fields, "score"}:
            raise UserError(f"A score has no `{key}`.", "Remove it. A score is chosen by `name`.")
        known = [*shift_scores.BUILT_IN, GAIN]
        if choice.name and ":" not in choice.name and choice.name not in known:
            fix = f'{suggest(choice.name, known)} Name your own as "file.py:Class".'
            raise UserError(f"Unknown score '{choice.name}'.", fix)
        backbone = self._config(actions[0]).setup.backbone
        written = score_entry(
            choice.model_dump(),
            [(self._resolver.method(action.name).cls, action.knobs) for action in actions],
            prompted=bool(backbone and is_prompted(backbone.capabilities)),
        )
        entry = score_entry_name(self._gate, written["score"], self._entries)
        methods, tasks = self._study.methods, self._tasks
        methods[entry] = MethodEntry.model_validate({**written, "tasks": list(tasks)})
        try:
            found = {task: self._resolver.configs(entry, task, tasks[task]) for task in tasks}
            [config], *others = found.values()
            if any(other.knobs.get(BACKBONE) != config.knobs.get(BACKBONE) for [other] in others):
                raise UserError(
                    "A gate never sees the task, but its score has another backbone on some.",
                    "Name the score's `backbone`, and give the gate tasks of one modality.",
                )
        except UserError:
            del methods[entry]
            raise
        self._entries.append(entry)
        self._configs |= {(task, entry): own for task, own in found.items()}
        first = pass_name(self._resolver.method(entry).cls, config.knobs)
        return [_score(entry, config, first, choice)]

    def _gain(self, choice: ScoreChoice, action: str) -> list[ScoreMember]:
        """One for each of the action's configs, with its backbone, memory and training."""
        cls, entry = self._resolver.method(action).cls, gain_entry_name(self._gate, action)
        found = {task: self._configs[task, action] for task in self._tasks}
        pairings = [Pairing(action, cls, task, planned) for task, planned in self._tasks.items()]
        for pairing in pairings:
            for config in found[pairing.task_name]:
                if obstacle := gain_score.obstacle(
                    cls, config.knobs, pairing.situation(None), config.setup.is_hosted
                ):
                    raise UserError(
                        f"`{GAIN}` cannot score '{action}' on {pairing.task_name}: {obstacle[0]}.",
                        f"Use {obstacle[1]}.",
                    )
        written = self._study.methods[action]
        changes = {"method": written.method or action, "tasks": list(found)}
        self._study.methods[entry] = written.model_copy(update=changes)
        self._configs |= {(task, entry): list(map(_as_gain, own)) for task, own in found.items()}
        tasks = self._study.tasks
        plain = not any(p.family.label_sets or tasks[p.task_name].out_of_scope for p in pairings)
        scores = []
        for config in found[pairings[0].task_name]:
            knobs, backbone = config.knobs, config.setup.backbone
            shares = gain_score.first_pass(cls, knobs, backbone, pairings[0].family)
            first = pass_name(cls, knobs) if shares else None
            score = _score(entry, config, first, choice)
            scores.append(score.model_copy(update={"of": action, "leaves_fit": plain}))
        return scores

    def _config(self, member: Member) -> Config:
        configs = self._configs[next(iter(self._tasks)), member.name]
        return next(config for config in configs if config.label == member.config)


def _as_gain(config: Config) -> Config:
    """A score is taken once an episode, and answers no request."""
    parts = {"gain score version": gain_score.VERSION, "query batch": None}
    setups = {
        split: setup.keyed_by(parts, scores_gain=True, query_batch=None)
        for split, setup in config.setups.items()
    }
    return replace(config, setups=setups)


def _score(entry: str, config: Config, first_pass: str | None, choice: ScoreChoice) -> ScoreMember:
    return ScoreMember(
        name=entry,
        config=config.label,
        method=config.setup.method,
        knobs=config.knobs,
        first_pass=first_pass,
        choice=choice,
    )
