"""`linear_probe` on the episodes of config/studies/banking77.yaml, beside MTEB's figure for MiniLM.

Each text is embedded once, so it says nothing about cost. Exits with 1 if they are 0.01 apart.
"""

import sys
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory

import numpy as np
from in_process import ENCODER, prepared, run

from carbonbench.core.episode import Episode
from carbonbench.core.store import Store
from carbonbench.harness.trials.trial import stored_episodes
from carbonbench.methods.linear_probe import LinearProbe
from carbonbench.study.planner import make_plan

STUDY = Path(__file__).parents[1] / "config" / "studies" / "banking77.yaml"
MTEB, TOLERANCE = 0.8004, 0.01


def study_episodes(store: Store) -> list[Episode]:
    plan = make_plan(STUDY, store)
    first = plan.runs[0]
    return [e for span in plan.spans(first) for e in stored_episodes(plan, first, store, span)[1]]


def main() -> int:
    with TemporaryDirectory() as folder:
        episodes = study_episodes(Store(Path(folder)))
    method = prepared(LinearProbe, ENCODER)
    texts = sorted({x.input for episode in episodes for x in episode.support + episode.queries})
    known = dict(zip(texts, method.backbone.embed(texts), strict=True))
    method.backbone.embed = lambda inputs, unit: np.stack([known[text] for text in inputs])
    scores = [fmean(np.equal(run(method, e).labels, e.truth)) for e in episodes]
    shape = f"{len(episodes[0].support)} examples, {len(episodes[0].queries)} queries"
    error = stdev(scores) / len(scores) ** 0.5
    print(f"{len(scores)} draws ({shape}): {fmean(scores):.4f}, s.e. {error:.4f}. MTEB: {MTEB}")
    return int(abs(fmean(scores) - MTEB) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
