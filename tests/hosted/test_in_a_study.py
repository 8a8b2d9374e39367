"""Hosted configs in the harness: what is refused, logged, paid for and kept."""

import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest
from chat_service import (
    KEY,
    PRICES,
    USAGE,
    USD_A_REQUEST,
    Response,
    completion,
    cutting,
    error,
    right_label,
)

from carbonbench.backbones.hosted.reply import Reply
from carbonbench.cli.plan import plan as plan_command
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.harness.jobs import variables
from carbonbench.harness.jobs.gateway import Gateway
from carbonbench.harness.jobs.spending import paying, spent_usd
from carbonbench.harness.launching import preparation
from carbonbench.harness.merging.verdict import refuse_broken_configs
from carbonbench.harness.trials.trial import try_config
from carbonbench.metering.settings import TokenPrices
from carbonbench.results.folder import ResultsFolder
from carbonbench.study.garbage import unused_files
from carbonbench.study.inventory import Inventory
from carbonbench.study.specs import Allowance

ASKED = [{"role": "user", "content": "refund"}]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"calibration": "contextual"}, "`calibration: contextual` needs scores"),
        ({"calibration": "temperature"}, "`calibration: temperature` needs scores"),
        ({"decoding": "score"}, "`decoding: score` needs scores"),
        ({"method": "lora"}, "offers only generate"),
        ({"method": "simpleshot"}, "offers only generate"),
        ({"backbone": "http://127.0.0.1/v1"}, "A URL alone"),
    ],
)
def test_what_a_service_cannot_do_is_refused_before_any_job(study, entry, message):
    study.study["methods"]["icl"] |= entry
    with pytest.raises(UserError, match=message):
        study.plan()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"api": None}, "backbone.api: This is not a URL"),
        ({"api": f"http://me:{KEY}@127.0.0.1/v1"}, "no password or query"),
        ({"api": f"http://127.0.0.1/v1?key={KEY}"}, "no password or query"),
        ({"key_env": KEY}, "not the name of an environment variable"),
        ({"key_env": KEY.replace("-", "_")}, "not the name of an environment variable"),
        ({"key": KEY}, "Did you mean 'key_env'"),
        ({"extra": {"n": 2}}, "cannot set `n`"),
    ],
)
def test_a_bad_backbone_is_refused_without_repeating_a_key(study, service, given, message):
    service.backbone |= given
    with pytest.raises(UserError, match=message) as raised:
        study.plan()
    assert KEY[8:] not in str(raised.value)


def test_names_limits_and_gates_are_checked(study, service):
    warmer = service.backbone | {"temperature": 1}
    study.study["methods"]["icl"] = {"grid": {"backbone": [service.backbone, warmer]}}
    with pytest.raises(UserError, match="Give each a `name`"):
        study.plan()
    warmer["name"] = "warm"
    configs = [run.config for run in study.plan().runs]
    assert configs == ["backbone=mock (hosted)", "backbone=warm (hosted)"]
    study.study["prices"]["limit_usd"] = 1
    with pytest.raises(UserError, match="cannot hold for warm"):
        study.plan()
    study.task["dev_episodes"], study.study["prices"] = 4, None
    study.study["gates"] = {
        "gate": (gate := {"actions": ["icl"], "lambdas": [1], "cost": "tokens"})
    }
    with pytest.raises(UserError, match="can give no shift score"):
        study.plan()
    gate |= {"score": {"name": "loo", "backbone": "tfidf"}, "cost": "joules"}
    with pytest.raises(UserError, match="its joules will be unknown"):
        study.plan()


def test_only_a_choice_among_classes_gets_the_template_that_lists_them(study):
    study.write_table([(f"text {at}", at % 5 + 0.5) for at in range(60)])
    templates = []
    for family in ("classification", "generation", "regression"):
        dataset = {"path": "tickets.csv"} | ({"range": [0, 5]} if family == "regression" else {})
        study.study["tasks"] = {"t": {"dataset": dataset, "family": family, "shots": 2}}
        templates.append(study.plan().runs[0].knobs["template"])
    assert templates == ["label_only", "question", "rating"]


