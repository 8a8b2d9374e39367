"""`carbonbench predict`: a copy of a table, with a model's answer beside each row."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from carbonbench.api.progress import Progress
from carbonbench.backbones.hosted.reply import TooLong
from carbonbench.core.data_table import in_blocks, text_of
from carbonbench.core.errors import UserError, counted
from carbonbench.core.inputs import Modality
from carbonbench.data.own.new_rows import NewRows
from carbonbench.data.own.writing import Block, TableCopy
from carbonbench.data.settings import Dataset
from carbonbench.deploy.inputs import BadInput
from carbonbench.deploy.model import Model, load
from carbonbench.families.registry import FAMILIES
from carbonbench.policy.abstention import too_many_turned_away
from carbonbench.runtime.predict import Answer

_FAULTS_SHOWN = 5


@dataclass
class PredictedRows:
    answered: int = 0
    turned_away: int = 0  # of those
    blank: int = 0
    unusable: int = 0
    faults: list[UserError] = field(default_factory=list)  # the first few
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def count(self, outcome: Answer | UserError | None) -> None:
        if isinstance(outcome, Answer):
            self.answered += 1
            self.turned_away += outcome.in_scope is False
        elif outcome is None:
            self.blank += 1
        else:
            self.unusable += 1
            if len(self.faults) < _FAULTS_SHOWN and outcome not in self.faults:
                self.faults.append(outcome)


def predict_table(
    folder: Path, dataset: Dataset, out: Path, trust_code: bool = False, api: str | None = None
) -> PredictedRows:
    """Without `dataset.input`, the inputs are the columns that the model was fitted on."""
    model = load(folder, trust_code=trust_code, api=api)
    about, done = model.manifest, PredictedRows()
    dataset = dataset.model_copy(update={"input": dataset.input or (*about.inputs.columns,)})
    with Progress("Reading the table") as progress:
        rows = NewRows(dataset, cast(Modality, about.inputs.modality), about.inputs.width)
        copy = TableCopy(out, [*rows.files, *(folder / n for n in (*about.files, "manifest.json"))])
        copy.check_length(rows.count)
        progress.handle("note", message=f"Predicting {counted(rows.count, 'row')}.")
        kind = list if FAMILIES[about.family].label_sets else str
        added = {"prediction": kind, "confidence": float, "in_scope": bool}
        paid = model._paid if about.service else None
        with paid.kept_in(out.with_name(f".{out.name}.replies")) if paid else nullcontext():
            done.notes = copy.write(rows.header, added, _answered(model, rows, done, progress))
    if not (rule := about.abstention):
        done.notes.append("The export held no rows out, so `in_scope` is blank.")
    elif too_many_turned_away(done.turned_away, done.answered, rule.answered, rule.rows):
        done.warnings.append(
            f"The model turned away {done.turned_away / done.answered:.0%} of the rows, where "
            f"{1 - rule.answered:.0%} was expected. They differ from those that it was fitted on, "
            "so its stated score and error need not hold. Label some, and fit it again."
        )
    return done


def _answered(
    model: Model, rows: NewRows, done: PredictedRows, progress: Progress
) -> Iterator[Block]:
    seen = 0
    for table, found in rows:
        usable = [at for at, given in enumerate(found) if not isinstance(given, UserError | None)]
        for batch in in_blocks(usable, model.manifest.batch_size):
            for at, own in zip(batch, _answers(model, [found[at] for at in batch]), strict=True):
                if isinstance(own, UserError):
                    own = UserError(own.cause, own.fix, rows.place(table, at))
                found[at] = own
            progress.count("Predicting rows", seen + max(batch, default=-1) + 1, rows.count)
        seen += len(found)
        for outcome in found:
            done.count(outcome)
        yield table, list(map(_cells, found))
    if done.faults and not done.answered:
        first = done.faults[0]
        raise UserError(f"No row can be predicted. {first.cause}", first.fix, first.place)


def _answers(model: Model, inputs: list[Any]) -> list[Any]:
    """An `Answer` for each, or why it has none, as when it is too long for a prompt."""
    try:
        return model.answers(inputs)
    except UserError as error:
        if model.manifest.service and not isinstance(error, BadInput | TooLong):
            raise  # The service would fail for each row again.
        if not inputs[1:]:
            return [error]
    alone = [_answers(model, [given])[0] for given in inputs]
    # The others are asked together again, since a transductive model reads its whole batch.
    usable = [at for at, own in enumerate(alone) if isinstance(own, Answer)]
    together = dict(zip(usable, model.answers([inputs[at] for at in usable]), strict=True))
    return [together.get(at, own) for at, own in enumerate(alone)]


def _cells(outcome: Answer | UserError | None) -> tuple[Any, ...]:
    if not isinstance(outcome, Answer):
        return None, None, None
    given = outcome.prediction
    named = list(map(text_of, given)) if isinstance(given, list) else text_of(given) or None
    return named, round(outcome.confidence, 6), outcome.in_scope
