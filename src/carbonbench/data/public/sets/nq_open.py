"""NQ-Open."""

import json

from carbonbench.data.public.entry import CatalogueEntry, Rows
from carbonbench.data.public.pinned_files import PinnedFiles


def rows(files: PinnedFiles) -> Rows:
    for file, text in files.texts("*.jsonl").items():
        for row in map(json.loads, text.strip().split("\n")):
            which = "efficientqa" if "efficientqa" in file else "original"
            yield {"text": row["question"], "answers": tuple(row["answer"]), "set": which}


ENTRY = CatalogueEntry(
    holds="5,410 questions with short answers and no passage",
    licence="CC BY-SA 3.0 (data; the repository LICENSE is Apache 2.0)",
    credit="Tom Kwiatkowski and colleagues (Google) and their annotators; open-domain form by "
    "Kenton Lee, Ming-Wei Chang and Kristina Toutanova",
    citation="Kwiatkowski et al. (2019). Natural Questions: A Benchmark for Question Answering "
    "Research. TACL. Lee et al. (2019). Latent Retrieval for Weakly Supervised Open "
    "Domain Question Answering. ACL.",
    subset="original and EfficientQA development sets",
    inputs={"text": "text"},
    labels={"answers": "generation"},
    domains=("set",),
    url="https://raw.githubusercontent.com/google-research-datasets/natural-questions/"
    "fb26a3073b1fe636c97302890a27b491d6530130/",
    size=603_384,
    files={
        "LICENSE": "cfc7749b96f63bd31c3c42b5c471bf756814053e847c10f3eb003417bc523d30",
        "nq_open/NQ-open.dev.jsonl": (
            "f15567f38099f3615f5b8a685c0aef449c11ad90d3da3735e8d1b98115b40616"
        ),
        "nq_open/NQ-open.efficientqa.dev.1.1.jsonl": (
            "0ad45e2fa9fd32d10b3cf08c63e6d22f97ba1a0ce44ea98040f4c18bce7e268d"
        ),
        "nq_open/README.md": "8b675521da3fa142ac6bda38c9bcfcc8cff0e2d6128be53a062ed55fb53f7b87",
    },
    rows=rows,
)