def test_only_what_changes_a_reply_enters_the_key(study, service):
    def key():
        return study.plan().runs[0].cell.key

    first = key()
    service.backbone |= {"key_env": "OTHER", "name": "x", "timeout_s": 5, "retries": 1}
    study.study["prices"] = {"hosted": {"x": PRICES}, "limit_usd": 3}
    keys = [key()]
    for change in ({"model": "b"}, {"api": f"{service.url}2"}, {"extra": {"seed": 1}}):
        service.backbone |= change
        keys.append(key())
    assert keys[0] == first and len(set(keys)) == 4


def test_each_kind_of_reply_is_billed_and_counted_apart(study, service, capfd):
    details = {"prompt_tokens_details": {"cached_tokens": 60}}
    usage = USAGE | details | {"completion_tokens_details": {"reasoning_tokens": 3}}
    service.answer = lambda body: completion(right_label(body), usage=usage)
    service.script = [
        completion(None, "length", usage),
        completion("No idea.", usage=usage),
        completion(None, usage=usage, refusal="I can't.", model="mock-2"),
    ]
    study.study["prices"]["device_hour"] = 1000
    study.study["prices"]["hosted"]["mock"]["million_cached_tokens"] = 1
    log = study.run_jobs()
    assert len(service.bodies) == 12, "the warm-up is not paid for"
    assert "Reply with the label alone" in service.bodies[0]["messages"][0]["content"]
    assert list(log.utility) == [0.5, 1]
    counts = ["tokens", "tokens_stateless", "tokens_generated", "tokens_cached", "tokens_reasoning"]
    assert log[["requests", *counts]].values.tolist() == [[6, 264, 624, 24, 360, 18]] * 2
    assert list(log.usd) == list(log.usd_infer) == [pytest.approx(6 * (400 + 60 + 200) / 1e6)] * 2
    assert spent_usd(Store(), "study") == pytest.approx(log.usd.sum())
    assert log[["joules", "co2_g", "flops", "cpu_seconds", "energy_source"]].isna().all(axis=None)
    noted = next(ResultsFolder(study.results).predictions(artefacts=True)).artefacts
    assert [noted[f"{kind}_replies"] for kind in ("cut_off", "unmatched", "refused")] == [1, 1, 1]
    assert json.loads(noted["prompts"][0]) == service.bodies[0]["messages"]
    warnings = " ".join(study.manifest()["warnings"])
    assert all(part in warnings for part in ("higher `max_tokens`", "declined", "mock-1, mock-2"))
    assert "Raise the knob `max_tokens`" in capfd.readouterr().err


def test_a_wait_is_logged_apart_and_fails_nothing_and_missing_usage_is_null(study, service):
    study.study["protocol"]["timeout_s"] = 2
    service.script = [error(429, headers={"retry-after": "2.2"}), completion("a", usage=None)]
    log = study.run_jobs()
    assert list(log.status) == ["ok", "ok"]
    assert log.seconds[0] < 2 < log.seconds_waiting[0] and log.seconds_waiting[1] == 0
    assert log[["tokens", "usd"]].isna().values.tolist() == [[True, True], [False, False]]
    assert log.tokens_cached.isna().all()
    warnings = " ".join(study.manifest()["warnings"])
    assert "no `usage` for 1 of 12" in warnings and "`seconds_waiting`" in warnings


def test_a_cut_prompt_stops_the_job_and_is_not_kept(study, service):
    service.answer = cutting(64, system_fingerprint="fp_ollama")
    with pytest.raises(UserError, match="cuts such a prompt"):
        study.run_jobs()
    assert not study.shards() and not Store().addresses("replies")
    service.answer, before = cutting(4096, system_fingerprint="fp_ollama"), len(service.bodies)
    log = study.run_jobs()
    assert list(log.utility) == [1, 1] and log.requests.sum() == 12 < len(service.bodies) - before
    assert spent_usd(Store(), "study") > log.usd.sum(), "probes are paid for, by no episode"


def test_a_config_whose_every_reply_is_cut_off_has_no_result(study, service):
    replies = {
        "tagged": lambda _: "<think>\nHm",
        "untagged": lambda _: "Okay, let me see.\nThe user",
        "chatty": lambda body: f"{right_label(body)}\nbecause",
    }
    service.answer = lambda body: completion(replies[body["model"]](body), "length")
    study.study["methods"] = {
        name: {"method": "icl", "backbone": service.backbone | {"model": name}} for name in replies
    }
    log = study.run_jobs()
    assert list(log.status) == ["error"] * 4 + ["ok"] * 2 and list(log.utility[4:]) == [1, 1]
    assert (log.tokens > 0).all()
    with pytest.raises(UserError, match=r"(?s)^tagged.*no result. Raise.*untagged"):
        refuse_broken_configs(study.plan())


