import json
import subprocess
import sys

import in_process
import numpy as np
import pandas as pd
import pytest
from report.logs import make_log, results_folder

from carbonbench.api.analyze import analyze
from carbonbench.cli.app import main
from carbonbench.core.errors import UserError
from carbonbench.report import stages

HEADER = "method,episode,utility,latency"
ROWS = ["a,0,0.5,1", "a,1,0.7,3", "b,0,0.25,1000", "b,1,0.75,2000.5"]


@pytest.fixture
def run(tmp_path):
    """Analyses a log given as lines, and returns its points."""

    def run(*lines, name="log.csv", config=None, encoding="utf-8"):
        (tmp_path / name).write_text("\n".join(lines), encoding=encoding)
        if config:
            (tmp_path / "study.yaml").write_text(config)
        analyze(tmp_path / name, tmp_path / "out", config and tmp_path / "study.yaml", True)
        return pd.read_csv(tmp_path / "out" / "tables" / "points.csv", keep_default_na=False)

    return run


def tables_of(folder):
    return {path.name: path.read_bytes() for path in (folder / "tables").iterdir()}


def test_every_format_gives_the_same_tables_and_the_folder_stands_alone(tmp_path):
    log = make_log({"NA": (0.5, 1), "b/x": (0.7, 3)}, 12).rename(columns={"joules": "dollars"})
    log["utility"] = log["utility"].round(6)
    log.to_csv(tmp_path / "log.csv")
    log.to_csv(tmp_path / "log.tsv", sep="\t", decimal=",", index=False)
    log.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    log.astype({"episode": float, "method": "category"})[::-1].to_parquet(tmp_path / "log.parquet")
    found = []
    for suffix in ("csv", "tsv", "jsonl", "parquet"):
        analyze(tmp_path / f"log.{suffix}", tmp_path / suffix, tables_only=True)
        found.append(tables_of(tmp_path / suffix))
    stages.statistics(tmp_path / "csv")
    assert all(tables == tables_of(tmp_path / "csv") for tables in found)
    assert b"t,NA,default,12," in found[0]["points.csv"]


