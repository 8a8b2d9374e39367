"""Omniglot."""

import zipfile
from pathlib import Path, PurePosixPath

from carbonbench.core.inputs import Media
from carbonbench.data.public.entry import CatalogueEntry, Rows
from carbonbench.data.public.pinned_files import PinnedFiles
from carbonbench.data.sources import Source


def rows(files: PinnedFiles) -> Rows:
    # Greek and Latin are in both archives.
    drawings = {
        member.split("/", 1)[1]: Source(path, member)
        for path in files.fetch(files.matching("*/images_background*")).values()
        for member in _members(path, ".png")
    }
    for name, source in drawings.items():
        alphabet, character, _ = name.split("/")
        row = {"character": f"{alphabet}/{character}", "alphabet": alphabet}
        yield {"image": Media("image", name), "source": source, **row}
    [runs] = files.fetch(files.matching("*/all_runs.zip")).values()
    for answers in _members(runs, "class_labels.txt"):
        for line in Source(runs, answers).read().decode().splitlines():
            query, support = line.split()
            run = support.split("/")[0]
            for member, part in ((support, "train"), (query, "test")):
                row = {"one_shot_runs": f"{run}/{PurePosixPath(support).stem}", "alphabet": run}
                source = Source(runs, member)
                yield {"image": Media("image", member), "source": source, "part": part, **row}


def _members(archive: Path, ending: str) -> list[str]:
    with zipfile.ZipFile(archive) as opened:
        return [member for member in opened.namelist() if member.endswith(ending)]


ENTRY = CatalogueEntry(
    holds="4,840 drawings of 242 characters in 8 alphabets, and 20 one-shot runs",
    licence="MIT",
    credit="Brenden Lake, Ruslan Salakhutdinov and Joshua Tenenbaum; characters drawn by crowd "
    "workers",
    citation="Lake, Salakhutdinov and Tenenbaum (2015). Human-level concept learning through "
    "probabilistic program induction. Science 350(6266).",
    subset="the two small background sets and the 20 one-shot runs",
    inputs={"image": "image"},
    labels={"character": "classification", "one_shot_runs": "classification"},
    domains=("alphabet",),
    url="https://raw.githubusercontent.com/brendenlake/omniglot/"
    "057f034baf2ecb8530bc5710e5a23584d2a519cc/",
    size=3_253_806,
    files={
        "LICENSE": "2efb425d9850e7bce985f151dc2ee1f4485e926a3582e08fd879cd28eb0388f5",
        "python/images_background_small1.zip": (
            "f38eb80f801274ac2b4dff5b24289016bfaba4a7d5bb50deebf27104ad6cb8a4"
        ),
        "python/images_background_small2.zip": (
            "3ccaa407515a8778e5d0861875af38b17e418f301ad5bb3b5a6b65d901a41c7f"
        ),
        "python/one-shot-classification/all_runs.zip": (
            "437c1eeab0af8484112e1b4cc0f3d541ec727f7c47b9b202da738af9dfd6c325"
        ),
    },
    rows=rows,
)
