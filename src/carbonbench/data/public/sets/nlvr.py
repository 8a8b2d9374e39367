"""NLVR."""

import json

from carbonbench.core.inputs import Media
from carbonbench.data.public.entry import CatalogueEntry, Rows
from carbonbench.data.public.pinned_files import PinnedFiles


def rows(files: PinnedFiles) -> Rows:
    for row in map(json.loads, files.text("nlvr/dev/dev.json").splitlines()):
        file = f"nlvr/dev/images/{row['directory']}/dev-{row['identifier']}-0.png"
        sentence = " ".join(row["sentence"].split())
        yield {
            "image_text": Media("image", file, sentence),
            "truth": row["label"],
            "group": sentence,
        }


ENTRY = CatalogueEntry(
    holds="989 pictures of shapes, each with a true or false sentence",
    licence="CC BY 4.0",
    credit="Alane Suhr, Mike Lewis, James Yeh and Yoav Artzi; sentences written and validated "
    "by crowd workers",
    citation="Suhr et al. (2017). A Corpus of Natural Language for Visual Reasoning. ACL.",
    subset="development split, permutation 0 of each image",
    inputs={"image_text": "image_text"},
    labels={"truth": "classification"},
    url="https://raw.githubusercontent.com/lil-lab/nlvr/18924841aa96d519cfb8584f0945350f07a6d860/",
    size=3_335_938,
    files="nlvr.sha256.gz",
    rows=rows,
)
