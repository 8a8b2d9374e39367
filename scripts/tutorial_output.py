"""Follows docs/tutorial.md in a temporary folder, and writes what `recommend` prints into the page.

    python scripts/tutorial_output.py path/to/banking77/train.csv

It takes about 5 CPU-minutes, and measures time, so leave the machine idle.
"""

import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from tempfile import TemporaryDirectory

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"
WIDTH = 100


def printed(folder: str, program: str, *arguments: str) -> str:
    module = ["-m", "carbonbench.cli"] * (program == "carbonbench")
    command = [sys.executable, *module, *arguments]
    lines = subprocess.check_output(command, cwd=folder, text=True).splitlines()
    # Tables and commands stay on their lines.
    return "\n".join(
        line.rstrip()
        if "  " in line or line.startswith("carbonbench")
        else textwrap.fill(line, WIDTH)
        for line in lines
    )


def main(train_csv: str) -> None:
    page = PAGE.read_text(encoding="utf-8")
    making, *_ = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    init, run, recommend, *_ = map(shlex.split, re.findall(r"```sh\n(.*)\n```", page))
    with TemporaryDirectory() as folder:
        shutil.copyfile(train_csv, Path(folder, "train.csv"))
        for command in (["python", "-c", making], init, run):
            printed(folder, *command)
        best = printed(folder, *recommend)
        cheapest = printed(folder, *recommend, "--target", "0.9").partition("\n\nCosts are")[0]
    blocks = iter([best, cheapest])
    page = re.sub(r"(?<=```text\n).*?(?=\n```)", lambda _: next(blocks), page, count=2, flags=re.S)
    PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
