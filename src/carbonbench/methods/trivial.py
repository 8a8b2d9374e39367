"""The baseline that any method should beat: the family's best guess without a model."""

from dataclasses import replace

from carbonbench.core.settings import Settings
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families.base import Guess
from carbonbench.methods.base import Method

State = tuple[Guess, Support]


class Trivial(Method[None, State]):
    version = 1
    model_free = zero_shot = True

    class Knobs(Settings):
        pass

    def adapt(self, support: Support, seed: int) -> State:
        return self.context.family.guess(support), support

    def evaluate(self, queries: Queries, state: State, seed: int) -> Predictions:
        guess, support = state
        found = self.context.family.predict(guess(queries.inputs), support, queries)
        # Its set is the best constant one as it is. With scores, thresholds would cut it anew.
        return replace(found, scores=None) if self.context.family.label_sets else found
