"""What can be carried, what cannot be hidden, and what each baseline makes of its state."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from model_bench import QUERIES, SUPPORT, load, prepare, run
from PIL import Image
from tiny_models import tiny_encoder, tiny_lm

from carbonbench.core.block_settings import Continual
from carbonbench.core.errors import UserError
from carbonbench.core.inputs import Audio, ImageText
from carbonbench.core.store import Store
from carbonbench.core.types import Queries, Support
from carbonbench.harness.trials import conformance
from carbonbench.harness.trials.conformance import run_block
from carbonbench.harness.trials.trial import try_config
from carbonbench.harness.worker import carried_state
from carbonbench.harness.worker.runner_continual import ContinualRunner, KeptOutside
from carbonbench.methods.carried_lora import CarriedLora
from carbonbench.methods.lora import Lora
from carbonbench.methods.replay import Replay, _reservoir
from carbonbench.methods.reset import Reset
from carbonbench.methods.ridge import Ridge
from carbonbench.methods.running_means import RunningMeans
from carbonbench.methods.simpleshot import SimpleShot

RNG = np.random.default_rng(0)
ASKED = [tuple(row) for row in RNG.normal(size=(5, 4))]
# The third class comes last, and alone.
SUPPORTS = [
    Support([tuple(row) for row in RNG.normal(size=(len(labels), 4))], labels, list(classes))
    for labels, classes in (([0, 1, 0], "ab"), ([1, 0], "ab"), ([2, 2], "abc"))
]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder"))


def through_block(method, supports=SUPPORTS, queries=ASKED):
    runner = ContinualRunner(method, method.backbone.ledger, Continual())
    return list(run_block(runner, [(support, Queries(queries)) for support in supports]))


def scores(cls, supports=SUPPORTS, **knobs):
    """At the block's last position."""
    return np.array(through_block(prepare(cls, load("identity"), **knobs), supports)[-1].scores)


def alone(cls, *supports):
    inputs, labels = ([x for s in supports for x in getattr(s, n)] for n in ("inputs", "labels"))
    union = replace(supports[-1], inputs=inputs, labels=labels)
    return pytest.approx(np.array(run(prepare(cls, load("identity")), union, ASKED).scores), 1e-5)


def test_reset_meets_each_episode_afresh():
    assert scores(Reset) == alone(SimpleShot, SUPPORTS[-1])


def test_running_means_are_simpleshot_on_all_supports_so_far():
    assert scores(RunningMeans) == alone(SimpleShot, *SUPPORTS)
    # A class that has no new example loses nothing.
    assert scores(RunningMeans, decay=0) == alone(SimpleShot, *SUPPORTS[1:])


def test_replay_is_ridge_on_its_buffer_and_the_support():
    assert scores(Replay) == alone(Ridge, *SUPPORTS)
    assert scores(Replay, size=0) == alone(Ridge, SUPPORTS[-1])
    assert scores(Replay, size=2) == alone(Ridge, *SUPPORTS[1:])  # the latest of each class


def test_a_reservoir_keeps_each_example_equally_often():
    kept = Counter()
    for seed in range(2000):
        first = _reservoir([], list(range(5)), 0, 3, random.Random(seed))
        kept.update(_reservoir(first, list(range(5, 10)), 5, 3, random.Random(-seed - 5000)))
    assert [kept[example] / 2000 for example in range(10)] == pytest.approx([0.3] * 10, abs=0.04)


@pytest.mark.parametrize("kind", ["encoder", pytest.param("lm", marks=pytest.mark.slow)])
def test_a_carried_adapter_goes_on_from_where_it_was(kind, encoder, tmp_path):
    model = encoder if kind == "encoder" else tiny_lm(tmp_path)

    def losses(**knobs):
        method = prepare(CarriedLora, load(model), steps=1, lr=1e-2, **knobs)
        return [p.artefacts["losses"][0] for p in through_block(method, [SUPPORT] * 2, QUERIES)]

    plain = run(prepare(Lora, load(model), steps=2, lr=1e-2)).artefacts["losses"]
    assert losses() == pytest.approx(plain, rel=1e-4)
    assert losses(carry="nothing") == [plain[0]] * 2


