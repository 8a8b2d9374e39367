"""A hosted model as a cascade's last stage."""

from pathlib import Path

import pytest
from chat_service import USD_A_REQUEST, completion
from exports import planned
from project import tickets
from staged import is_even, table_of, with_stages

import carbonbench
from carbonbench.deploy.exporting import export
from carbonbench.results.folder import ResultsFolder


def asked(service):
    return [body["messages"][-1]["content"].rpartition("Text:")[2] for body in service.bodies]


@pytest.mark.parametrize("query_batch", [pytest.param(None, marks=pytest.mark.slow), 1])
def test_it_is_asked_only_about_the_queries_that_reach_it(query_batch, study, service):
    with_stages(study, {"method": "icl", "backbone": service.backbone, "demos": 4, "episodes": 1})
    study.study["protocol"]["query_batch"] = query_batch
    study.study["prices"]["device_hour"] = 3.6
    service.script.append(completion("no class at all"))
    log = study.run_jobs()
    assert set(log["status"]) == {"ok"}
    own, alone = (log.query(f"method == '{name}'") for name in ("cascade", "last"))
    given = list(ResultsFolder(study.results).predictions(True, method="cascade"))
    reached = [sum(episode.artefacts["answered_by"]) for episode in given]
    assert own["requests"].tolist() == reached and 0 < sum(reached) < own["n_queries"].sum()
    assert len(service.bodies) == alone["requests"].sum() + reached[1], "nothing is paid twice"
    assert (own["usd"] - USD_A_REQUEST * own["requests"]).between(1e-9, 1e-3).all(), "local time"
    shown = given[0].artefacts
    assert [int(prompt is not None) for prompt in shown["prompts"]] == shown["answered_by"]
    assert "Text:" in study.cli("show", study.results, "--method=cascade", "--episode=0", "--json")
    bill = table_of(study, "savings").set_index("cost").loc["usd"]
    assert bill["saved"] == pytest.approx(1 - reached[0] / alone["requests"].sum(), abs=0.01)


def test_an_export_sends_only_what_its_early_stage_hands_on(study, service):
    methods = with_stages(study, {"method": "icl", "backbone": service.backbone, "demos": 4})
    planned(study)
    export(study.results, "cascade", Path("model"))
    with pytest.raises(carbonbench.UserError, match=f"to {service.url}"):
        carbonbench.load("model", trust_code=True)
    model = carbonbench.load("model", trust_code=True, api=service.url)
    assert service.bodies == []
    texts, labels = zip(*tickets(2), strict=True)
    assert model.predict(texts) == list(labels)
    handed_on = [text for text in texts if not is_even(text)]
    assert all(text in sent for text, sent in zip(handed_on, asked(service), strict=True))

    methods["cascade"]["stages"].reverse()
    with pytest.raises(carbonbench.UserError, match=r"gives no scores.*last stage"):
        study.plan()


def test_abstaining_sends_nothing_that_an_early_stage_answers(study, service):
    with_stages(study, {"method": "icl", "backbone": service.backbone, "demos": 4}, nth=1)
    planned(study)
    export(study.results, "cascade", Path("model"))
    model = carbonbench.load("model", trust_code=True, api=service.url)
    texts, labels = zip(*tickets(12), strict=True)
    assert model.predict(texts, abstain=True).count(None) < 5
    assert model.predict(texts) == list(labels) and service.bodies == []
    assert model.predict(["sunny in paris b"], abstain=True) == [None]