def test_the_command_reports_without_torch_and_exits_2_on_a_mistake(tmp_path):
    (tmp_path / "log.csv").write_text("\n".join([HEADER, *ROWS]))
    code = "import sys; sys.modules['torch'] = None; from carbonbench.cli.app import main; main()"
    command = [sys.executable, "-c", code, "analyze", "--out", "out"]
    done = subprocess.run([*command, "log.csv"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "auf_log" in done.stdout, done.stderr
    assert (tmp_path / "out" / "report.html").exists()
    status, output = in_process.command(main, ["analyze", tmp_path / "none.csv", "--out", tmp_path])
    assert status == 2 and "none.csv: There is no such file" in output
    analyze(tmp_path / "log.csv", tmp_path / "out", tables_only=True)
    assert not [*(tmp_path / "out").glob("report.html"), *(tmp_path / "out").glob("figures/*")]


@pytest.mark.parametrize(
    "rows",
    [
        ["a;0;0,5;1", "a;1;0,7;3", "b;0;0,25;1.000", "b;1;0,75;2.000,5"],
        ["a;0;50%;1", "a;1;70 %;3", "b;0;25%;1,000", "b;1;75%;2,000.5"],
        ["a;0;.5;1E+00", "a;1;0.7;3", "b;0;0.25;1\N{NO-BREAK SPACE}000", "b;1;0.75;2'000.5"],
    ],
)
def test_numbers_as_spreadsheets_write_them(run, rows):
    points = run("My results", "", "Method;Episode;Utility;latency", *rows, encoding="utf-16")
    assert points[["utility", "latency"]].values.tolist() == [[0.6, 2], [0.5, 1500.25]]


def test_ids_answers_and_scores_are_no_costs_unless_declared(run):
    rows = [f"{row},7,{answer},-2.5,0.5,3,1,5,2" for row, answer in zip(ROWS, "123x", strict=True)]
    header = f"{HEADER},doc_id,Answer,mean logprob,accuracy,grid,usd_per_answer,shots,n_way"

    def costs(points):
        return [name.removesuffix("_guarantee") for name in points if name.endswith("_guarantee")]

    assert costs(run(header, *rows)) == ["grid", "latency", "usd_per_answer"]
    assert costs(run(header, *rows, config="costs: [doc_id, shots]")) == ["doc_id", "shots"]


def test_a_utility_may_be_true_or_false_and_a_cost_is_no_duration(run, tmp_path):
    assert run(HEADER, "a,0,True,1", "a,1,false,1")["utility"].tolist() == [0.5]
    make_log({"a": (0.5, 1)}, 2, seconds=pd.Timedelta("1s")).to_parquet(tmp_path / "log.parquet")
    with pytest.raises(UserError, match="'seconds' is not a number in rows 1, 2"):
        analyze(tmp_path / "log.parquet", tmp_path / "out")


def test_names_and_ids_match_however_they_were_typed(run):
    rows = ["caf\u00e9 a,0,0.5,1", "cafe\u0301\u00a0a,1.0,0.7,3", "b,0.0,0.5,1", "b,1,0.5,1"]
    assert run(HEADER, *rows)[["method", "n"]].values.tolist() == [["b", 2], ["caf\u00e9 a", 2]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([HEADER, *ROWS[:2], ROWS[3]], r"unpaired in line 2 .*Episode 0 has no row for b \(def"),
        ([HEADER, *ROWS, ROWS[0]], "duplicated in lines 2, 6"),
        ([HEADER, *ROWS[:3], "b,1,NaN,1"], "NaN or empty in line 5"),
        ([HEADER, *ROWS[:3], "b,1,75,1"], r"outside \[0, 1\] in line 5 \(utility 75"),
        ([HEADER, *ROWS[:3], "b,1,0.5,3 ms"], "'latency' is not a number in line 5.*is no cost"),
        ([HEADER, *ROWS[:3], "b,1,0.5,inf"], "infinite in line 5"),
        ([HEADER, *ROWS[:3], "b,1,0.5,-1"], "negative in line 5"),
        ([HEADER, *ROWS, "total,,0.5,1"], "episode is empty in line 6"),
        ([HEADER, 'a,0,1,"1,234"'], "decimals or thousands in line 2"),
        ([f"{HEADER},status", "a,0,1,1,done"], "status is unknown in line 2"),
        ([f"{HEADER},split", "a,0,1,1,dev"], "no test episode in line 2"),
        ([f"{HEADER},episode_hash", "a,0,1,1,x", "b,0,1,1,y"], "episode_hash .* lines 2, 3"),
        ([f"{HEADER},params", "a,0,1,1,5", "a,1,1,1,5", "a,2,1,1,6"], "varies.* line 4"),
        ([f"{HEADER},knobs", "a,0,1,1,rank 8"], "knobs in line 2"),
        ([f"{HEADER},Utility", "a,0,1,1,1"], "2 columns are named 'utility'"),
        (["method,episode,accuracy,latency", *ROWS], "no 'utility' column"),
        (["method,episode,utility,metered", "a,0,1,maybe"], "neither true nor false in line 2"),
        ([], "empty"),
    ],
)
def test_a_bad_log_is_refused_by_its_rows_and_nothing_is_written(run, tmp_path, lines, message):
    with pytest.raises(UserError, match=message):
        run(*lines)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("analysis: {costs: {latency: {cap: 999}}}", "over its cap of 999 in lines 4, 5"),
        ("costs: {latency: {exact: true}}", "counts as exact, but varies"),
        ("analysis: {costs: [latencyy]}", "Did you mean 'latency'"),
        ("analysis:\n  confidence: 95", r"study.yaml:2: analysis.confidence"),
        ("analysis: {}\ntargets: [0.5]", "Indent it under `analysis`"),
        ("tasks: {}\nanalysys: {}", "Did you mean 'analysis'"),
        ("methods: {c: {role: reference}}", "method 'c', which is not in the log"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(run, config, message):
    with pytest.raises(UserError, match=message):
        run(HEADER, *ROWS, config=config)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("log.jsonl", '{"method": "a"}\n\n[1]', "log.jsonl:3: The line is not a JSON object"),
        ("log.parquet", "text", "cannot be read as Parquet"),
        ("log.xyz", "text", "Save the log as"),
    ],
)
def test_unreadable_files(run, name, text, message):
    with pytest.raises(UserError, match=message):
        run(text, name=name)


