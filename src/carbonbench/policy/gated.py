"""What a gate meets on each episode: it pays for the scores that it reads, and fails with them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from carbonbench.policy.members import Member, ScoreMember
from carbonbench.policy.rules import Mixture, Rule, read_by
from carbonbench.policy.trials import Outcome, Trials


@dataclass(frozen=True)
class GatedTrials:
    plain: Trials  # as a fixed policy meets them
    actions: Sequence[Member]
    scores: Sequence[ScoreMember]
    # A row an episode and a column a score: its whole cost, and that of its first pass.
    score_cost: np.ndarray
    pass_cost: np.ndarray

    def reading(self, scores: Sequence[int]) -> Trials:
        """Work that several of the scores need, or a score and the action taken, counts once."""
        plain, scoring = self.plain, np.zeros(len(self.score_cost))
        passes: dict[str | None, np.ndarray] = {}
        for at in scores:
            scoring += self.score_cost[:, at]
            if (name := self.scores[at].first_pass) in passes:
                scoring -= self.pass_cost[:, at]
            elif name:
                passes[name] = self.pass_cost[:, at]
        done = np.zeros_like(plain.cost)
        for at, action in enumerate(self.actions):
            is_fitted = any(self.scores[score].fits(action) for score in scores)
            done[:, at] = plain.fit_cost[:, at] if is_fitted else passes.get(action.first_pass, 0.0)
        failed = np.isnan(plain.evidence.scores[:, list(scores)]).any(axis=1, keepdims=True)
        return replace(
            plain,
            loss=np.where(failed, 1.0, plain.loss),
            cost=scoring[:, None] + np.where(failed, 0.0, plain.cost - done),
            fit_cost=np.where(failed, 0.0, (plain.fit_cost - done).clip(0)),
        )

    def reading_all(self) -> Trials:
        return self.reading(range(len(self.scores)))

    def under(self, rule: Rule) -> Trials:
        """A mixture tosses its coin first, and reads only the scores of the side that it takes."""
        if not isinstance(rule, Mixture):
            return self.reading(read_by(rule, len(self.scores)))
        dear, cheap = self.under(rule.dear), self.under(rule.cheap)
        is_dear = rule.is_dear(self.plain.evidence.seed)[:, None]
        return replace(
            self.plain,
            loss=np.where(is_dear, dear.loss, cheap.loss),
            cost=np.where(is_dear, dear.cost, cheap.cost),
            fit_cost=np.where(is_dear, dear.fit_cost, cheap.fit_cost),
        )

    def following(self, rule: Rule) -> Outcome:
        return self.under(rule).following(rule)
