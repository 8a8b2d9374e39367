"""The names that people give to the parts of a data set."""

import re

PARTS = {
    **dict.fromkeys(("train", "training", "base"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev", "trial", "testa"), "validation"),
    **dict.fromkeys(("test", "testing", "novel", "testb"), "test"),
}
PART_COLUMNS = ("split", "part", "partition", "subset")


def part_in(name: str) -> str:
    """The part that a file's name speaks of, as `clipart_train.txt` does, if it is just one."""
    found = {PARTS[word] for word in re.findall("[a-z]+", name.casefold()) if word in PARTS}
    return found.pop() if len(found) == 1 else ""
