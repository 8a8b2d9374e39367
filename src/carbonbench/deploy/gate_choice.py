"""A gate goes by the support alone, so for a deployment it chooses once, at the export."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from carbonbench.core import events
from carbonbench.core.plugins import forgetting_modules
from carbonbench.core.types import Support
from carbonbench.deploy.choosing import ChosenConfig
from carbonbench.deploy.manifest import GateDecision
from carbonbench.deploy.rows import TaskRows
from carbonbench.episodes.settings import Sampling
from carbonbench.families.registry import FAMILIES
from carbonbench.harness.worker.live_gate import build_live_gate
from carbonbench.metering.ledger import Ledger
from carbonbench.study.plan import Run

SUPPORTS = 15
MOST_ROWS = 2000  # A score takes time as the cube of its rows.


@forgetting_modules()
def gates_choice(choice: ChosenConfig, runs: Sequence[Run], rows: TaskRows) -> GateDecision:
    """The action that the live gate takes most often. `runs` are its parts, as deployed."""
    gate = choice.gate
    assert gate
    seed, plan = choice.plan.study.seed, choice.plan.model_copy(update={"runs": list(runs)})
    supports = list(like_the_studys(rows, runs[0].cell.draws.sampling, seed))
    events.note("Running the gate on these rows.")
    live = build_live_gate(gate, choice.config, plan, choice.task, Ledger())
    made = [live.decide(support, seed + at) for at, support in enumerate(supports)]
    [(action, votes)] = Counter(own.action for own in made).most_common(1)
    member = gate.actions[action]
    unscored = GateDecision(
        method=member.name, config=member.config, votes=votes, supports=len(made)
    )
    scored = []
    for at, score in enumerate(gate.scores):
        if values := sorted(own.scores[at] for own in made if at in own.scores):
            middle = {"score": values[len(values) // 2], "studied_scores": choice.dev_scores[at]}
            scored.append(unscored.model_copy(update=middle | {"score_name": score.title}))
    return max(scored, key=lambda own: own.extrapolates, default=unscored)


def like_the_studys(rows: TaskRows, sampling: Sampling, seed: int) -> Iterator[Support]:
    """Supports with the ways and shots of its episodes, since the scores depend on both.

    For hold-outs, and where a row has several classes, it is one with rows of every class.
    """
    if sampling.natural or not FAMILIES[rows.family].labels_are_classes:
        yield rows.part(rows.sample(MOST_ROWS))
        return
    whole, rng, by_class = rows.support, random.Random(seed), defaultdict(list)
    for at, label in enumerate(whole.labels):
        by_class[label].append(at)
    # The study's episodes had no class that was too small for them.
    least = min(max(sampling.shot_range), max(map(len, by_class.values())))
    known = [label for label, own in by_class.items() if len(own) >= least]
    known = known if len(known) > 1 else list(by_class)
    for _ in range(SUPPORTS):
        ways = rng.randint(*sampling.way_range) if sampling.way_range else len(known)
        classes = rng.sample(known, min(ways, len(known)))
        shots = rng.randint(*sampling.shot_range)
        drawn = [rng.sample(by_class[label], len(by_class[label])) for label in classes]
        more = (at for own in drawn for at in own[shots : shots + sampling.unlabelled])
        yield replace(
            whole,
            inputs=[whole.inputs[at] for own in drawn for at in own[:shots]],
            labels=[label for label, own in enumerate(drawn) for _ in own[:shots]],
            classes=[whole.classes[label] for label in classes],
            class_keys=[whole.class_keys[label] for label in classes],
            groups=[],
            unlabelled=[whole.inputs[at] for at in more],
        )