def test_a_whole_study_gives_its_rule_weights_and_roles(run, tmp_path):
    rows = [f"{task},{row},ok" for task in "xy" for row in ROWS]
    rows[0] = "x,a,0,,1,Error"
    study = """
        tasks: {x: {dataset: anything, weight: 3}, y: {dataset: anything}}
        methods: {a: {backbone: tfidf}, b: {role: reference}}
        protocol: {on_failure: exclude, shard_size: 2}
        analysis: {costs: {latency: {budgets: 5000, unit: ms}}}
    """
    assert run(f"task,{HEADER},status", *rows, config=study)["n"].tolist() == [1, 1, 2, 2]
    overall = pd.read_csv(tmp_path / "out/tables/overall.csv").query("metric == 'acc_at_budget'")
    overall = overall.set_index("method")
    assert overall.loc["a", "value"] == pytest.approx(0.675)
    assert np.isnan(overall.loc["b", "rank_lo"])


@pytest.mark.parametrize("kind", ["exact: true", "cap: 1"])
@pytest.mark.parametrize(
    ("cost", "guarantee"), [("usd", "finite_sample"), ("seconds", "approximate")]
)
def test_a_price_is_no_time(run, cost, kind, guarantee):
    rows = [f"{method},{episode},0.5,0.25" for method in "ab" for episode in range(2)]
    points = run(f"method,episode,utility,{cost}", *rows, config=f"costs: {{{cost}: {{{kind}}}}}")
    assert set(points[f"{cost}_guarantee"]) == {guarantee}


@pytest.mark.parametrize("rule", ["zero", "exclude"])
def test_a_config_that_only_ever_raised_has_no_result(run, tmp_path, rule):
    rows = [*(f"{row},ok" for row in ROWS), "c,0,0,1,error", "c,1,0,1,error"]
    points = run(f"{HEADER},status", *rows, config=f"protocol: {{on_failure: {rule}}}")
    assert points[["n", "failures", "utility"]].to_numpy().tolist() == [
        [2, 0, "0.6"],
        [2, 0, "0.5"],
        [2, 2, ""],
    ]
    assert set(pd.read_csv(tmp_path / "out/tables/scores.csv")["method"]) == {"a", "b"}
    assert "ended in an error: c (default)" in (tmp_path / "out/summary.json").read_text()


@pytest.mark.parametrize(("version", "ranked"), [(1, {"a", "b"}), (2, {"a"})])
def test_the_first_tables_are_made_again_with_such_a_config_ranked(version, ranked, tmp_path):
    log = make_log({"a": (0.5, 1), "b": (0.0, 1)}, 5)
    log["status"] = np.where(log["method"] == "b", "error", "ok")
    path = results_folder(tmp_path / "study", log) / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"tables_version": version}))
    stages.statistics(path.parent)
    assert set(pd.read_csv(path.parent / "tables/scores.csv")["method"]) == ranked


def test_a_results_folder_brings_its_manifest(tmp_path):
    log = make_log({"a": (0.5, 1)}, 5)
    study = results_folder(
        tmp_path / "study", log, {"energy": {"source": "modelled"}}, targets=[0.1]
    )
    stages.statistics(study)
    analyze(study, tmp_path / "out", tables_only=True)
    assert tables_of(tmp_path / "out") == tables_of(study)
    with pytest.raises(UserError, match="a study that was run"):
        analyze(tmp_path / "out", study)


def test_out_never_replaces_a_users_files_or_the_input(run, tmp_path):
    (tmp_path / "out" / "tables").mkdir(parents=True)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    (mine := tmp_path / "out" / "tables" / "portfolio.csv").write_text("mine")
    with pytest.raises(UserError, match=r"portfolio\.csv, which `analyze` did not write"):
        run(HEADER, *ROWS)
    mine.rename(tmp_path / "out" / "manifest.json")
    with pytest.raises(UserError, match=r"manifest\.json, which `analyze` did not write"):
        run(HEADER, *ROWS)
    (tmp_path / "out" / "manifest.json").rename(mine.with_name("mine.csv"))
    assert len(run(HEADER, *ROWS)) == 2 and len(run(HEADER, *ROWS[:2])) == 1
    assert (tmp_path / "out" / "notes.txt").exists() and mine.with_name("mine.csv").exists()
    with pytest.raises(UserError, match="which is an input"):
        analyze(tmp_path / "out" / "episodes.parquet", tmp_path / "out")
