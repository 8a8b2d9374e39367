"""Where a generated reply ends, and its text."""

from functools import cache
from typing import Any

from carbonbench.backbones.language.token_tree import Ids


class Endings:
    """A reply ends with its line, its turn or its text."""

    def __init__(self, tokenizer: Any, config: Any, after_answer: str = "") -> None:
        self._tokenizer = tokenizer
        declared = getattr(config, "eos_token_id", None)
        # A chat's turn may end with an added token that is not the tokenizer's end token.
        added = {id_ for token, id_ in tokenizer.get_added_vocab().items() if token.strip()}
        closing = tokenizer(after_answer, add_special_tokens=False)["input_ids"]
        self._ends = {
            *(declared if isinstance(declared, list) else [declared]),
            tokenizer.eos_token_id,
            *added.intersection(closing),
        }
        self.is_end = cache(lambda token: token in self._ends or "\n" in self._decode([token]))

    def is_open(self, reply: Ids, allowance: int) -> bool:
        return len(reply) < allowance and not self.is_end(reply[-1])

    def text(self, reply: Ids) -> str:
        body = [token for token in reply if token not in self._ends]
        return self._decode(body).partition("\n")[0].strip()

    def _decode(self, ids: Ids) -> str:
        # Cleaning up would join a full stop or an apostrophe to the word before it.
        return self._tokenizer.decode(
            ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
