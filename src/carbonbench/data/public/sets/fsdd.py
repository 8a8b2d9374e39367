"""The Free Spoken Digit Dataset."""

from pathlib import PurePosixPath

from carbonbench.core.inputs import Media
from carbonbench.data.public.entry import CatalogueEntry, Rows
from carbonbench.data.public.pinned_files import PinnedFiles


def rows(files: PinnedFiles) -> Rows:
    for file in files.matching("*.wav"):
        digit, speaker, take = PurePosixPath(file).stem.split("_")
        part = "test" if int(take) < 5 else "train"
        yield {"audio": Media("audio", file), "digit": digit, "speaker": speaker, "part": part}


ENTRY = CatalogueEntry(
    holds="1,500 clips of 10 digits by 6 speakers",
    licence="CC BY-SA 4.0",
    credit="Zohar Jackson and the contributing speakers (george, jackson, lucas, nicolas, "
    "theo, yweweler)",
    citation="Jackson et al. Free Spoken Digit Dataset (FSDD). "
    "https://github.com/Jakobovski/free-spoken-digit-dataset",
    subset="takes 0-24 of 50 for every digit and speaker",
    inputs={"audio": "audio"},
    labels={"digit": "classification"},
    domains=("speaker",),
    url="https://raw.githubusercontent.com/Jakobovski/free-spoken-digit-dataset/"
    "26eb9aaf76e81b692f806f9140c2d2777410d7a1/",
    size=10_567_933,
    files="fsdd.sha256.gz",
    rows=rows,
)
