"""HWU64."""

import re

from carbonbench.data.public.entry import CatalogueEntry, Rows
from carbonbench.data.public.pinned_files import PinnedFiles, records
from carbonbench.families.spans import Tagged


def rows(files: PinnedFiles) -> Rows:
    for file, table in files.texts("*.csv").items():
        for row in records(table, ";"):
            # Plain text, a slot's type and its words, in turn.
            pieces = re.split(r"\[(\w+) : ([^\]]*)\]", row["answer_annotation"])
            spans = [(pieces[0], "")]
            for kind, words, plain in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
                spans += [(words, kind), (plain, "")]
            yield {
                "text": row["answer_from_anno"],
                "intent": f"{row['scenario']}_{row['intent']}",
                "slots": Tagged.from_spans((text.split(), kind) for text, kind in spans),
                "scenario": row["scenario"],
                "part": "train" if "/trainset/" in file else "test",
            }


ENTRY = CatalogueEntry(
    holds="11,036 utterances, 64 intents in 18 scenarios, 54 slot types",
    licence="CC BY 4.0",
    credit="Xingkun Liu, Arash Eshghi, Pawel Swietojanski and Verena Rieser (Heriot-Watt "
    "University); utterances written by crowd workers",
    citation="Liu et al. (2019). Benchmarking Natural Language Understanding Services for "
    "building Conversational Agents. IWSDS.",
    subset="cross-validation fold 1, train and test",
    inputs={"text": "text"},
    labels={"intent": "classification", "slots": "tagging"},
    domains=("scenario",),
    topic="scenario",
    url="https://raw.githubusercontent.com/xliuhw/NLU-Evaluation-Data/"
    "f6071b496b17d71e6eb43f543af0707f4ff30557/",
    size=1_595_276,
    files="hwu64.sha256.gz",
    rows=rows,
)