def test_an_outage_and_the_limit_stop_the_job_and_lose_nothing(study, service):
    def outage(body):
        return completion(right_label(body), delay=0.1) if len(service.bodies) < 4 else error(503)

    working, service.answer = service.answer, outage
    with pytest.raises(UserError, match=r"answered 503.*the same command resumes"):
        study.run_jobs()
    assert not study.shards()
    service.answer, service.bodies[3:] = working, []
    study.study["prices"]["limit_usd"] = 0.02
    with pytest.raises(UserError, match=r"spending limit of \$0.02"):
        study.run_jobs()
    assert 3 < len(service.bodies) < 12
    assert spent_usd(Store(), "study") == pytest.approx(len(service.bodies) * USD_A_REQUEST)
    assert not [path for path in unused_files(Store(), [study.plan()]) if "replies" in path.parts]
    assert [path for path in unused_files(Store(), []) if "replies" in path.parts]
    study.study["prices"]["limit_usd"] = 1
    study.study["protocol"]["timeout_s"] = 900  # another key, and the same requests
    log = study.run_jobs()
    assert len(service.bodies) == 12 and list(log.utility) == [1, 1]
    assert log.seconds[0] > 0.3, "a kept reply takes the time that it took"
    assert log.usd.sum() == pytest.approx(spent_usd(Store(), "study"))
    assert len(Store().addresses("replies")) == 12
    preparation.clear_the_way(Inventory.take(study.plan(), Store()), Store(), variables.REMEASURE)
    assert not Store().addresses("replies"), "measuring afresh asks again"


def test_jobs_side_by_side_cannot_pass_the_limit_together(tmp_path):
    prices = TokenPrices(million_input_tokens=0, million_output_tokens=1e6)
    allowance, store = Allowance(study="s", prices=prices, limit_usd=35), Store(tmp_path)
    everyone = threading.Barrier(8, timeout=60)

    def attempt(messages, max_tokens):
        everyone.wait()  # No reply comes until each job has asked, or been stopped.
        return Reply(input=1, output=9)

    def job(_):
        try:
            return paying(store, allowance, attempt, ASKED, 10).output
        except UserError:
            everyone.wait()
            return 0

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(job, range(8))) == spent_usd(store, "s") == 27


def test_an_attempt_of_unknown_cost_stays_booked_at_its_most(study, service):
    study.study["prices"]["hosted"]["mock"] = {**PRICES, "million_input_tokens": 0}
    service.script = [error(500), error(429), Response(None), completion("a", usage=None)]
    Gateway(study.plan().runs[0].cell, 0).request(ASKED, 20, 0, "infer")
    assert spent_usd(Store(), "study") == pytest.approx(2 * 20 * 50 / 1e6)


def test_repeats_ask_again_and_later_jobs_of_a_stopped_run_do_not(study, service, monkeypatch):
    study.study["protocol"]["repeats"] = {"episodes": 1, "same_seed": 1, "new_seed": 0}
    first, again = (run.cell for run in study.plan().runs)
    for cell, repeat in ((first, 0), (first, 0), (first, 1), (again, 0)):
        Gateway(cell, 0).request(ASKED, 20, repeat, "infer")
    assert len(service.bodies) == 3
    service.answer = lambda _: error(401)
    for run in ("a", "a", "b"):
        monkeypatch.setenv(variables.RUN, run)
        with pytest.raises(UserError, match="401"):
            Gateway(first, 1).request(ASKED, 20, 0, "infer")
    assert len(service.bodies) == 5


def test_a_slow_service_stops_the_job_and_is_not_scored(study, service):
    study.study["protocol"]["timeout_s"] = 0.01
    service.script = [completion("a", delay=0.02)]
    gateway = Gateway(study.plan().runs[0].cell, 0)
    gateway.request(ASKED, 20, 0, "infer")
    with pytest.raises(UserError, match=r"raise `protocol\.timeout_s`"):
        gateway.request(ASKED, 20, 1, "infer")


