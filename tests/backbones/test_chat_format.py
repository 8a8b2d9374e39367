"""Each template is written here, in the shape that the named family's has."""

import json
import os
import shutil

import pytest
import torch
from model_bench import load, prepare, run
from tiny_models import CHAT_TEMPLATE, tiny_lm
from transformers import AutoTokenizer

from carbonbench.backbones.language.chat_format import ChatFormat
from carbonbench.backbones.language.probes import choose_format
from carbonbench.core.errors import UserError
from carbonbench.families.prompts import Prompt, Template
from carbonbench.methods.icl import Icl
from carbonbench.methods.lora import Lora

PROMPT = Prompt(Template("{input}"), [("Lost it", "card")], ["top", "top up"])


def template(finished, opening, content="turn.content"):
    return (
        "{% for turn in messages %}{% if turn.role == 'user' %}<user>{{ " + content + " }}"
        "{% else %}" + finished.replace("ANSWER", "{{ " + content + " }}") + "{% endif %}"
        "{% endfor %}{% if add_generation_prompt %}" + opening + "{% endif %}"
    )


# The template, what follows the query in the prompt, and the first candidate.
TEMPLATES = {
    "GLM-4.5": (
        template("<bot>\n<think></think>\nANSWER", "<bot>\n<think></think>"),
        "<bot>\n<think></think>\n",
        "top<user>",
    ),
    "gpt-oss": (
        template("<bot><channel>final<message>ANSWER</s>", "<bot>"),
        "<bot><channel>final<message>",
        "top</s>",
    ),
    "DeepSeek-R1": (
        template("<bot>ANSWER</s>", "<bot>{{ '<think>\\n' }}"),
        "<bot><think>\n\n</think>\n\n",
        "top</s>",
    ),
    "Gemma 4": (
        template("<bot>ANSWER</s>", "<bot>{% if not enable_thinking %}<a>thought<z>{% endif %}"),
        "<bot><a>thought<z>",
        "top</s>",
    ),
    "reasoning in words": (template("<bot>ANSWER</s>", "<bot>My steps:"), "<bot>", "top</s>"),
    "Mistral": (template("[/INST] ANSWER</s><pad>", "[/INST]"), "[/INST]", " top</s>"),
    "LLaVA": (template("<bot>ANSWER</s>", "<bot>", "turn.content[0].text"), "<bot>", "top</s>"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_lm(tmp_path_factory.mktemp("lm"), chat=True)


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_prompt_ends_where_the_answer_begins(name, folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<user>", "<bot>"])
    tokenizer.chat_template, start, candidate = TEMPLATES[name]
    form = ChatFormat(tokenizer)
    assert form.render(PROMPT, "Help", 1).rpartition("<user>")[2] == f"Help{start}"
    assert form.candidates(PROMPT)[0] == candidate


def test_a_templates_date_is_fixed(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = "{{ strftime_now('%Y') }}" + CHAT_TEMPLATE
    assert ChatFormat(tokenizer).render(PROMPT, "Help", 0).startswith("01 Jan 2025")


def test_reasoning_that_the_model_begins_by_itself_is_closed(folder, tmp_path):
    from transformers import AutoModelForCausalLM

    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<think>"])
    tokenizer.save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tiny_lm(tmp_path / "phi", "phi"))
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    with torch.no_grad():
        model.lm_head.bias[-1] = 100
    model.save_pretrained(tmp_path)
    [prompt] = run(prepare(Icl, load(tmp_path)), queries=["Help"]).artefacts["prompts"]
    assert prompt.endswith("<assistant>\n<think>\n\n</think>\n\n")


def test_a_base_model_is_not_prompted_by_the_template_that_it_ships(tmp_path):
    chat = load("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert chat.describe()["recipe"]["format"].startswith("chat, since it ends a chat's turn")

    base = load("HuggingFaceTB/SmolLM2-135M").model.name_or_path
    shutil.copytree(base, tmp_path, copy_function=os.symlink, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").write_text(chat.tokenizer.chat_template)
    backbone = load(str(tmp_path))
    reason = backbone.describe()["recipe"]["format"]
    assert reason.startswith("plain, since it ends a chat's turn with probability 0.0")

    # It would copy this ending from the user's turn.
    turns = "{% for t in messages %}{{ t.role }}: {{ t.content }}<end_of_turn>\n{% endfor %}"
    backbone.tokenizer.chat_template = turns + "{{ 'assistant:' if add_generation_prompt }}"
    assert choose_format(backbone, backbone.scorer).chosen.name == "plain"


@pytest.mark.parametrize("method", [Icl, Lora])
@pytest.mark.parametrize(("name", "is_chat"), [("auto", False), ("plain", False), ("chat", True)])
def test_the_knob_overrules_the_evidence(method, name, is_chat, folder):
    backbone = load(str(folder))
    [prompt] = run(prepare(method, backbone, format=name), queries=["Help"]).artefacts["prompts"]
    assert prompt.endswith("<assistant>\n" if is_chat else "=>")
    assert backbone.describe()["recipe"]["chat_template"] is is_chat


@pytest.mark.parametrize(
    ("stored", "expected"), [("chat", "chat"), ("plain", "plain"), (None, "chat")]
)
def test_an_export_keeps_the_format_that_it_was_fitted_in(stored, expected, folder):
    fitted, loaded = load(str(folder)), load(str(folder))
    fitted.use_format(stored or "plain")
    loaded.recall(fitted.learned() if stored else {})  # the first exports name none
    assert loaded.format.name == expected


def test_both_of_a_templates_endings_end_a_reply(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<end>"])
    tokenizer.chat_template = template("<bot>ANSWER{{ '</s>' if loop.last else '<end>' }}", "<bot>")
    assert ChatFormat(tokenizer).endings == ["</s>", "<end>"]


def test_a_template_that_only_the_processor_holds_is_found(tmp_path):
    written = json.dumps({"chat_template": CHAT_TEMPLATE})
    (tiny_lm(tmp_path) / "chat_template.json").write_text(written)
    assert load(tmp_path).format.render(PROMPT, "Help", 0).endswith("<assistant>\n")


@pytest.mark.parametrize("written", [None, "{{ raise_exception('No.') }}"])
def test_chat_is_refused_without_a_template_that_works(written, tmp_path):
    settings = tiny_lm(tmp_path) / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"chat_template": written}))
    with pytest.raises(UserError, match="has no chat template"):
        prepare(Icl, load(tmp_path), format="chat")
