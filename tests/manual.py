"""The manual's pages, and the blocks of code in them."""

import re
import shlex
import textwrap
from typing import NamedTuple

from project import CHECKOUT

PAGES = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md"), *CHECKOUT.glob("[cr]*/README.md")]
PAGES.sort()
# A line `<!-- not run: why -->` above a block keeps the tests from running it. They still parse it.
_BLOCK = re.compile(r"(?ms)^(?: *(<!-- not run: [^\n]+ -->)\n+)? *```(\w*)\n(.*?)^ *```")


class Block(NamedTuple):
    language: str
    text: str
    is_run: bool

    @property
    def commands(self):
        """Of a shell's block, each as its words."""
        lines = re.split(r"\n| && ", self.text.replace("\\\n", " "))
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def blocks_in(page):
    return [Block(kind, textwrap.dedent(text), not why) for why, kind, text in _BLOCK.findall(page)]


def prose_of(page):
    return _BLOCK.sub("", page)


def name_of(path):
    return path.relative_to(CHECKOUT).as_posix()
