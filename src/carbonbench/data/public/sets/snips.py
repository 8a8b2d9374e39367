"""SNIPS."""

import json
import re

from carbonbench.data.public.entry import CatalogueEntry, Rows
from carbonbench.data.public.pinned_files import PinnedFiles
from carbonbench.families.spans import Tagged

_WORD = re.compile(r"\w+(?:['\u2019.:-]\w+)*|\S")


def rows(files: PinnedFiles) -> Rows:
    for file, text in files.texts("*.json").items():
        [(intent, utterances)] = json.loads(text).items()
        for utterance in utterances:
            spans = [(span["text"], span.get("entity", "")) for span in utterance["data"]]
            yield {
                "text": " ".join("".join(text for text, _ in spans).split()),
                "intent": intent,
                "slots": Tagged.from_spans((_WORD.findall(text), kind) for text, kind in spans),
                # Papers test on the makers' "validate" files: there are no others.
                "part": "train" if "/train_" in file else "test",
            }


ENTRY = CatalogueEntry(
    holds="14,484 utterances, 7 intents, 39 slot types",
    licence="CC0 1.0",
    credit="Alice Coucke and the Snips team; utterances written by crowd workers",
    citation="Coucke et al. (2018). Snips Voice Platform: an embedded Spoken Language "
    "Understanding system for private-by-design voice interfaces. arXiv:1805.10190.",
    subset="full training and validation files of the 7 intents",
    inputs={"text": "text"},
    labels={"slots": "tagging", "intent": "classification"},
    domains=("intent",),
    within_domains=("slots",),
    url="https://raw.githubusercontent.com/sonos/nlu-benchmark/"
    "b86ac7f1577868c42158d0dec77db50956046696/",
    size=4_689_338,
    files="snips.sha256.gz",
    rows=rows,
)
