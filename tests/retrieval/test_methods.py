"""`ridge`, `icl`, `hybrid` and `retrieved_lora` against the plain methods on a larger support."""

from dataclasses import replace

import numpy as np
import pytest
from memories import keyed, memory_of
from model_bench import SUPPORT, cost, load, prepare, run
from pydantic import ValidationError
from tiny_models import tiny_encoder, tiny_lm

from carbonbench.data.items import Item
from carbonbench.methods.hybrid import Hybrid
from carbonbench.methods.icl import Icl
from carbonbench.methods.lora import Lora
from carbonbench.methods.retrieved_lora import RetrievedLora
from carbonbench.methods.ridge import Ridge
from carbonbench.methods.simpleshot import SimpleShot
from carbonbench.retrieval.hashed_ngrams import HashedNgrams

TEXTS = {
    "card_arrival": ["Where is my new card?", "The card I ordered is late."],
    "lost_card": ["My card was stolen.", "I cannot find my wallet."],
    "exchange_rate": ["What rate do you use?", "Is the rate for euros good?"],
    "top_up": ["How do I top up my card?", "My top up failed."],
}
ITEMS = [Item(text, text, name, "", 0) for name, texts in TEXTS.items() for text in texts]
KEYED = keyed(SUPPORT)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {"encoder": tiny_encoder(folder / "encoder"), "lm": tiny_lm(folder / "lm")}


def retrieving(cls, folder, kind="labelled", shared=False, **knobs):
    backbone = load(folder)
    method = prepare(cls, backbone, **knobs)
    embed = (backbone if shared else HashedNgrams(backbone.ledger)).embed
    memory = memory_of(ITEMS, backbone.ledger, embed, sharing=(shared, shared), kind=kind)
    method.context = replace(method.context, memory=memory)
    return method


def enlarged(predictions):
    items = predictions.artefacts["retrieved"]
    inputs, labels = ([item[part] for item in items] for part in ("input", "label"))
    return replace(SUPPORT, inputs=SUPPORT.inputs + inputs, labels=SUPPORT.labels + labels)


@pytest.mark.parametrize("keys_from", ["support", "queries"])
def test_ridge_fits_both_and_embeds_nothing_twice(models, keys_from):
    method = retrieving(Ridge, models["encoder"], shared=True, retrieved=3, keys_from=keys_from)
    found, tokens = run(method, KEYED), cost(method.backbone, "tokens")
    plain = prepare(Ridge, method.backbone)
    np.testing.assert_allclose(found.scores, run(plain, enlarged(found)).scores, atol=1e-5)
    assert not np.allclose(found.scores, run(plain).scores, atol=1e-5)
    assert tokens == cost(method.backbone, "tokens")


def test_icl_shows_retrieved_items_under_the_episode_s_names(models):
    renamed = keyed(replace(SUPPORT, classes=["A", "B", "C"]), SUPPORT.classes)
    found = run(retrieving(Icl, models["lm"], retrieved=6, demos=1), renamed)
    prompt = found.artefacts["prompts"][0]
    for name, texts in zip("ABC", TEXTS.values(), strict=False):
        assert all(f"{text} => {name}" in prompt for text in texts)
    assert len(found.artefacts["demonstrations"]) == 7 and "top up" not in prompt


def test_icl_shows_other_classes_but_never_answers_with_one(models):
    knobs = {"retrieved": 2, "order": "similarity", "template": "instructed"}
    found = run(retrieving(Icl, models["lm"], "disjoint", **knobs), KEYED)
    prompt = found.artefacts["prompts"][0]
    assert len(found.artefacts["candidates"]) == len(found.scores[0]) == 3
    assert prompt.count("top up") == 4  # in two inputs and as their labels, not in the instruction
    with pytest.raises(ValidationError, match="needs the vectors"):
        Icl.Knobs(order="similarity")


@pytest.mark.parametrize("model", ["encoder", "lm"])
def test_hybrid_tunes_on_the_support_alone_and_the_control_on_both(models, model):
    knobs = {"steps": 2, "rank": 2, "lr": 0.01}
    lora = prepare(Lora, load(models[model]), **knobs)
    hybrid = run(retrieving(Hybrid, models[model], retrieved=3, **knobs), KEYED)
    alone = run(lora)
    assert hybrid.artefacts["losses"] == alone.artefacts["losses"]
    assert not np.allclose(hybrid.scores, alone.scores, atol=1e-5)
    control = run(retrieving(RetrievedLora, models[model], retrieved=3, **knobs), KEYED)
    assert control.artefacts["retrieved"] == hybrid.artefacts["retrieved"]
    assert control.scores == run(lora, enlarged(control)).scores


@pytest.mark.parametrize("keys_from", ["support", "none", "queries"])
def test_hybrid_embeds_the_support_once_with_the_frozen_weights(models, keys_from):
    def ran(shares):
        knobs = {"retrieved": 3, "steps": 2, "lr": 0.01, "keys_from": keys_from}
        method = retrieving(Hybrid, models["encoder"], "unlabelled", shared=True, **knobs)
        memory = method.context.memory
        if keys_from == "queries" or not shares:  # as in a study, it has a frozen copy
            frozen = load(models["encoder"])
            frozen.ledger, memory._embed = method.backbone.ledger, frozen.embed
            memory.shares_backbone, memory.gives_features = False, False
        memory.same_encoder = shares
        return run(method, KEYED), cost(method.backbone, "tokens"), method.backbone

    (found, tokens, backbone), (apart, more, _) = ran(True), ran(False)
    assert found.artefacts["retrieved"] == apart.artefacts["retrieved"]
    np.testing.assert_allclose(found.scores, apart.scores, atol=1e-5)
    assert more - tokens == sum(map(backbone.size, backbone.prepare(KEYED.inputs)))


@pytest.mark.parametrize("retrieved", [0, 3])
def test_hybrid_without_steps_embeds_no_more_than_ridge(models, retrieved):
    knobs = {"shared": True, "retrieved": retrieved}
    hybrid = retrieving(Hybrid, models["encoder"], steps=0, **knobs)
    found, ridge = run(hybrid, KEYED), retrieving(Ridge, models["encoder"], **knobs)
    run(ridge, KEYED)
    assert cost(hybrid.backbone, "tokens") == cost(ridge.backbone, "tokens")
    means = run(prepare(SimpleShot, ridge.backbone), enlarged(found) if retrieved else KEYED)
    np.testing.assert_allclose(found.scores, means.scores, atol=1e-4)


def test_hybrid_primes_only_the_prompt_that_it_uses(models):
    knobs = {"retrieved": 3, "template": "instructed"}
    hybrid, icl = (
        retrieving(Hybrid, models["lm"], steps=0, **knobs),
        retrieving(Icl, models["lm"], **knobs),
    )
    run(hybrid, KEYED), run(icl, KEYED)
    assert cost(hybrid.backbone, "tokens") == cost(icl.backbone, "tokens")


def test_hybrid_without_steps_is_icl_or_class_means_of_both(models):
    hybrid = run(retrieving(Hybrid, models["lm"], retrieved=3, steps=0), KEYED)
    icl = run(retrieving(Icl, models["lm"], retrieved=3), KEYED)
    assert hybrid.artefacts["prompts"] == icl.artefacts["prompts"]
    hybrid = run(retrieving(Hybrid, models["encoder"], retrieved=3, steps=0), KEYED)
    means = run(prepare(SimpleShot, load(models["encoder"])), enlarged(hybrid))
    np.testing.assert_allclose(hybrid.scores, means.scores, atol=1e-4)
