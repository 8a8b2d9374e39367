"""JSICK."""

from carbonbench.data.parts import PARTS
from carbonbench.data.public.entry import CatalogueEntry, Rows
from carbonbench.data.public.pinned_files import PinnedFiles, records


def rows(files: PinnedFiles) -> Rows:
    for row in records(files.text("jsick/jsick.tsv"), "\t"):
        for code in ("En", "Ja"):
            yield {
                "text": "\n".join(row[f"sentence_{side}_{code}"].strip() for side in "AB"),
                "relatedness": float(row[f"relatedness_score_{code}"]),
                "entailment": row[f"entailment_label_{code}"],
                "language": code.lower(),
                "group": row["pair_ID"],
                "part": PARTS[row["data"]],
            }


ENTRY = CatalogueEntry(
    holds="9,927 sentence pairs in English and Japanese, rated for relatedness",
    licence="CC BY-SA 4.0 (LICENSE file; the upstream README says CC BY 4.0). Treat as "
    "non-commercial: the English SICK data was first released under CC BY-NC-SA 3.0",
    credit="Hitomi Yanaka and Koji Mineshima (Japanese); Marco Marelli and colleagues (English "
    "SICK); scores by crowd workers",
    citation="Yanaka and Mineshima (2022). Compositional Evaluation on Japanese Textual "
    "Entailment and Similarity. TACL. Marelli et al. (2014). A SICK cure for the "
    "evaluation of compositional distributional semantic models. LREC.",
    subset="the combined file, all pairs",
    inputs={"text": "text"},
    labels={"relatedness": "regression", "entailment": "classification"},
    range=(1, 5),
    domains=("language",),
    within_domains=("relatedness", "entailment"),
    url="https://raw.githubusercontent.com/verypluming/JSICK/"
    "b3034994192fae2f41b5937bcf69544e4282fc39/",
    size=3_684_921,
    files={
        "LICENSE": "5e436ff8ffbb77d8607220e9bce20c8915d860010feeb6c1ebef5a85688e9b39",
        "jsick/jsick.tsv": "5e2ec0dbbb1030eb45bddc817dcda8d53da04ddae817456f89c772905c4f6c8a",
    },
    rows=rows,
)
