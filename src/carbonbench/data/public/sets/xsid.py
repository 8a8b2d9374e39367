"""xSID."""

from pathlib import PurePosixPath

from carbonbench.data import conll
from carbonbench.data.parts import PARTS
from carbonbench.data.public.entry import CatalogueEntry, Rows
from carbonbench.data.public.pinned_files import PinnedFiles


def rows(files: PinnedFiles) -> Rows:
    for file, text in files.texts("*.conll").items():
        language, part, _ = PurePosixPath(file).name.split(".")
        for position, sentence in enumerate(conll.sentences(text, file)):
            yield {
                "text": sentence.comments["text"],
                "intent": sentence.comments["intent"],
                "slots": sentence.tagged,
                "language": language,
                "group": f"{part} {position}",
                "part": PARTS[part],
            }


ENTRY = CatalogueEntry(
    holds="9,200 utterances, parallel in 12 languages, with intents and slots",
    licence="CC BY-SA 4.0",
    credit="Rob van der Goot, Ibrahim Sharaf, Aizhan Imankulova, Ahmet Üstün, Marija "
    "Stepanović, Alan Ramponi, Siti Oryza Khairunnisa, Mamoru Komachi and Barbara "
    "Plank; English sentences from the Snips and Facebook (Schuster et al., 2019) data "
    "sets",
    citation="van der Goot et al. (2021). From Masked Language Modeling to Translation: "
    "Non-English Auxiliary Tasks Improve Zero-shot Spoken Language Understanding. "
    "NAACL.",
    subset="version 0.7, validation and test files of 12 languages",
    inputs={"text": "text"},
    labels={"intent": "classification", "slots": "tagging"},
    domains=("language", "intent"),
    within_domains=("intent", "slots"),
    url="https://raw.githubusercontent.com/mainlp/xsid/761d926c3f2e9f6bea13192d2f39cec1d04d9777/",
    size=3_473_293,
    files="xsid.sha256.gz",
    rows=rows,
)
