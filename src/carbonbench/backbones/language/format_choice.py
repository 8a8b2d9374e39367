"""Whether a model was trained on the chat template that it ships, as a base model was not."""

import math
from dataclasses import replace
from typing import NamedTuple

from jinja2 import TemplateError

from carbonbench.backbones.language.chat_format import REASONING_TAG, ChatFormat
from carbonbench.backbones.language.prompt_format import PromptFormat
from carbonbench.backbones.language.prompted import PromptedModel
from carbonbench.backbones.language.scoring import Scorer
from carbonbench.families.prompts import Prompt, Template

_PROMPT = Prompt(
    Template("Text: {input}", instruction="Give each text's topic: sport, cooking or weather."),
    [
        ("The striker scored twice in the final.", "sport"),
        ("Simmer the onions until they are soft.", "cooking"),
        ("Heavy rain is expected by the weekend.", "weather"),
        ("Knead the dough for ten minutes.", "cooking"),
    ],
    answers=[],
)
_QUERY, _ANSWER = "She won the race by half a second.", "sport"
# SmolLM2's chat models give 0.8 or more, and its base models under five templates 0.01 or less.
CHAT_FROM = 0.1
_TAG_TOKENS = 5


class Choice(NamedTuple):
    offered: dict[str, PromptFormat]
    chosen: PromptFormat
    reason: str


def choose_format(backbone: PromptedModel, scorer: Scorer) -> Choice:
    plain = PromptFormat(backbone.tokenizer)
    if not backbone.tokenizer.chat_template:
        return Choice({plain.name: plain}, plain, "it has no chat template")
    try:
        chat = ChatFormat(backbone.tokenizer)
    except TemplateError as error:
        return Choice({plain.name: plain}, plain, f"its chat template fails ({error})")
    if tag := _unasked_reasoning(backbone, chat):
        chat.skip_reasoning(tag)
    chance = _chance_of_ending_its_turn(backbone, scorer, chat)
    reason = f"it ends a chat's turn with probability {chance:.2f}"
    return Choice(
        {plain.name: plain, chat.name: chat}, chat if chance >= CHAT_FROM else plain, reason
    )


def _chance_of_ending_its_turn(backbone: PromptedModel, scorer: Scorer, chat: ChatFormat) -> float:
    """After a one-word answer, when the turns before it, as many as fit, have ended so."""
    for shown in reversed(range(len(_PROMPT.demonstrations) + 1)):
        answer = chat.candidate(replace(_PROMPT, answers=[_ANSWER]), _ANSWER)
        text = chat.render(_PROMPT, _QUERY, shown) + answer
        question = chat.question(text, [chat.after_answer], templated=True)
        if question.length <= backbone.max_tokens:
            return math.exp(scorer.plain(question)[0])
    return 0.0


def _unasked_reasoning(backbone: PromptedModel, chat: ChatFormat) -> str | None:
    """The tag with which it begins to reason where the answer should begin, if it does."""
    context = chat.question(chat.render(_PROMPT, _QUERY, 0), [], templated=True).context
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