def test_a_carried_head_keeps_its_classes_as_others_arrive(encoder):
    early = Support(SUPPORT.inputs[:4], SUPPORT.labels[:4], SUPPORT.classes[:2])
    late = Support(SUPPORT.inputs[4:], SUPPORT.labels[4:], SUPPORT.classes)
    method = prepare(CarriedLora, load(encoder), steps=0)
    found = through_block(method, [early, late], QUERIES)[-1].scores
    assert np.array(found) == pytest.approx(np.array(run(method).scores), abs=1e-5)


GLOBAL = []
HIDING_PLACES = {
    "`self.kept`": lambda self, x: self.kept["deep"][0].append(x),
    "`self.array`": lambda self, x: self.array.__iadd__(1),
    "`Hider.shared`": lambda self, x: self.shared.add(x),
    "`GLOBAL`": lambda self, x: GLOBAL.append(x),
    "`self.backbone.stash`": lambda self, x: setattr(self.backbone, "stash", x),
    "`self.backbone.model.stash`": lambda self, x: setattr(self.backbone.model, "stash", x),
    "the backbone's weights": lambda self, x: self.tuner.start_from(self.tuner.copy_of_weights()),
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_nothing_can_be_kept_beside_the_state(place, encoder):
    class Hider(CarriedLora):
        shared = set()  # noqa: RUF012

        def setup(self):
            super().setup()
            self.kept, self.array = {"deep": ([],)}, np.zeros(3)

        def update(self, state, support, seed):
            tuned = super().update(state, support, seed)
            self.scratch = "an episode's own copy of the instance may hold anything"
            HIDING_PLACES[place](self, support.inputs[0])
            return tuned

    with pytest.raises(KeptOutside, match=f"changed {place}\\. "):
        through_block(prepare(Hider, load(encoder), steps=1), [SUPPORT] * 2, QUERIES)


def test_a_state_comes_back_as_it_was_carried():
    plain = {1: (2, [3.5, None]), "tuple": {b"\x00", ("a", 1)}, (0, 1): SUPPORTS[0], "": {}}
    assert carried_state.decode(carried_state.encode(plain)) == plain
    picture, clip = Image.new("RGB", (3, 2), "red"), Audio(np.ones(5, np.float32), 8000)
    both, heard = carried_state.decode(carried_state.encode([ImageText(picture, "t"), clip]))
    assert both == ImageText(picture, "t") and heard.samples.dtype == np.float32
    heard.samples[0] += 1  # `update` may change it in place
    assert len(carried_state.encode(np.zeros(1000, np.float32))) in range(4000, 4200)
    with pytest.raises(UserError, match="it holds a Counter"):
        carried_state.encode({"counts": Counter("ab")})


@pytest.mark.parametrize(
    ("statement", "rules"),
    [
        ("pass", []),
        ("self.seen.append(seed)", [conformance.FORGETS]),
        ("state = int.from_bytes(os.urandom(4))", [conformance.DETERMINISTIC]),
    ],
)
def test_check_tries_a_block(statement, rules, project):
    project.write(
        "mine.py",
        "import os\nfrom carbonbench import Method, Predictions\n"
        "class Guess(Method):\n"
        "    model_free = True\n"
        "    def setup(self): self.seen = []\n"
        "    def adapt(self, support, seed): return 0\n"
        f"    def update(self, state, support, seed): {statement}; return state\n"
        "    def evaluate(self, queries, state, seed):\n"
        "        count = len(queries.inputs)\n"
        "        return Predictions([0] * count, [[state, 0, 0]] * count)\n",
    )
    project.task["continual"] = {"block": 2}
    plan = project.plan()
    assert [breach.rule for breach in try_config(plan, plan.runs[0], Store())] == rules
