"""XQuAD."""

import json

from carbonbench.data import squad
from carbonbench.data.public.entry import CatalogueEntry, Rows
from carbonbench.data.public.pinned_files import PinnedFiles


def rows(files: PinnedFiles) -> Rows:
    for file, text in files.texts("*.json").items():
        for row in squad.questions(json.loads(text)):
            yield {
                "text": f"{row['context']}\n{row['question']}",
                "answers": tuple(row["answers"]),
                "article": row["title"],
                "language": file.split(".")[1],
                "group": row["paragraph"],
            }


ENTRY = CatalogueEntry(
    holds="1,190 questions on 240 paragraphs, parallel in 7 languages",
    licence="CC BY-SA 4.0",
    credit="Mikel Artetxe, Sebastian Ruder and Dani Yogatama, with professional translators; "
    "Romanian from the LiRo benchmark; questions from SQuAD v1.1 (Rajpurkar et al., "
    "2016)",
    citation="Artetxe, Ruder and Yogatama (2020). On the Cross-lingual Transferability of "
    "Monolingual Representations. ACL.",
    subset="7 of 12 languages",
    inputs={"text": "text"},
    labels={"answers": "generation"},
    domains=("language", "article"),
    within_domains=("answers",),
    topic="article",
    url="https://raw.githubusercontent.com/google-deepmind/xquad/"
    "7d30520c717524000f0d9d2f9c10a069acd9d285/",
    size=5_089_290,
    files={
        "CC-BY-SA4.0.txt": "25ddafc153e4cfdafd70729574ef1b44348e1814709e57680d55347038d3f92c",
        "xquad.de.json": "990b5d746746ed65ed4702ea5f35f99ffa4e2f1c390c07d003642acd937916f9",
        "xquad.en.json": "e4c57d1c9143aaa1c5d265ba5987a65f4e69528d2a98f29d6e75019b10344f29",
        "xquad.es.json": "dcbae93ec3a9f4b9e78fd834a171d6f96c1a875e10e15b7530b7e4ef4971e37e",
        "xquad.ro.json": "94f8d54e93ad2b7dd2e76dd921a666b5b8eff2d4379df9f179c42b445f09643f",
        "xquad.tr.json": "92179a564774b7696100d144c1e10870d0a966b6fccbdd254a65b9d2ab1971cc",
        "xquad.vi.json": "f619a1eb11fb42d3ab0834259e488a65f585447ef6154437bfb7199d85161a04",
        "xquad.zh.json": "691d0b3359bc6b8faa8de931dfdfe21d50a65861ae348e32a0d1a0190b0c8835",
    },
    rows=rows,
)
