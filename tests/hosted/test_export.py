"""A hosted model's export: it holds no key, and sends nothing unasked."""

from pathlib import Path

import in_process
import pandas as pd
import pytest
from chat_service import KEY, USD_A_REQUEST, error
from exports import contents, exported
from project import tickets

import carbonbench
from carbonbench.cli import app
from carbonbench.core.store import Store
from carbonbench.harness.jobs.spending import spent_usd


def test_it_sends_only_what_is_asked_for_and_says_where(study, service):
    manifest = exported(study, {"method": "icl", "backbone": service.backbone, "demos": 4})
    for other in (None, service.url + "2"):
        with pytest.raises(carbonbench.UserError, match=f"to {service.url}, .* variable MOCK_KEY"):
            carbonbench.load("model", api=other)
    model = carbonbench.load("model", api=service.url)
    assert service.bodies == [] and KEY.encode() not in contents("model")
    assert manifest.contains_examples and service.url.encode() in contents("model")
    assert model.predict(["refund invoice fee"]) == ["billing"]
    assert len(service.bodies[0]["messages"]) == 9
    assert model.predict_proba(["refund invoice fee"]).tolist() == [[1, 0, 0, 0]]
    assert model.predict(["refund invoice fee", "sunny in paris"], True) == ["billing", None]

    service.bodies.clear()
    study.study["prices"]["limit_usd"] = 0.02
    with pytest.raises(carbonbench.UserError, match="spending limit"):
        exported(study, holdout=True)
    assert 0 < spent_usd(Store(), "study") <= 0.02
    study.study["prices"]["limit_usd"] = 1
    held_out = exported(study, holdout=True).held_out
    assert spent_usd(Store(), "study") == pytest.approx(44 * USD_A_REQUEST), "each is paid once"
    assert held_out.rows == len(service.bodies) == 44 and not held_out.refitted
    # The very prompt that is exported is judged, on the rows that it does not show.
    assert len({str(body["messages"][:-1]) for body in service.bodies}) == 1
    assert not any(
        body["messages"][-1]["content"].encode() in contents("model") for body in service.bodies
    )


def test_a_prompt_of_all_rows_does_without_those_that_judge_it(study, service):
    manifest = exported(study, {"method": "icl", "backbone": service.backbone}, holdout=True)
    assert (manifest.rows, manifest.held_out.rows, manifest.expected.source) == (38, 10, "export")
    carbonbench.load("model", api=service.url).predict(["refund invoice fee"])
    assert len({str(body["messages"][:-1]) for body in service.bodies}) == 1
    assert exported(study).rows == 48


def test_replies_that_were_paid_for_outlast_a_fault_of_the_service(study, service):
    exported(study, {"method": "icl", "backbone": service.backbone, "demos": 4})
    texts, labels = map(list, zip(*tickets(2), strict=True))
    model, answer = carbonbench.load("model", api=service.url), service.answer
    model._about["batch_size"] = 3
    service.answer = lambda body: error(402) if len(service.bodies) == 6 else answer(body)
    with pytest.raises(carbonbench.UserError):
        model.predict(texts)
    assert model.predict(texts) == labels and len(service.bodies) == 8 + 1
    assert model.predict(texts) == labels and len(service.bodies) == 9 + 8, "it is no cache"

    service.bodies.clear()
    study.write("new.csv", "\n".join(["text", *texts]))
    command = f"predict model new.csv --out answers.csv --api {service.url}".split()
    status, output = in_process.command(app.main, command)
    assert status == 2 and "the same command resumes" in " ".join(output.split())
    with (kept := Path(".answers.csv.replies")).open("a") as file:
        file.write('\n["cut sho')
    study.cli(*command)
    assert pd.read_csv("answers.csv")["prediction"].tolist() == labels
    assert len(service.bodies) == 8 + 1 and not kept.exists()


def test_a_row_that_is_too_long_for_the_service_does_not_stop_a_table(study, service):
    exported(study, {"method": "icl", "backbone": service.backbone, "demos": 0})
    answer, refusal = service.answer, error(400, "too long", "context_length_exceeded")
    service.answer = lambda body: refusal if "endless" in str(body) else answer(body)
    study.write("new.csv", "text\nrefund invoice fee\nan endless text\npassword locked reset\n")
    study.cli("predict", "model", "new.csv", "--out=answers.csv", f"--api={service.url}")
    assert pd.read_csv("answers.csv")["prediction"].fillna("").tolist() == ["billing", "", "login"]
    assert sum("refund invoice fee" in str(body) for body in service.bodies) == 1
