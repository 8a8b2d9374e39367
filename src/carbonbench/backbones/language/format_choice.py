"""Whether a model was trained on the chat template that it ships, as a base model was not."""

from dataclasses import replace
from typing import NamedTuple

from jinja2 import TemplateError

from carbonbench.backbones.language.chat_format import REASONING_TAG, ChatFormat
from carbonbench.backbones.language.prompt_format import PromptFormat
from carbonbench.backbones.language.prompted import PromptedModel
from carbonbench.backbones.language.scoring import Scorer
from carbonbench.families.prompts import Prompt, Template

# No turn is shown first, since a base model would copy its ending.
_PROMPT = Prompt(Template("{input}"), [], [])
_EXCHANGES = {
    "What is the capital of France? Answer in one sentence.": "The capital of France is Paris.",
    "What is two plus two? Answer in one sentence.": "Two plus two is four.",
}
_GAPS = ("", " \n")  # Gemma 2 leaves the second before its ending
# SmolLM2's chat models give over 0.9, and its base models under 0.02.
CHAT_FROM = 0.1
_TAG_TOKENS = 5


class FormatChoice(NamedTuple):
    offered: dict[str, PromptFormat]
    chosen: PromptFormat
    reason: str


def choose_format(backbone: PromptedModel, scorer: Scorer) -> FormatChoice:
    plain = PromptFormat(backbone.tokenizer, backbone.runtime.fast_paths)
    if not backbone.tokenizer.chat_template:
        return FormatChoice({plain.name: plain}, plain, "it has no chat template")
    try:
        chat = ChatFormat(backbone.tokenizer, backbone.runtime.fast_paths)
    except TemplateError as error:
        return FormatChoice({plain.name: plain}, plain, f"its chat template fails ({error})")
    if tag := _unasked_reasoning(backbone, chat):
        chat.skip_reasoning(tag)
    chance = _chance_of_ending_its_turn(backbone, scorer, chat)
    reason = f"it ends a chat's turn with probability {chance:.2f}"
    return FormatChoice(
        {plain.name: plain, chat.name: chat}, chat if chance >= CHAT_FROM else plain, reason
    )


def _chance_of_ending_its_turn(backbone: PromptedModel, scorer: Scorer, chat: ChatFormat) -> float:
    """After a whole answer to a simple question, in the exchange where that is likelier."""
    endings, chances = [gap + end for gap in _GAPS for end in chat.endings], [0.0]
    for asked, answer in _EXCHANGES.items():
        written = chat.candidate(replace(_PROMPT, answers=[answer]), answer)
        question = chat.question(chat.render(_PROMPT, asked, 0) + written, endings, templated=True)
        if endings and question.length <= backbone.max_tokens:
            chances.append(float(scorer.plain(question).exp().sum()))
    return max(chances)


def _unasked_reasoning(backbone: PromptedModel, chat: ChatFormat) -> str | None:
    """The tag with which it begins to reason where the answer should begin, if it does."""
    context = chat.question(chat.render(_PROMPT, min(_EXCHANGES), 0), [], templated=True).context
    ids = list(context)
    while len(ids) < min(len(context) + _TAG_TOKENS, backbone.max_tokens):
        inputs = {"input_ids": backbone.tensor([ids]), "use_cache": False}
        ids += backbone.read_out.likeliest([len(ids) - 1], **inputs)
        reply = str(backbone.tokenizer.decode(ids[len(context) :])).lstrip()
        if tag := REASONING_TAG.match(reply):
            return tag[0]
        if reply[:1] not in "<[":
            break
    return None
