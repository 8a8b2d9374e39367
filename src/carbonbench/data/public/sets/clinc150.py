"""CLINC150."""

import json

from carbonbench.data.parts import PARTS
from carbonbench.data.public.entry import CatalogueEntry, Rows
from carbonbench.data.public.pinned_files import PinnedFiles


def rows(files: PinnedFiles) -> Rows:
    domains = json.loads(files.text("data/domains.json"))
    domain_of = {intent: domain for domain, intents in domains.items() for intent in intents}
    for key, pairs in json.loads(files.text("data/data_full.json")).items():
        for text, intent in pairs:
            yield {
                "text": text,
                "intent": intent if intent in domain_of else None,
                "intent_or_out_of_scope": intent if intent in domain_of else "out_of_scope",
                "domain": domain_of.get(intent, "out_of_scope"),
                "part": PARTS[key.removeprefix("oos_")],
            }


ENTRY = CatalogueEntry(
    holds="22,500 utterances, 150 intents in 10 domains",
    licence="CC BY 3.0",
    credit="Stefan Larson and colleagues at Clinc, Inc.; utterances written by crowd workers",
    citation="Larson et al. (2019). An Evaluation Dataset for Intent Classification and "
    "Out-of-Scope Prediction. EMNLP-IJCNLP.",
    subset="the Full variant",
    inputs={"text": "text"},
    labels={"intent": "classification", "intent_or_out_of_scope": "classification"},
    domains=("domain",),
    topic="domain",
    url="https://raw.githubusercontent.com/clinc/oos-eval/"
    "828f8093932c8fe6ca7936c3d2e52903b1c523de/",
    size=2_518_675,
    files={
        "LICENSE": "e6bc9e9c474700b708f568bac9e5a8a9bcb2b1dad53442f5ba449fcb848b8e76",
        "data/data_full.json": "36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0",
        "data/domains.json": "b947b579d3b8e74b06f93b01083d8efaff2888b43a3e362533bd88a6e1211b3a",
    },
    rows=rows,
)
