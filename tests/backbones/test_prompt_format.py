import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tiny_models import tiny_lm
from transformers import AutoTokenizer

from carbonbench.backbones.language.prompt_format import PromptFormat

PIECES = st.sampled_from(
    ["my", " card", "card", "c", "ard", " ", "\n", ":", "é", "</s>", "at" * 40]
)


@pytest.fixture(scope="module", params=["bpe", "sentencepiece"])
def tokenizer(request, tmp_path_factory):
    folder = tiny_lm(tmp_path_factory.mktemp("lm"), tokens=request.param, adds="<s> $A")
    return AutoTokenizer.from_pretrained(folder)


@settings(deadline=None, derandomize=True)
@given(
    text=st.lists(PIECES, max_size=40).map("".join),
    candidates=st.lists(st.lists(PIECES, min_size=1, max_size=3).map("".join), min_size=1),
)
@example(text="card" * 40 + "car", candidates=["d", " card"])
def test_tokens_are_those_of_the_prompt_and_candidate_as_one_string(tokenizer, text, candidates):
    text = "I lost my card. " * 9 + text
    question = PromptFormat(tokenizer).question(text, candidates, templated=False)
    assert all(question.continuations)
    assert [question.context + ids for ids in question.continuations] == [
        tokenizer.encode(text + candidate) for candidate in candidates
    ]


def test_a_tail_that_is_cut_differently_is_not_trusted(tokenizer, monkeypatch):
    monkeypatch.setattr("carbonbench.backbones.language.prompt_format.TAIL_CHARACTERS", 2)
    question = PromptFormat(tokenizer).question("I lost my car", ["d"], templated=False)
    assert question.context + question.continuations[0] == tokenizer.encode("I lost my card")
