"""The knob `start`: adapters learned on dev, and those that peft saved."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from model_bench import QUERIES, SUPPORT, load, prepare, prepare_on, run
from peft import LoraConfig, get_peft_model
from pydantic import ValidationError
from references import mean_embeddings
from tiny_models import tiny_encoder, tiny_lm

from carbonbench.backbones.tuning.training import TuningPlan
from carbonbench.core.errors import UserError
from carbonbench.episodes.dev import Checkpoints
from carbonbench.episodes.settings import Sampling
from carbonbench.families.registry import FAMILIES
from carbonbench.methods.common.knobs import resources_hash
from carbonbench.methods.finetune import Finetune
from carbonbench.methods.lora import Lora

SHAPE = Sampling(ways=3, shots=1, queries=1)
SHOWN, ASKED = (replace(SUPPORT, inputs=SUPPORT.inputs[at::2], labels=[0, 1, 2]) for at in (0, 1))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    lm = tiny_lm(tmp_path_factory.mktemp("lm"), tie_word_embeddings=True)
    return {"bert": tiny_encoder(tmp_path_factory.mktemp("bert")), "llama": lm}


def learned(method_class, folder, checkpoints=None, precision="fp32", episodes=8, **knobs):
    """A fresh method, with the start that another one learned."""
    knobs["meta_train"] = {"episodes": episodes, "lr": 1e-2 if method_class is Lora else 1e-3}
    trainer, method = (
        prepare(method_class, load(folder, precision=precision), **knobs) for _ in range(2)
    )
    method.load_artefact(prepare_on(trainer, SUPPORT, sampling=SHAPE, checkpoints=checkpoints))
    return method


def query_loss(method):
    scores = torch.tensor(run(method, SHOWN, ASKED.inputs).scores)
    if hasattr(method.backbone, "score"):
        return -scores.diagonal().mean()
    return torch.nn.functional.cross_entropy(10 * scores, torch.tensor(ASKED.labels))


@pytest.mark.parametrize(
    ("method_class", "name", "precision"),
    [(Lora, "bert", "fp32"), (Lora, "llama", "fp32"), (Finetune, "llama", "bf16")],
)
@pytest.mark.parametrize(("start", "steps"), [("pretrained", 0), ("meta", 1)])
def test_a_learned_start_helps_and_every_episode_begins_from_it(
    start, steps, method_class, name, precision, folders
):
    method = learned(method_class, folders[name], None, precision, start=start, steps=steps)
    plain = prepare(method_class, load(folders[name], precision=precision), steps=steps)
    first = query_loss(method)
    assert first < 0.9 * query_loss(plain)
    run(method, seed=1)
    assert query_loss(method) == first


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_the_outer_gradient_is_that_of_the_queries_loss_at_the_tuned_weights(name, folders):
    method, family = prepare(Finetune, load(folders[name])), FAMILIES["classification"]
    tuner = method.tuner
    state = tuner.fit(SHOWN, family, TuningPlan([1e-3], method.template)).state
    gradients, tuned = tuner.gradients(state, ASKED, family), tuner.copy_of_weights()
    length = torch.nn.utils.get_total_norm(gradients)

    def loss(distance):
        tuner.start_from([w + distance * g / length for w, g in zip(tuned, gradients, strict=True)])
        return sum(tuner._losses(state, ASKED, family)).item()

    assert (loss(1e-3) - loss(-1e-3)) / 2e-3 == pytest.approx(length.item(), rel=0.02)


def test_only_a_meta_start_depends_on_the_tuning_that_follows(folders):
    def start(kind, **knobs):
        method = learned(Lora, folders["bert"], episodes=2, start=kind, **knobs)
        return torch.cat([weight.flatten() for weight in method.tuner.weights])

    assert torch.equal(start("pretrained", steps=1), start("pretrained", steps=2, lr=0.1))
    assert not torch.equal(start("meta", steps=1), start("meta", steps=2))
    assert Lora.dev_use(Lora.Knobs()) is None
    assert {"steps", "lr"} <= set(Lora.dev_use(Lora.Knobs(start="pretrained")).ignores)
    assert not {"steps", "lr"} & set(Lora.dev_use(Lora.Knobs(start="meta")).ignores)


def test_training_resumes_to_the_same_start(folders):
    class Second(Checkpoints):
        kept = None

        def last(self):
            return self.kept

        def offer(self, done, count, save):
            self.kept = (done, save()) if done == 2 else self.kept

    checkpoints = Second()
    whole, resumed = (
        learned(Lora, folders["bert"], checkpoints, episodes=4, start="meta", steps=1)
        for _ in range(2)
    )
    assert run(resumed) == run(whole)


@pytest.fixture
def saved(folders, tmp_path):
    """An adapter that was saved with a classifier, and the encoder with it merged."""
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folders["bert"])
    settings = {"r": 2, "lora_alpha": 6, "init_lora_weights": False, "task_type": "SEQ_CLS"}
    model = get_peft_model(model, LoraConfig(target_modules=["query", "dense"], **settings))
    model.save_pretrained(tmp_path / "adapter")
    model.merge_and_unload().bert.save_pretrained(tmp_path / "merged")
    transformers.AutoTokenizer.from_pretrained(folders["bert"]).save_pretrained(tmp_path / "merged")
    return {"start": "pretrained", "saved": str(tmp_path / "adapter"), "rank": 2}


def test_a_saved_adapter_gives_pefts_model_and_needs_no_dev(saved, folders, tmp_path):
    method = prepare(Lora, load(folders["bert"]), steps=1, **saved)
    expected = mean_embeddings(tmp_path / "merged", QUERIES)
    run(method)
    assert np.abs(method.backbone.embed(QUERIES) - expected).max() > 1e-4
    method.backbone.begin_episode(SUPPORT)
    np.testing.assert_allclose(method.backbone.embed(QUERIES), expected, atol=1e-5)
    assert Lora.dev_use(method.knobs) is None

    before, file = resources_hash(Lora, method.knobs), tmp_path / "adapter/adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"lora_alpha": 2}))
    assert resources_hash(Lora, method.knobs) != before


def test_a_saved_adapter_that_does_not_fit_is_refused(saved, folders, tmp_path):
    for change, message in [
        ({"rank": 8}, "has rank 2"),
        ({"start": "zero"}, "Add start: pretrained"),
        ({"saved": "nowhere"}, "cannot be read"),
    ]:
        with pytest.raises(ValidationError, match=message):
            Lora.Knobs(**saved | change)
    with pytest.raises(UserError, match="no place for"):
        prepare(Lora, load(folders["llama"]), **saved)
    with pytest.raises(UserError, match="no factor of the shape"):
        prepare(Lora, load(tiny_encoder(tmp_path / "wide", hidden_size=48)), **saved)
    file = tmp_path / "adapter/adapter_config.json"
    plain = json.loads(file.read_text())
    for change, message in [
        ({"use_dora": True}, "uses use_dora"),
        ({"init_lora_weights": "pissa_niter_4"}, "uses pissa"),
        ({"trainable_token_indices": [3]}, "uses trainable_token"),
    ]:
        file.write_text(json.dumps(plain | change))
        with pytest.raises(ValidationError, match=message):
            Lora.Knobs(**saved)