def test_plan_forecasts_without_a_request_or_a_key(study, service, capsys, monkeypatch):
    def forecast():
        plan_command(study.save(), as_json=True)
        return json.loads(capsys.readouterr().out)["hosted"]

    study.study["methods"]["icl"]["votes"] = 2
    with monkeypatch.context() as patch:
        patch.delenv("MOCK_KEY")
        [run] = forecast()["runs"]
    assert not service.bodies and run["requests"] == 24 and 0 < run["usd_low"] < run["usd_high"]
    study.run_jobs()
    study.task["episodes"], study.study["prices"]["limit_usd"] = 8, 0.1
    assert forecast()["runs"][0]["usd_high"] == pytest.approx(96 * USD_A_REQUEST)
    plan_command(study.save())
    printed = capsys.readouterr().out
    assert "96 requests and about $0.12" in printed
    assert "$0.029, of a limit of $0.1, which may stop the run" in printed


def test_check_tries_the_method_within_the_limit(study, service):
    service.answer = lambda body: completion(["billing", "login"][len(service.bodies) % 2])
    plan = study.plan()
    assert try_config(plan, plan.runs[0], Store()) == []
    assert spent_usd(Store(), "study") == pytest.approx(len(service.bodies) * USD_A_REQUEST)


def test_an_episode_that_runs_again_gets_the_replies_that_were_paid_for(study, service):
    study.in_process = True
    service.answer = lambda body: completion(["billing", "login"][len(service.bodies) % 2])
    utility, asked = study.run_jobs().utility[1], len(service.bodies)
    assert f"accuracy {utility:.3f}" in study.cli("check", "study.yaml", "--episode", 1)
    assert len(service.bodies) == asked


def files_holding(folder, secret):
    def content(path):
        if path.suffix == ".parquet":
            return repr(pq.read_table(path).to_pylist()).encode()
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    return [p for p in folder.rglob("*") if p.is_file() and secret.encode() in content(p)]


def echo_the_key(study, service):
    """In a reply, a model's name and a passing error, and then in one that stops the run."""
    echo = f"Your key is {KEY}"
    service.script = [completion(echo, model=KEY), error(429, echo), error(404, echo)]
    study.environment["OPENAI_LOG"] = "debug"


def test_the_key_is_in_no_file_and_no_output(study, service, capfd):
    echo_the_key(study, service)
    study.after_adapting("print(os.environ, self.backbone.generate(['refund'], 5))")
    study.study["methods"]["guess"] = {"method": "mine.py:Guess", "backbone": service.backbone}
    with pytest.raises(UserError, match="Your key is") as raised:
        study.run_jobs()
    assert set(study.run_jobs().status) == {"ok"}
    output = "".join(capfd.readouterr())
    assert "'MOCK_KEY': ''" in output and KEY[8:] not in output + str(raised.value)
    assert files_holding(study.folder, "Your key is") and not files_holding(study.folder, KEY[8:])


@pytest.mark.slow
def test_the_workflow_stops_resumes_reports_and_hides_the_key(study, service):
    echo_the_key(study, service)
    study.task["episodes"], study.study["protocol"]["shard_size"] = 4, 2
    study.study["methods"]["simpleshot"] = {"backbone": "tfidf"}
    study.study["analysis"]["costs"] |= {"usd": {}, "tokens": {}}
    output = study.execute(*study.snakemake_command("--printshellcmds", "--verbose"), status=1)
    assert "Your key is" in output
    study.study["prices"]["limit_usd"] = 0.02
    output += (stopped := study.cli("run", "study.yaml", "--", "--cores", "2", status=2))
    assert stopped.count("spending limit") == 1 and "Traceback" not in stopped
    assert 0 < spent_usd(Store(), "study") <= 0.02
    study.study["prices"]["limit_usd"] = 1
    output += study.cli("run", "study.yaml")
    assert len(service.bodies) == 24 + 2
    output += study.cli("verify", study.results)
    output += study.cli("show", study.results, "--method", "icl")
    page = (study.results / "report.html").read_text()
    assert "left off that axis" in page and "A service does not tell its energy" in page
    assert KEY[8:] not in output and not files_holding(study.folder, KEY[8:])


@pytest.mark.slow
def test_a_config_without_a_result_is_not_ranked_and_its_folder_verifies(study, service):
    service.answer = lambda _: completion("Okay, let me see.\nThe user", "length")
    study.study["methods"]["simpleshot"] = {"backbone": "tfidf"}
    assert "no result. Raise that knob" in study.cli("run", "study.yaml", status=2)
    scores = (study.results / "tables" / "scores.csv").read_text()
    assert "simpleshot" in scores and "icl" not in scores
    study.cli("verify", study.results)
