"""EmoBank."""

from carbonbench.data.parts import PARTS
from carbonbench.data.public.entry import CatalogueEntry, Rows
from carbonbench.data.public.pinned_files import PinnedFiles, records


def rows(files: PinnedFiles) -> Rows:
    genres = {row["id"]: row["category"] for row in records(files.text("corpus/meta.tsv"), "\t")}
    for row in records(files.text("corpus/emobank.csv")):
        yield {
            "text": row["text"].strip(),
            **{name: float(row[name[0].upper()]) for name in ("valence", "arousal", "dominance")},
            "genre": genres[row["id"]],
            "part": PARTS[row["split"]],
        }


ENTRY = CatalogueEntry(
    holds="10,062 sentences in 7 genres, rated for emotion",
    licence="CC BY-SA 4.0",
    credit="Sven Buechel and Udo Hahn (JULIE Lab, Jena); ratings by crowd workers",
    citation="Buechel and Hahn (2017). EmoBank: Studying the Impact of Annotation Perspective "
    "and Representation Format on Dimensional Emotion Analysis. EACL.",
    subset="combined reader and writer ratings",
    inputs={"text": "text"},
    labels={"valence": "regression", "arousal": "regression", "dominance": "regression"},
    range=(1, 5),
    domains=("genre",),
    topic="genre",
    url="https://raw.githubusercontent.com/JULIELab/EmoBank/"
    "248ce2a43e165a66d31aeaed83cff9641d6654e0/",
    size=1_873_027,
    files={
        "README.md": "b4ea304ce4ef4ae1eb3526aff90497a44d46a810bff3a007fa77565e52939e83",
        "corpus/emobank.csv": "1ade4a4a453e880c0f39d0536d2b355e8a716e0cf88236c64cdb4d438cf9605b",
        "corpus/meta.tsv": "c848266476711a3fb68395b9907ef574e60289ad916c8db79b7ea2e62ab62e0e",
    },
    rows=rows,
)
