"""CrossNER."""

from pathlib import PurePosixPath

from carbonbench.data import conll
from carbonbench.data.parts import PARTS
from carbonbench.data.public.entry import CatalogueEntry, Rows
from carbonbench.data.public.pinned_files import PinnedFiles


def rows(files: PinnedFiles) -> Rows:
    for file, text in files.texts("ner_data/*").items():
        path = PurePosixPath(file)
        for sentence in conll.sentences(text, file):
            yield {
                "entities": sentence.tagged,
                "domain": path.parent.name,
                "part": PARTS[path.stem],
            }


ENTRY = CatalogueEntry(
    holds="5,327 sentences with named entities, in 5 domains",
    licence="MIT (sentences from Wikipedia, CC BY-SA)",
    credit="Zihan Liu, Yan Xu, Tiezheng Yu, Wenliang Dai, Ziwei Ji, Samuel Cahyawijaya, Andrea "
    "Madotto and Pascale Fung (HKUST)",
    citation="Liu et al. (2021). CrossNER: Evaluating Cross-Domain Named Entity Recognition. AAAI.",
    subset="the five target domains; CoNLL-2003 is left out (Reuters text)",
    inputs={"text": "text"},
    labels={"entities": "tagging"},
    domains=("domain",),
    within_domains=("entities",),
    topic="domain",
    url="https://raw.githubusercontent.com/zliucr/CrossNER/"
    "2e7ba2a7798c961e3f29fbc51252c5a8d40224bf/",
    size=2_248_043,
    files="crossner.sha256.gz",
    rows=rows,
)
