"""Stored results are keyed by each capability's version, so its outputs must not drift under it."""

import pytest
from model_bench import QUERIES, cost, episode, load, prepare, run
from tiny_media import tiny_audio_encoder, tiny_image_encoder, tiny_joined, tiny_two_towers
from tiny_models import tiny_encoder, tiny_lm
from tiny_seq2seq import tiny_seq2seq
from tiny_static import tiny_average, tiny_static

from carbonbench.backbones.kinds import KINDS
from carbonbench.methods.icl import Icl
from carbonbench.methods.lora import Lora
from carbonbench.methods.simpleshot import SimpleShot

# A kind that is not here is its own name.
BUILDERS = {
    "text_encoder": tiny_encoder,
    "image_encoder": tiny_image_encoder,
    "audio_encoder": tiny_audio_encoder,
    "joined": tiny_joined,
    "two_towers": tiny_two_towers,
    "static": tiny_static,
    "averaged": tiny_average,
    "causal_lm": tiny_lm,
    "seq2seq_lm": tiny_seq2seq,
}
CALLERS = {
    "embed": (SimpleShot, {}),
    "trainable": (Lora, {"rank": 2, "steps": 3, "lr": 0.01}),
    "rotate": (SimpleShot, {}),
    "score": (Icl, {"demos": 4, "template": "instructed", "order": "random"}),
}
COSTS = ("tokens", "tokens_stateless", "flops", "params")
# The version, the second query's scores, and COSTS.
GOLDEN = {
    ("tfidf", "embed"): (3, [0.33853, 0.53654, 0.1782], [0, 0, 15567, 0]),
    ("text_encoder", "embed"): (3, [0.98832, 0.97949, 0.98418], [146, 146, 6803424, 0]),
    ("text_encoder", "trainable"): (3, [0.93781, 0.92906, 0.94518], [310, 310, 29095232, 1888]),
    ("text_encoder", "rotate"): (1, [0.98185, 0.97629, 0.97913], [146, 146, 6954976, 0]),
    ("static", "embed"): (1, [0.59221, 0.62315, 0.23199], [128, 128, 3632, 0]),
    ("averaged", "embed"): (1, [0.80191, 0.81545, 0.63921], [274, 274, 6807056, 0]),
    ("identity", "embed"): (1, [0.84678, 0.67017, 0.47226], [0, 0, 333, 0]),
    ("standardised", "embed"): (1, [0.17858, 0.51203, 0.55589], [0, 0, 459, 0]),
    ("conv4", "embed"): (1, [0.91049, 0.8089, 0.84323], [225, 225, 1749057984, 0]),
    ("image_encoder", "embed"): (1, [0.9975, 0.93376, 0.92315], [153, 153, 5368032, 0]),
    ("image_encoder", "trainable"): (1, [0.98673, 0.84426, 0.84766], [357, 357, 20738880, 1888]),
    ("two_towers", "embed"): (1, [0.93948, 0.9514, 0.91195], [153, 153, 7459056, 0]),
    ("two_towers", "trainable"): (1, [0.91055, 0.89074, 0.82375], [357, 357, 31592352, 1840]),
    ("audio_encoder", "embed"): (1, [0.97245, 0.65102, 0.67927], [225, 225, 22638816, 0]),
    ("audio_encoder", "trainable"): (1, [0.93802, 0.45428, 0.55646], [525, 525, 98079936, 1760]),
    ("joined", "embed"): (1, [0.99292, 0.95648, 0.95351], [299, 299, 12171456, 0]),
    ("joined", "trainable"): (1, [0.95611, 0.86775, 0.87535], [667, 667, 49834112, 3776]),
    ("causal_lm", "score"): (3, [-14.99999, -10.78184, -13.85424], [185, 399, 10519808, 0]),
    ("causal_lm", "trainable"): (3, [-11.82191, -10.45805, -13.72118], [364, 364, 43326464, 2048]),
    ("seq2seq_lm", "score"): (1, [-22.2977, -20.85766, -20.59591], [440, 440, 89391488, 0]),
    ("seq2seq_lm", "trainable"): (
        1,
        [-20.42246, -19.25672, -17.62814],
        [431, 431, 145625984, 7296],
    ),
}
# The simulator's are held to its theory, and a hosted model has no outputs of its own.
# test_runtimes.py holds converted encoders to their torch models, which are pinned here.
UNPINNED = {"simulated_bottleneck", "simulated_linear", "hosted", "onnx_text", "onnx_image"}
# A plug-in's outputs are its own, and test_timm.py holds timm's to that library.
UNPINNED |= {"plugin", "timm"}
# The version, the replies to QUERIES, and COSTS.
REPLIES = {
    "causal_lm": (3, ["M9 transfer", "+B+", "\ufffd\ufffd/"], [71, 75, 3097216, 0]),
    "seq2seq_lm": (1, ["il yesterday,F", "exexex", "be\\ that"], [80, 80, 11160960, 0]),
}


def test_every_kind_is_pinned():
    assert KINDS.keys() - {kind for kind, _ in GOLDEN} == UNPINNED, (
        "Give a new kind a line in GOLDEN."
    )


@pytest.mark.parametrize(("kind", "capability"), GOLDEN)
def test_outputs_and_costs_are_those_of_this_version(kind, capability, tmp_path):
    version, scores, costs = GOLDEN[kind, capability]
    method, knobs = CALLERS[capability]
    backbone = load(BUILDERS[kind](tmp_path) if kind in BUILDERS else kind)
    if capability == "rotate":
        backbone.rotate(angle=60, rank=8, layer=None, seed=0)
    predictions = run(prepare(method, backbone, **knobs), *episode(KINDS[kind].modality))

    found = [round(s, 5) for s in predictions.scores[1]], [cost(backbone, name) for name in COSTS]
    advice = (
        f"If this changed on purpose, raise the version of {kind}'s {capability} in "
        f"backbones/kinds.py. Then, or for a new kind, record {found} here."
    )
    assert predictions.scores[1] == pytest.approx(scores, abs=2e-4), advice
    assert [cost(backbone, name) for name in COSTS] == costs, advice
    assert KINDS[kind].capabilities[capability] == version, advice


@pytest.mark.parametrize("kind", REPLIES)
def test_replies_and_costs_are_those_of_this_version(kind, tmp_path):
    backbone = load(BUILDERS[kind](tmp_path))
    with backbone.ledger.phase("infer"):
        replies = backbone.generate([f"Text: {query}" for query in QUERIES], 3)
    found = KINDS[kind].capabilities["generate"], replies, [cost(backbone, name) for name in COSTS]
    assert found == REPLIES[kind], f"If this is on purpose, raise the version of {kind}'s generate."
