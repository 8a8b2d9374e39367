"""ESC-10."""

from pathlib import PurePosixPath

from carbonbench.core.inputs import Media
from carbonbench.data.public.entry import CatalogueEntry, Rows
from carbonbench.data.public.pinned_files import PinnedFiles


def rows(files: PinnedFiles) -> Rows:
    for file in files.matching("*.ogg"):
        path = PurePosixPath(file)
        fold, recording, _ = path.stem.split("-")
        sound = path.parent.name.split(" - ")[1]
        yield {"audio": Media("audio", file), "sound": sound, "fold": fold, "group": recording}


ENTRY = CatalogueEntry(
    holds="200 five-second clips of 10 everyday sounds",
    licence="CC BY 3.0",
    credit="Karol J. Piczak; recordings by Freesound contributors, each credited in README.txt",
    citation="Piczak (2015). ESC: Dataset for Environmental Sound Classification. ACM Multimedia.",
    subset="20 of 40 clips per class, from distinct source recordings where possible",
    inputs={"audio": "audio"},
    labels={"sound": "classification"},
    domains=("fold",),
    url="https://raw.githubusercontent.com/karolpiczak/ESC-10/"
    "553c8f1743b9dba6b282e1323c3ca8fa76923448/",
    size=20_606_612,
    files="esc10.sha256.gz",
    rows=rows,
)
