import pytest
from model_bench import QUERIES, SUPPORT, cost, load
from references import own_replies, torch_flops
from tiny_models import tiny_lm
from tiny_seq2seq import tiny_seq2seq

from carbonbench.core.errors import UserError
from carbonbench.families.prompts import Prompt, Template

ALLOWANCE = 10
TEXTS = [*QUERIES, *SUPPORT.inputs[:3]]
PROMPT = Prompt(
    Template("Q: {input}", "\nA:"),
    [(text, "lost card") for text in SUPPORT.inputs[3:]],
    [],
    max_tokens=ALLOWANCE,
)
# With this many end tokens, a random model's replies end at different steps, and some never.
ENDS = {"eos_token_id": list(range(2, 300, 8))}
CAUSAL = {
    "llama": {},
    "llama-chat": {"chat": True, "adds": "<s> $A"},
    "llama-sentencepiece": {"tokens": "sentencepiece", "adds": "<s> $A"},
    "gpt2": {},
    "mistral": {"sliding_window": 88},  # the longer prompts alone pass it
    "mistral-narrow": {"sliding_window": 4},
    "bloom": {},
    "mamba": {"state_size": 4, "num_key_value_heads": "unset", "max_position_embeddings": "unset"},
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    def build(name):
        folder, architecture = tmp_path_factory.mktemp(name), name.split("-")[0]
        if name in CAUSAL:
            return tiny_lm(folder, architecture, **CAUSAL[name], **ENDS)
        return tiny_seq2seq(folder, architecture, **ENDS)

    return build


def answer(backbone, prompt=PROMPT, queries=TEXTS, cache=True):
    backbone.ledger.reset()
    with backbone.ledger.phase("adapt"):
        primed = backbone.prime(prompt, cache)
    with backbone.ledger.phase("infer"):
        return backbone.answer(primed, queries)


@pytest.mark.parametrize("name", [*CAUSAL, "t5", "bart"])
def test_replies_equal_transformers_own_on_each_prompt_alone(name, tiny):
    backbone = load(tiny(name))
    answers = answer(backbone)
    texts, lengths, cut_off = zip(*own_replies(backbone, answers.prompts, ALLOWANCE), strict=True)
    assert any(texts)
    assert answers.outputs == list(texts)
    assert answers.cut_off == [at for at, cut in enumerate(cut_off) if cut]
    assert answers.artefacts["cut_off_replies"] == sum(cut_off)
    assert cost(backbone, "tokens_generated") == sum(lengths)
    if name in ("llama", "t5"):
        assert len(set(lengths)) > 2 and 0 < sum(cut_off) < len(TEXTS)
    if name == "mistral":
        needed = [len(backbone.tokenizer.encode(text)) + ALLOWANCE for text in answers.prompts]
        assert min(needed) <= 88 < max(needed)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"],
)
def test_real_models_stop_at_the_end_of_a_line_or_turn(name):
    backbone = load(name)
    examples = [("What is the capital of Italy?", "Rome"), ("What is two plus two?", "four")]
    prompt = Prompt(PROMPT.template, examples, [], max_tokens=6)
    answers = answer(backbone, prompt, ["What is the capital of France?", "Who wrote Hamlet?"])
    expected = own_replies(backbone, answers.prompts, 6)
    assert answers.outputs == [text for text, _, _ in expected]
    assert len(answers.cut_off) == sum(cut for _, _, cut in expected) < 2


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_neither_the_size_of_a_pass_nor_the_cache_nor_other_queries_change_a_reply(name, tiny):
    folder = tiny(name)
    whole = load(folder)
    expected = answer(whole)
    passes = cost(whole, "forward_passes")
    for batch_tokens in (1, 60):
        split = load(folder, batch_tokens=batch_tokens)
        assert answer(split) == expected
        assert cost(split, "forward_passes") > passes
    assert answer(whole, cache=False) == expected
    assert [answer(whole, queries=[text]).outputs[0] for text in TEXTS] == expected.outputs
    assert whole.generate(expected.prompts, ALLOWANCE) == expected.outputs


def test_the_prefix_runs_once_and_queries_decode_together(tiny):
    backbone = load(tiny("llama"))
    prompts = answer(backbone, cache=False).prompts
    sent = sum(len(backbone.tokenizer.encode(text)) for text in prompts)
    stateless = sent + cost(backbone, "tokens_generated")
    assert cost(backbone, "tokens") == cost(backbone, "tokens_stateless") == stateless

    answer(backbone)
    prefix = backbone.ledger.read()["tokens_adapt"]
    assert prefix > 40
    assert cost(backbone, "tokens_stateless") == stateless
    assert cost(backbone, "tokens") == stateless - (len(TEXTS) - 1) * prefix
    assert cost(backbone, "forward_passes") == 1 + ALLOWANCE


def test_a_reply_needs_room_so_demonstrations_are_dropped_for_it(tiny):
    backbone = load(tiny("llama"))
    lengths = [len(backbone.tokenizer.encode(text)) for text in answer(backbone).prompts]
    backbone.max_tokens = backbone.hard_limit = min(lengths) + ALLOWANCE
    answers = answer(backbone)
    assert [count > 0 for count in answers.dropped] == [n > min(lengths) for n in lengths]
    assert answers.outputs == [
        text for text, _, _ in own_replies(backbone, answers.prompts, ALLOWANCE)
    ]
    with pytest.raises(UserError, match="with room for its reply"):
        answer(backbone, queries=["my card " * 60])
    with pytest.raises(TypeError, match="max_tokens"):
        backbone.generate(["my card"], 0)


def test_a_models_own_sampling_settings_are_ignored(tiny):
    folder = tiny("bloom")
    expected = answer(load(folder))
    (folder / "generation_config.json").write_text('{"repetition_penalty": 50.0}')
    assert answer(load(folder)) == expected


@pytest.mark.parametrize("name", ["llama", "bloom", "mistral-narrow", "t5", "bart"])
def test_flops_are_within_5_percent_of_torchs_counter(name, tiny, monkeypatch):
    monkeypatch.setattr(
        "carbonbench.backbones.neural.pretrained.use_fastest_linears", lambda _: "torch"
    )
    backbone = load(tiny(name))
    counted = torch_flops(backbone, lambda: answer(backbone, queries=TEXTS[:2]))
    assert cost(backbone, "flops") == pytest.approx(counted, rel=0.05)
