"""The meta-learned methods, in process, on tiny inputs."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from model_bench import cost, load, prepare, prepare_on, run
from PIL import Image
from tiny_media import images
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from carbonbench import Support
from carbonbench.backbones.meta.dev_inputs import augmented
from carbonbench.backbones.meta.learnable import LearnableHead
from carbonbench.core import artefacts
from carbonbench.core.errors import UserError
from carbonbench.episodes.dev import Checkpoints
from carbonbench.episodes.settings import Sampling
from carbonbench.families.registry import FAMILIES
from carbonbench.methods.anil import Anil
from carbonbench.methods.common.meta import cross_entropy
from carbonbench.methods.fomaml import FirstOrderMaml
from carbonbench.methods.maml import Maml
from carbonbench.methods.protonet import ProtoNet

SHAPE = Sampling(ways=3, shots=1, queries=1)
PICTURES = Support(images(12), [n // 2 % 3 for n in range(12)], list("abc"))
SUPPORT = replace(PICTURES, inputs=PICTURES.inputs[:6], labels=PICTURES.labels[:6])
QUERIES = PICTURES.inputs[6:9]


def points(classes, each, seed):
    """A class shows in three of the features. The other five are louder noise."""
    generator = np.random.default_rng(seed)
    labels = list(range(classes)) * each
    signal = generator.normal(size=(classes, 3))[labels] + 0.1 * generator.normal(
        size=(len(labels), 3)
    )
    rows = np.column_stack([signal, 2 * generator.normal(size=(len(labels), 5))])
    return Support(list(map(tuple, rows)), labels, list(map(str, range(classes))))


def trained(method_class, backbone="conv4-28", examples=PICTURES, shape=SHAPE, **knobs):
    knobs["meta_train"] = {"episodes": 2, **knobs.get("meta_train", {})}
    method = prepare(method_class, load(backbone), **knobs)
    method.load_artefact(prepare_on(method, examples, sampling=shape))
    return method


def outer_loss(method, inputs, labels):
    batch = method.network.batch(method.network.read(inputs)).to(method.network.weights[0].dtype)
    targets = functional.one_hot(torch.tensor(labels))[:, None].to(batch.dtype)
    return cross_entropy(method.learning_logits(batch[:6], targets[:6], batch[6:]), targets[6:])


@pytest.mark.parametrize("backbone", ["conv4-28", "identity"])
@pytest.mark.parametrize(
    ("method_class", "exact"), [(Maml, True), (Anil, True), (FirstOrderMaml, False)]
)
def test_the_outer_gradient_agrees_with_finite_differences(method_class, exact, backbone):
    examples = PICTURES if backbone == "conv4-28" else points(3, 3, 0)
    method = trained(method_class, backbone, examples, meta_train={"steps": 3}, schedule="linear")
    network, method.backbone.dtype = method.network, torch.float64
    start = [weight.double() for weight in network.weights]

    def loss(weights):
        network.weights = [weight.requires_grad_() for weight in weights]
        return outer_loss(method, examples.inputs[:9], examples.labels[:9])

    gradient = torch.autograd.grad(loss(start), start)
    torch.manual_seed(0)
    direction = [torch.randn_like(weight) for weight in start]
    # A longer step would cross a ReLU's kink, where the inner gradient jumps.
    up, down = (
        loss([w.detach() + step * d for w, d in zip(start, direction, strict=True)]).item()
        for step in (1e-10, -1e-10)
    )
    slope = sum((g * d).sum().item() for g, d in zip(gradient, direction, strict=True))
    assert slope != pytest.approx(0, abs=1e-3)
    assert (slope == pytest.approx((up - down) / 2e-10, rel=1e-4 if exact else 0.05)) == exact


@pytest.mark.parametrize("method_class", [ProtoNet, Maml, FirstOrderMaml, Anil])
def test_flops_are_those_of_torchs_counter_in_meta_training_and_in_an_episode(method_class):
    method = prepare(method_class, load("conv4-28"), meta_train={"episodes": 1})
    with FlopCounterMode(display=False) as counter, method.backbone.ledger.phase("adapt"):
        method.load_artefact(prepare_on(method, PICTURES, sampling=SHAPE))
    assert cost(method.backbone, "flops") == counter.get_total_flops() > 1e8
    with FlopCounterMode(display=False) as counter:
        run(method, SUPPORT, QUERIES)
    assert cost(method.backbone, "flops") == counter.get_total_flops()


@pytest.mark.parametrize(
    ("method_class", "knobs", "support_passes", "backward", "params"),
    [
        (ProtoNet, {}, 1, 0, 0),
        (Anil, {"steps": 3}, 1, 0, 3 * 65),
        (Maml, {"steps": 0}, 1, 0, 0),
        (Maml, {"steps": 3}, 3, 2, 3 * 65 + 9 * 64 * (1 + 3 * 64) + 8 * 64),
    ],
)
def test_an_episode_is_billed_isolated_and_leaves_nothing(
    method_class, knobs, support_passes, backward, params
):
    method = trained(method_class, **knobs)
    before = (
        artefacts.encode(method.network.save()),
        copy.deepcopy(method.backbone.model.state_dict()),
    )
    together = run(method, SUPPORT, QUERIES).scores
    names = ("tokens", "forward_passes", "backward_passes", "params")
    billed = [cost(method.backbone, name) for name in names]
    assert billed == [4 * (6 * support_passes + 3), support_passes + 1, backward, params]
    noted = method.backbone.ledger.notes()
    assert noted["proxy_steps"] == knobs.get("steps", 0)
    assert bool(noted["proxy_rank"]) == bool(noted["weight_distance"]) == bool(params)
    assert np.allclose(run(method, SUPPORT, QUERIES[1:2]).scores, together[1:2], atol=1e-4)
    assert run(method, SUPPORT, QUERIES).scores == together
    assert artefacts.encode(method.network.save()) == before[0]
    assert all(torch.equal(v, before[1][k]) for k, v in method.backbone.model.state_dict().items())


def test_protonet_scores_are_minus_squared_distances_to_class_means():
    method = trained(ProtoNet)
    model = copy.deepcopy(method.backbone.model)  # torch's own layers, with the learned weights
    tensors = [*model.parameters(), *(b for name, b in model.named_buffers() if "running" in name)]
    for own, learned in zip(
        tensors, method.network.weights + method.network.statistics, strict=True
    ):
        assert not torch.equal(own, learned)
        own.copy_(learned)
    rows = model(torch.stack(method.backbone.prepare(SUPPORT.inputs + QUERIES))) / 2
    expected = -torch.cdist(rows[6:], rows[:6].view(3, 2, -1).mean(1)).square()
    assert np.allclose(run(method, SUPPORT, QUERIES).scores, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("method_class", [ProtoNet, Maml, FirstOrderMaml, Anil])
def test_meta_training_learns_what_holds_for_new_classes(method_class):
    def accuracy(episodes):
        shape, knobs = Sampling(ways=8, shots=1, queries=3), {"episodes": episodes, "lr": 0.01}
        method = trained(method_class, "identity", points(40, 8, 0), shape, meta_train=knobs)
        right = []
        for new in (points(4, 11, seed) for seed in range(1, 9)):
            support = replace(new, inputs=new.inputs[:4], labels=new.labels[:4])
            right += list(np.equal(run(method, support, new.inputs[4:]).labels, new.labels[4:]))
        return np.mean(right)

    assert accuracy(80) > accuracy(1) + 0.2


class KeepsOne(Checkpoints):
    def __init__(self, kept=None):
        self.kept = kept

    def last(self):
        return self.kept and (2, artefacts.decode(self.kept))

    def offer(self, done, count, save):
        if done == 2:
            self.kept = artefacts.encode(save())


@pytest.mark.parametrize(
    ("method_class", "backbone", "more"),
    [(ProtoNet, "conv4-28", {"jitter": 0.1, "turn_classes": True}), (Maml, "identity", {})],
)
def test_a_resumed_meta_training_ends_with_the_same_bytes(method_class, backbone, more):
    examples, checkpoints = PICTURES if more else points(4, 4, 0), KeepsOne()
    results, flops = [], []
    for _ in ("whole", "from the checkpoint"):
        method = prepare(method_class, load(backbone), meta_train={"episodes": 4, **more})
        with method.backbone.ledger.phase("adapt"):
            artefact = prepare_on(method, examples, sampling=SHAPE, checkpoints=checkpoints)
        results.append(artefacts.encode(artefact))
        flops.append(cost(method.backbone, "flops"))
    assert results[0] == results[1]
    assert flops[1] == pytest.approx(flops[0] / 2, rel=0.01)


WORDS = {"ann": (1, 0, 0), "bob": (0.9, 0.1, 0), "saw": (0, 1, 0), "met": (0, 0.9, 0.1)}


def test_a_head_learns_tags_word_by_word():
    texts = ["ann saw bob", "bob met", "saw ann", "met bob saw", "ann met", "bob saw"]
    tags = [["B-who" if word in ("ann", "bob") else "O" for word in t.split()] for t in texts]
    examples = Support(texts, tags, ["who"])
    method = prepare(Maml, load("identity"), meta_train={"episodes": 2})
    method.context = replace(method.context, family=FAMILIES["tagging"])
    method.network = LearnableHead(
        lambda some: [[WORDS[w] for w in text.split()] for text in some],
        method.backbone.ledger,
        "cpu",
    )
    shape = Sampling(ways="all", shots=1, queries=1)
    method.load_artefact(prepare_on(method, examples, "tagging", shape))
    assert run(method, examples, ["saw met ann"]).labels == [["O", "O", "B-who"]]


@pytest.mark.parametrize("family", ["regression", "decision"])
def test_a_head_serves_other_families(family):
    rows = [(np.cos(angle), np.sin(angle)) for angle in np.linspace(0, 3, 12)]
    if family == "regression":
        examples = support = Support(rows, list(np.linspace(0, 10, 12)), [], range=(0, 10))
    else:
        examples = Support(rows, [0] * 6 + [1] * 6, ["a", "b"])
        support = replace(examples, labels=[[n % 2, float(n % 2 == n // 6)] for n in range(12)])
    method = prepare(Maml, load("identity"), meta_train={"episodes": 3})
    method.context = replace(method.context, family=FAMILIES[family])
    method.load_artefact(prepare_on(method, examples, family, Sampling(ways=2, shots=3, queries=2)))
    first, last = run(method, support, [rows[0], rows[-1]]).labels
    assert (first, last) == (0, 1) if family == "decision" else first < 3 and last > 7


@pytest.mark.parametrize("layer", [2, "output"])
def test_a_rotation_turns_the_learned_conv4_as_it_does_the_plain_one(layer):
    backbone = load("conv4-28")
    plain = backbone.embed(QUERIES, unit=False)
    backbone.rotate(60, 32, layer, seed=0)
    network = backbone.learnable(False, "cpu")
    network.start(None)
    turned = 2 * network.embed(network.batch(network.read(QUERIES)))
    assert np.allclose(turned, backbone.embed(QUERIES, unit=False), atol=1e-4)
    assert not np.allclose(turned, plain, atol=0.01)


def test_the_small_conv4_reads_ink_as_one():
    backbone = load("conv4-28")
    paper, ink = backbone.prepare(
        [Image.new("RGB", (105, 90), shade) for shade in ("white", "black")]
    )
    assert paper.shape == (1, 28, 28) and (paper == 0).all() and (ink == 1).all()


def test_a_class_is_turned_as_a_whole():
    torch.manual_seed(0)
    picture = torch.rand(1, 1, 6, 6)
    turned = augmented(picture.repeat(120, 1, 1, 1), 0.0, torch.arange(60).repeat(2))
    assert torch.equal(turned[:60], turned[60:])
    forms = [side.rot90(n, (2, 3)) for side in (picture, picture.flip(3)) for n in range(4)]
    matches = torch.cdist(turned.flatten(1), torch.cat(forms).flatten(1)) < 0.01
    assert (matches.sum(1) == 1).all() and matches.any(0).all()


def test_only_classes_can_be_turned():
    knobs = {"meta_train": {"turn_classes": True}}
    assert Maml.obstacle(knobs, FAMILIES["decision"])
    assert not Maml.obstacle(knobs, FAMILIES["classification"])


def test_a_diverging_training_says_so():
    with pytest.raises(UserError, match="diverged at step 1 of 2"):
        trained(Maml, "identity", points(3, 3, 0), lr=1e38)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"backbone": "tfidf"}, "offers learnable, but 'tfidf'"),
        ({"backbone": "tfidf", "meta_train": {"jitter": 0.1}}, "'tfidf' is frozen"),
        ({"backbone": "tfidf", "meta_train": {"epochs": 3}}, "Unknown key 'epochs'"),
    ],
)
def test_mistakes_are_refused_before_any_job(project, entry, message):
    project.study["methods"] = {"maml": entry}
    with pytest.raises(UserError, match=message):
        project.plan()
