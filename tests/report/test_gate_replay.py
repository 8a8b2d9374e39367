import io
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from report.logs import Analysed, cut, manifest_of
from scipy.special import ndtr

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.gates.estimates import approximate_interval
from carbonbench.analysis.gates.plots import gate_plots
from carbonbench.analysis.gates.replay import GateReplay
from carbonbench.analysis.gates.runs import GateRuns
from carbonbench.analysis.gates.tables import TABLES
from carbonbench.analysis.gates.words import gate_boards, gate_cautions
from carbonbench.analysis.reading.log import Log, completed
from carbonbench.api.analyze import analyze
from carbonbench.audit.verify import verify
from carbonbench.core.errors import UserError
from carbonbench.policy.frozen import FrozenGate
from carbonbench.report.figures.drawing import house_style
from carbonbench.report.figures.plots import plot_figure

# A prompt of 10 demonstrations, and an adapter of rank 4 with 50 steps: proxies of 10 and 20.
RUNS = {
    "icl": {"proxy_demonstrations": 10, "tokens_adapt": 100, "tokens_infer": 20},
    "lora": {"proxy_rank": 4, "proxy_steps": 50, "tokens_adapt": 900, "tokens_infer": 10},
    "g:score": {"proxy_demonstrations": 10, "tokens_adapt": 100, "tokens_infer": 5},
}
UTILITY = {"clean": {"icl": 0.9, "lora": 0.85}, "shifted": {"icl": 0.2, "lora": 0.8}}


def gate_log(episodes=60, seed=0):
    rng, frames = np.random.default_rng(seed), []
    for split in ("dev", "test"):
        for severity, (task, utilities) in enumerate(UTILITY.items()):
            for method, costs in RUNS.items():
                halves = utilities.get(method, 0.5) + rng.uniform(-0.05, 0.05, (2, episodes))
                row = {"task": task, "split": split, "method": method, "severity": severity}
                row |= {"episode": range(episodes), "seed": range(episodes), "status": "ok"}
                row |= {"utility": halves.mean(0), "n_queries": 4, "n_support": 10}
                row |= {"utility_even": halves[0], "utility_odd": halves[1]}
                row |= dict.fromkeys(("proxy_demonstrations", "proxy_rank", "proxy_steps"), 0)
                row |= {**costs, "tokens": costs["tokens_adapt"] + costs["tokens_infer"]}
                if method == "g:score":
                    row["shift_score"] = 0.1 + 0.6 * severity + rng.uniform(0, 0.1, episodes)
                if method == "lora":
                    row |= {"support_loss": 0.2, "weight_distance": 1.0}
                frames.append(pd.DataFrame(row))
    return pd.concat(frames, ignore_index=True)


def with_gate(weights=None, **settings):
    actions = [{"name": name, "config": "default"} for name in ("icl", "lora")]
    actions[0]["first_pass"] = "prompt"
    settings = {"kind": "threshold", "actions": ["icl", "lora"], "lambdas": [0.001], **settings}
    gate = {"settings": settings, "actions": actions}
    gate |= {"weights": weights or {"clean": 1, "shifted": 1}, "shifted": ["shifted"]}
    gate |= {"scores": [{"name": "g:score", "config": "default", "first_pass": "prompt"}]}
    return {"gates": {"g": gate}}


def replayed(frame, manifest=None, on_failure="zero", **analysis):
    """Only the gates' part of the analysis."""
    manifest = (manifest or with_gate()) | {"on_failure": on_failure}
    manifest = manifest_of(manifest, **{"proxy": {}, **analysis})
    study = AnalysedLog(completed(Log(frame, "log"), manifest.analysis), manifest)
    gates, tables = study.gates, {table.name: table.rows(study) for table in TABLES}
    words = {"boards": gate_boards(gates, tables), "cautions": list(gate_cautions(gates, tables))}
    return SimpleNamespace(replays=gates.replays, files=gates.files, tables=tables, **words)


def row_of(found, table="gate", **where):
    (row,) = [r for r in found.tables[table] if all(r[k] == v for k, v in where.items())]
    return row


def choices(found):
    return pd.read_csv(io.StringIO(found.files["gates/g.csv"]))


@pytest.fixture(scope="module")
def whole():
    manifest = with_gate(lambdas=[0.001, 1], mean_budgets=[15], hard_budgets=[25, 5])
    return Analysed(gate_log(), manifest, proxy={}, costs=["tokens"], targets=[0.5])


def test_the_gate_beats_the_best_fixed_policy_where_tasks_differ(whole):
    log = gate_log().query("split == 'test'").groupby(["task", "method"])["utility"].mean()
    at = {"lambda": 0.001}
    gate, best = whole.row("gate", kind="gate", **at), whole.row("gate", best_fixed=True, **at)
    # The prompt's pass serves the score too, and the adapter pays for it on top.
    assert (gate["cost"], gate["share_tuned"]) == pytest.approx(((10 + 30) / 2, 0.5))
    assert gate["loss"] == pytest.approx(1 - (log["clean", "icl"] + log["shifted", "lora"]) / 2)
    assert (best["method"], best["config"], best["cost"]) == ("lora", "default", 20)
    assert gate["objective"] == pytest.approx(gate["loss"] + 0.02)
    assert gate["gap_to_best_fixed"] == pytest.approx(gate["objective"] - best["objective"])
    assert (gate["n"], gate["guarantee"]) == (60, "finite_sample")
    assert gate["verdict"] == "undecided"
    assert gate["gap_lo"] < gate["approx_t_lo"] < gate["approx_t_hi"] < 0 < gate["gap_hi"]
    optimist = whole.row("gate", policy="oracle", **at)
    share = gate["gap_to_best_fixed"] / optimist["gap_to_best_fixed"]
    assert gate["share_of_oracle_gain"] == pytest.approx(share)
    assert optimist["objective"] < whole.row("gate", policy="split-half oracle", **at)["objective"]
    more = replayed(gate_log(episodes=int(1.3 * gate["episodes_to_decide"])))
    assert row_of(more, kind="gate")["verdict"] == "better"
    assert "At lambda 0.001, the gate is surely better" in more.boards[0].headline


def test_a_gates_gaps_hold_together_over_its_lambdas():
    log, lambdas = gate_log(), [0.001, 0.002, 0.003, 0.004, 0.005]
    swept = row_of(replayed(log, with_gate(lambdas=lambdas)), kind="gate", **{"lambda": 0.001})
    plain, strict = (row_of(replayed(log, confidence=c), kind="gate") for c in (0.95, 0.99))
    assert plain["gap_hi"] < swept["gap_hi"] == pytest.approx(strict["gap_hi"])


def test_a_regression_gate_reads_its_score_only_where_that_pays():
    found = replayed(gate_log(600), with_gate(kind="regression", lambdas=[0.001, 1]))
    pays, idle = (row for row in found.tables["gate"] if row["kind"] == "gate")
    assert (pays["verdict"], pays["scores"], pays["cost"]) == (
        "better",
        "g:score",
        pytest.approx(20),
    )
    assert pays["share_of_split_half_gain"] > 0.8
    assert (idle["verdict"], idle["scores"], idle["rule"]) == ("same", "", "always icl")
    assert choices(found).groupby("gate_config")["score"].count().tolist() == [1200, 0]


def test_a_regression_gate_that_reads_no_score_is_the_best_fixed_mixture():
    manifest = with_gate(kind="regression", lambdas=[], mean_budgets=[15])
    gate = row_of(replayed(gate_log(20).assign(shift_score=1.0), manifest), kind="gate")
    assert gate["verdict"] == "same" and gate["rule"].startswith("at random, 50.0%: always lora")


@pytest.mark.parametrize("kind", ["regression", "threshold"])
def test_where_all_episodes_are_alike_a_gate_claims_no_gain(kind):
    """The actions tie at the middle lambda, and the score and every loss are noise."""
    log = gate_log(300)
    for seed in range(2):
        rng = np.random.default_rng(seed)
        halves = rng.binomial(5, np.where(log["method"] == "lora", 0.75, 0.7), (2, len(log))) / 5
        log[["utility_even", "utility_odd"]], log["utility"] = halves.T, halves.mean(axis=0)
        log["shift_score"] = rng.normal(size=len(log))
        found = replayed(log, with_gate(kind=kind, lambdas=[0, 0.005, 0.1]))
        verdicts = [row["verdict"] for row in found.tables["gate"] if row["kind"] == "gate"]
        assert "better" not in verdicts and "surely better" not in found.boards[0].headline
        assert kind == "threshold" or verdicts[::2] == ["same", "same"]


@pytest.mark.parametrize(
    ("cost", "settings", "guarantee"),
    [
        ("tokens", {}, "approximate"),
        ("tokens", {"cap": 2000}, "finite_sample"),
        ("seconds", {"cap": 2000}, "approximate"),
    ],
)
def test_a_sweep_of_lambda_has_one_rule(cost, settings, guarantee):
    log = gate_log().assign(shard=lambda rows: rows["episode"] // 10)
    log["tokens_infer"] += np.random.default_rng(0).integers(5, size=len(log))
    log["tokens"] = log["tokens_adapt"] + log["tokens_infer"]
    log = log.rename(columns=lambda name: name.replace("tokens", cost))
    found = replayed(log, with_gate(cost=cost, lambdas=[0, 1e-9, 1e-5]), costs={cost: settings})
    free, nearly, _ = rows = [row for row in found.tables["gate"] if row["kind"] == "gate"]
    # A lambda that prices nothing must not turn a betting interval into a far narrower t interval.
    for column in ("gap_lo", "gap_hi", "objective_lo", "objective_hi", "episodes_to_decide"):
        assert nearly[column] == pytest.approx(free[column], abs=1e-4)
    assert {(row["verdict"], row["guarantee"]) for row in rows} == {("undecided", guarantee)}
    assert all(row["approx_t_hi"] < 0 for row in rows)


def test_a_measured_cost_decides_a_gap_with_the_episodes_that_it_asks_for():
    def gates(episodes):
        log = gate_log(episodes)
        log["tokens"] += np.random.default_rng(0).integers(5, size=len(log))
        found = replayed(log, with_gate(cost="tokens", lambdas=[1e-5, 1]))
        return [row for row in found.tables["gate"] if row["kind"] == "gate"]

    tunes, never = gates(60)
    assert gates(int(1.3 * tunes["episodes_to_decide"]))[0]["verdict"] == "better"
    # It takes the best fixed policy's action, and so differs only by its score's cost.
    assert (never["share_tuned"], never["verdict"]) == (0, "worse")


def test_verify_holds_an_older_folder_only_to_the_rules_that_still_stand(tmp_path):
    log, config, out = tmp_path / "log.csv", tmp_path / "gates.yaml", tmp_path / "out"
    gate_log(4).to_csv(log, index=False)
    config.write_text("gates: {g: {actions: [icl, lora], lambdas: 0.001}}")
    analyze(log, out, config, tables_only=True)
    table, manifest = pd.read_csv(out / "tables/gate.csv"), out / "manifest.json"
    table.assign(gap_lo=-9, objective=0.1).to_csv(out / "tables/gate.csv", index=False)
    older = {"written_by": "an older one", "tables_version": 1}
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | older))
    found = verify(out)
    of_gates = (text for text in found.checks[-1].mismatches if text.startswith("tables/gate"))
    assert {text.split()[1] for text in of_gates} == {"objective"}
    assert any("corrected since" in text for text in found.unchecked)


def test_each_config_of_a_gate_is_ranked_and_its_score_is_not(whole):
    assert set(whole["points"]["method"]) == {"icl", "lora", "g"}
    clean, shifted = whole.rows("points", config="lambda=0.001")
    assert (clean["tokens"], clean["tokens_adapt"], clean["tokens_infer"]) == (125, 105, 20)
    assert (shifted["tokens"], shifted["proxy"]) == (910 + 105, 30)


def test_no_cost_of_a_gate_is_exact_though_its_actions_are():
    found = Analysed(gate_log(8), with_gate(), proxy={}, costs={"tokens": {"exact": True}})
    guarantees = found["points"].groupby("method")["tokens_guarantee"].agg(set).to_dict()
    assert guarantees == {"g": {"approximate"}, "icl": {"finite_sample"}, "lora": {"finite_sample"}}


def test_a_gate_pays_once_for_each_index_and_training():
    def job(*methods):
        serves = [(task, method, "default") for task in UTILITY for method in methods]
        facts = {"label": "", "episodes": 0, "artefact": "", "error": None, "jobs": 1}
        return facts | {"costs": {"tokens": 7}, "serves": serves}

    log = gate_log(4)
    log["tokens_offline"] = log["method"].map({"icl": 7, "lora": 14, "g:score": 0})
    jobs = {"index": job("icl", "lora"), "start": job("lora"), "unused": job("other")}
    found = Analysed(log, with_gate() | {"trainings": jobs}, proxy={}, costs=["tokens"])
    paid = found.row("one_off_costs", task="clean", method="g", cost="tokens")["offline"]
    assert paid == 14 + log.query("split == 'dev'")["tokens"].sum()


def test_budgets_and_warnings(whole):
    hard = whole.row("gate", kind="gate", budget=25)
    assert (hard["share_tuned"], hard["over_budget"]) == (0, 0)
    assert whole.row("gate", best_fixed=True, budget=25)["method"] == "lora"
    assert not any(row["feasible"] for row in whole.rows("gate", budget=5))
    assert whole.row("gate", kind="gate", budget=15)["cost"] == pytest.approx(15, abs=2)
    assert whole.row("gate", best_fixed=True, budget=15)["method"] == "icl; lora"
    assert "never tunes at lambda 1, and at hard budget 25." in whole.remarks
    assert "keeps on dev to the hard budget 5." in whole.remarks


def test_an_undecided_gap_says_what_would_decide_it(whole):
    [board], gate = whole.summary.gates, whole.row("gate", kind="gate", **{"lambda": 0.001})
    times = gate["episodes_to_decide"] / 60
    assert (
        board.notes[0] == f"At lambda 0.001, about {times:.2g} times as many episodes would decide."
    )


def test_an_analytic_gate_states_its_closed_forms():
    log = gate_log(10).assign(proxy_retrieved=lambda f: 10 * (f["method"] == "icl"))
    plain = log[log["method"] == "icl"].assign(method="plain", proxy_retrieved=0, utility=0.1)
    log = pd.concat([log, plain.assign(proxy_demonstrations=0)], ignore_index=True)
    manifest = with_gate(kind="analytic", actions=["icl", "lora", "plain"])
    manifest["gates"]["g"]["actions"] = [
        {"name": name, "config": "default"} for name in ("icl", "lora", "plain")
    ]
    found = replayed(log, manifest)
    c = found.replays[0].frozen().rule("lambda=0.001").constants
    # An example costs alpha + gamma = 1.5, and a rank beta s = 5.
    best_l, best_r = (c.estimation / 0.0015) ** 0.5 - 10, (c.tuned_shift / 0.005) ** 0.5
    tau = (c.estimation / 20 + 0.001 * (20 - 15)) / (c.shift - c.tuned_shift / 4)
    assert found.boards[0].answers[2].sentences == [
        f"At lambda 0.001: L* = {best_l:.3g}; r* = {best_r:.3g} sqrt(u); "
        f"lora beats icl where u is over {tau:.3g}."
    ]


def test_the_details_add_up(whole):
    for gate in whole.rows("gate", kind="gate", feasible=True):
        aim = {name: gate[name] for name in ("lambda", "budget")}
        assert sum(r["cost"] for r in whole.rows("gate_costs", **aim)) == pytest.approx(
            gate["cost"]
        )
        tuned = whole.row("gate_actions", method="lora", **aim)["share"]
        assert tuned == pytest.approx(gate["share_tuned"])
    assert whole.row("gate_scores", split="test")["auc_shifted"] == pytest.approx(1)
    assert whole.row("gate_strata", severity=1, policy="g", **{"lambda": 0.001})["cost"] == 30
    dearer = whole.row("gate_weights", weight="beta", factor=2, **{"lambda": 0.001})
    before = whole.row("gate", kind="gate", **{"lambda": 0.001})["objective"]
    assert dearer["objective"] == pytest.approx(before + 0.001 * 20 / 2)


def test_the_figures(whole):
    plots = {plot.name: plot for plot in whole.summary.plots}
    kinds = [
        "lambda",
        "mean_budget",
        "hard_budget",
        "frontier",
        "actions",
        "costs",
        "severity",
        "weights",
    ]
    assert {name for name in plots if "gate" in name} == {f"gate-g-{kind}" for kind in kinds}
    assert {"utility-severity", "phases-clean"} <= plots.keys()
    with house_style():
        figure = plot_figure(plots["gate-g-lambda"], whole.summary.methods)
    drawn = [line.get_ydata().tolist() for line in figure.axes[0].lines]
    assert [row["objective"] for row in whole.rows("gate", policy="g", aim="lambda")] in drawn


def test_where_no_action_tunes_the_figures_show_the_cost_instead():
    log = gate_log().assign(proxy_steps=0)
    tables = replayed(log, with_gate(cost="tokens", lambdas=[1e-5])).tables
    pane = next(p for p in gate_plots(tables, 0.95) if p.name == "gate-g-severity").panes[1]
    # The score's 105, and then `icl`'s 20 more or all 910 of `lora`.
    assert pane.y == "Mean cost per episode (tokens)"
    assert pane.series[0].y == pytest.approx([125, 1015])


@pytest.mark.parametrize(
    "kind",
    [
        {"kind": "regression"},
        {"kind": "threshold"},
        {"kind": "analytic"},
        {"kind": "pac_bayes", "variance": 5},
    ],
)
def test_changing_test_labels_changes_no_choice(kind):
    log, manifest = gate_log(30), with_gate(mean_budgets=[25], hard_budgets=[30], **kind)
    before, columns = replayed(log, manifest), ["utility", "utility_even", "utility_odd"]
    assert set(choices(before)["method"]) == {"icl", "lora"}
    log.loc[log["split"] == "test", columns] = 1 - log[columns]
    after = replayed(log, manifest)
    assert after.files == before.files
    assert after.tables["gate"] != before.tables["gate"]
    frozen = FrozenGate.model_validate_json(before.files["gates/g.json"])
    for row in choices(before).itertuples():
        seen = {"seed": row.episode, "support_size": 10, "fits": [(None, None), (0.2, 1.0)]}
        action = frozen.choose(row.gate_config, scores={0: row.score}, **seen)
        assert frozen.actions[action].name == row.method


def test_the_gate_cannot_see_the_task_and_follows_their_weights():
    log = gate_log(20)
    log["shift_score"] = log["shift_score"] * 0
    assert set(choices(replayed(log))["method"]) == {"lora"}
    mostly_clean = replayed(log, with_gate({"clean": 20, "shifted": 1}))
    assert set(choices(mostly_clean)["method"]) == {"icl"}


def test_a_gate_fails_where_its_score_does():
    log = gate_log(20)
    broken = log.eval("method == 'g:score' and split == 'test' and episode < 5")
    log.loc[broken, "status"] = "error"
    zero, excluded = (replayed(log, on_failure=rule) for rule in ("zero", "exclude"))
    gate, rest = row_of(zero, kind="gate"), row_of(excluded, kind="gate")
    assert (gate["n"], rest["n"]) == (20, 15)
    assert gate["loss"] == pytest.approx(0.25 + 0.75 * rest["loss"])
    assert gate["cost"] == pytest.approx(0.25 * 10 + 0.75 * 20)
    assert choices(zero)["method"].isna().sum() == 10
    assert "The gate 'g' lacks 10 scores, and fails wherever it needs one." in zero.cautions


def test_repeats_are_averaged_and_rounds_are_the_unit():
    log = gate_log(20).assign(repeat=0)
    once = row_of(replayed(log), kind="gate")
    again = log.query("split == 'test' and episode < 4").assign(repeat=1)
    twice = row_of(replayed(pd.concat([log, again], ignore_index=True)), kind="gate")
    for column in ("n", "objective", "gap_lo", "gap_hi"):
        assert twice[column] == pytest.approx(once[column])
    assert row_of(replayed(log.assign(round=log["episode"] // 4)), kind="gate")["n"] == 5


@pytest.mark.slow
def test_the_gaps_intervals_cover_where_tasks_share_every_draw():
    manifest = manifest_of(with_gate({"clean": 3, "shifted": 1}, lambdas=[0.002]), proxy={})
    log, gate = completed(Log(gate_log(100), "log"), manifest.analysis), manifest.gates["g"]
    splits = [GateRuns.of(log, gate, split, list(gate.weights)) for split in ("dev", "test")]
    draw = log.frame["episode"].astype(int) + 100 * (log.frame["split"] == "test")
    task, action = (log.frame.eval(q).to_numpy(int) for q in ("task != 'clean'", "method != 'icl'"))
    loss, weights = np.array([[0.15, 0.2], [0.65, 0.3]]), np.array([0.75, 0.25])
    gated, fixed = (loss + 0.002 * np.array(costs) for costs in ([10, 30], [10, 20]))
    rng, covered = np.random.default_rng(1), []
    for _ in range(300):
        utility = (rng.random((200, 10))[draw] > loss[task, action, None]).mean(axis=1)
        frame = log.frame.assign(utility=utility, shift_score=rng.normal(size=200)[draw] + 2 * task)
        replay = GateReplay("g", log, *(replace(s, frame=frame) for s in splits), manifest.analysis)
        ((aim, own),), (rival,) = replay.gate.items(), replay.best_fixed.values()
        over = ndtr(np.array([0, 2]) - own.rule.tau)
        mixed = over * gated[:, own.rule.above] + (1 - over) * gated[:, own.rule.below]
        truth, gap = weights @ (mixed - fixed[:, rival.rule.action]), replay.gap(aim, own, rival)
        intervals = gap.interval(0.05), approximate_interval(gap, 0.05)
        covered.append([low <= truth <= high for low, high in intervals])
    betting, approximate = np.mean(covered, axis=0)
    assert betting >= 0.95 and approximate >= 0.92


def noisy_tokens(episodes, seed=0):
    """The score tells the tasks apart only mostly, and a higher one goes with a dearer episode."""
    log, rng = gate_log(episodes, seed), np.random.default_rng(seed)
    draw = rng.normal(size=episodes)[log["episode"]]
    log["shift_score"] += 0.2 * draw
    log["tokens_infer"] += 20 * (draw + 5) * (log["method"] != "g:score")
    return log.assign(tokens=log["tokens_adapt"] + log["tokens_infer"])


def test_episodes_that_were_not_metered_sharpen_a_gap():
    log, manifest = noisy_tokens(600), with_gate(cost="tokens", lambdas=[2e-4], hard_budgets=[2e3])
    logs = log, cut(log, metered=30), log[log["episode"] < 30]
    found = [replayed(own, manifest, costs=["tokens"]) for own in logs]
    whole, part, few = (row_of(own, kind="gate", aim="lambda") for own in found)
    assert (part["n"], part["guarantee"], part["verdict"]) == (600, "approximate", "better")
    assert few["verdict"] == "undecided"
    assert part["gap_hi"] - part["gap_lo"] < 1.1 * (whole["gap_hi"] - whole["gap_lo"])
    assert part["cost_lo"] < whole["cost"] < part["cost_hi"]
    assert part["objective"] == pytest.approx(part["loss"] + 2e-4 * part["cost"])
    rows = {name: pd.DataFrame(own) for name, own in found[1].tables.items()}
    parts, tasks = (rows[name].query("aim == 'lambda'") for name in ("gate_costs", "gate_strata"))
    assert parts["cost"].sum() == pytest.approx(part["cost"])
    assert tasks.query("policy == 'g'")["cost"].mean() == pytest.approx(part["cost"])
    fixed = log.query("split == 'test' and method == 'lora' and episode < 30")["tokens"].mean()
    assert row_of(found[1], policy="lora", aim="lambda")["cost"] == pytest.approx(fixed)
    assert rows["gate_scores"]["cost"].tolist() == pytest.approx([105, 105])


@pytest.mark.parametrize("settings", [{"exact": True}, {"cap": 2000}])
def test_a_bounded_cost_keeps_its_guarantee_where_few_episodes_are_metered(settings):
    log, manifest = gate_log(200), with_gate(cost="tokens", lambdas=[1e-5])
    whole, part = (
        row_of(replayed(own, manifest, costs={"tokens": settings}), kind="gate")
        for own in (log, cut(log, metered=10))
    )
    assert (part["guarantee"], part["cost"]) == ("finite_sample", pytest.approx(whole["cost"]))
    assert (part["gap_lo"] == pytest.approx(whole["gap_lo"])) == ("exact" in settings)


def test_a_gate_has_costs_only_where_every_action_has():
    log = gate_log(20)
    log = pd.concat([cut(log[log["method"] == "icl"], metered=5), log[log["method"] != "icl"]])
    manifest = manifest_of(with_gate(), proxy={})
    log = Log(log.fillna({"metered": True}).astype({"metered": bool}).reset_index(), "log")
    rows = AnalysedLog(completed(log, manifest.analysis), manifest).log.frame.query("method == 'g'")
    first = rows["episode"].astype(int) < 5
    for column in ("tokens", "tokens_adapt", "tokens_infer"):
        assert rows[column].notna().equals(first)
    assert rows["metered"].equals(first) and rows["proxy"].notna().all()


def test_a_ranked_gate_pays_for_an_action_that_no_metered_episode_took():
    log, manifest = gate_log(100), manifest_of(with_gate(), proxy={}, costs=["tokens"])
    log.loc[(log["split"] == "test") & (log["episode"] < 10), "shift_score"] *= 0

    def tokens(frame):
        study = AnalysedLog(completed(Log(frame, "log"), manifest.analysis), manifest)
        [panel] = [own for own in study.panels if own.task == "shifted"]
        return next(entry.costs["tokens"] for entry in panel.entries if entry.method == "g")

    few = tokens(cut(log, metered=10))
    assert few.size == 10
    assert few.value == pytest.approx(tokens(log).value) == 0.1 * 125 + 0.9 * 1015


def test_a_gate_is_not_better_for_spending_more_than_its_budget():
    log, manifest = gate_log(300), with_gate(lambdas=[], mean_budgets=[20])
    assert row_of(replayed(log, manifest), kind="gate")["verdict"] == "better"
    log.loc[(log["split"] == "test") & (log["episode"] % 4 == 0), "shift_score"] += 1
    found = replayed(log, manifest)
    gate = row_of(found, kind="gate")
    assert gate["gap_hi"] < 0 and gate["cost_lo"] > 20 and gate["verdict"] == "overspent"
    assert "exceeds the budget on test" in found.boards[0].headline


def test_with_nothing_metered_only_a_gate_on_the_proxy_is_left():
    log = gate_log(20)
    assert replayed(cut(log, metered=0)).tables["gate"] == replayed(log).tables["gate"]
    [caution] = replayed(cut(log, metered=0), with_gate(cost="tokens")).cautions
    assert "too few episodes were metered" in caution


def test_an_action_caps_the_gate_and_a_reference_does_not():
    log = gate_log(40).assign(round=lambda rows: rows["episode"] // 4)
    assert row_of(replayed(cut(log, episodes={"lora": 22})), kind="gate")["n"] == 5
    full = log.query("method == 'lora' and episode < 8").assign(method="full", utility=1.0)
    manifest = with_gate()
    manifest["gates"]["g"]["references"] = [{"name": "full", "config": "default"}]
    found = replayed(pd.concat([log, full], ignore_index=True), manifest)
    assert row_of(found, kind="gate") == row_of(replayed(log), kind="gate")
    lora = log.query("method == 'lora' and episode < 8 and split == 'test'")["utility"].mean()
    reference = row_of(found, reference=True)
    assert (reference["n"], reference["gap_to_best_fixed"]) == (2, pytest.approx(lora - 1))


def test_after_a_race_a_gates_bounds_hold_at_any_time():
    log, raced = gate_log(100), with_gate() | {"tasks": {"clean": {"raced": True}}}
    fixed, after = (row_of(replayed(log, own), kind="gate") for own in (with_gate(), raced))
    anytime = row_of(replayed(log, interval="anytime"), kind="gate")
    assert after["gap_hi"] == pytest.approx(anytime["gap_hi"]) != pytest.approx(fixed["gap_hi"])


def test_an_unknown_cost_leaves_the_gate_out_and_says_so():
    log = gate_log(5)
    log.loc[log["method"] == "lora", "tokens"] = np.nan
    found = replayed(log, with_gate(cost="tokens"))
    assert not found.replays
    assert "'tokens' is unknown for lora" in found.cautions[0]


def test_the_proxys_weights_are_fitted_on_dev_alone():
    log = gate_log(10)
    log["seconds"] = np.where(log["split"] == "dev", 1 + 0.3 * log["proxy_demonstrations"], 99)
    log = log[log["method"] != "lora"]
    zero_shot = log[log["method"] == "icl"].assign(method="bare", proxy_demonstrations=0, seconds=1)
    analysis = manifest_of(proxy={"fit": "seconds"}).analysis
    frame = completed(Log(pd.concat([log, zero_shot], ignore_index=True), "log"), analysis).frame
    assert frame.groupby("method")["proxy"].max().to_dict() == pytest.approx(
        {"bare": 0, "icl": 3, "g:score": 3}
    )


def test_analyze_follows_the_other_scores_of_its_config(tmp_path):
    log, config, out = tmp_path / "log.csv", tmp_path / "gates.yaml", tmp_path / "out"
    rows = gate_log(8)
    other = rows.query("method == 'g:score'").assign(method="g:score:geometry")
    pd.concat([rows, other.assign(shift_score=-other["shift_score"])]).to_csv(log, index=False)

    def aucs(other_scores):
        gate = {"actions": ["icl", "lora"], "lambdas": 0.001, "other_scores": other_scores}
        config.write_text(json.dumps({"analysis": {"costs": ["tokens"]}, "gates": {"g": gate}}))
        analyze(log, out, config, tables_only=True)
        table = pd.read_csv(out / "tables/gate_scores.csv")
        return table.query("split == 'test'")["auc_shifted"].tolist()

    assert aucs(["geometry"]) == [1, 0]
    with pytest.raises(UserError, match="no runs of the score 'influence'"):
        aucs(["influence"])


def test_analyze_replays_a_gate_on_any_log_and_verify_recomputes_it(tmp_path):
    log, config, out = tmp_path / "log.csv", tmp_path / "gates.yaml", tmp_path / "out"
    gate_log(8).drop(columns="severity").to_csv(log, index=False)
    study = {"analysis": {"costs": {"proxy": {"budgets": [15]}}, "targets": [0.5]}}
    study["gates"] = {"g": {"kind": "threshold", "actions": ["icl", "lora"], "lambdas": 0.001}}
    config.write_text(json.dumps(study))
    analyze(log, out, config, tables_only=True)
    table = pd.read_csv(out / "tables/gate.csv")
    assert table.query("kind == 'gate'")["cost"].item() == 25  # nothing is known to be shared
    assert FrozenGate.read(out / "gates/g.json").rule("lambda=0.001").above == 1
    table.assign(objective=0.1).to_csv(out / "tables/gate.csv", index=False)
    (out / "gates/g.json").write_text("{}")
    places = {text.split(":")[0].split()[0] for text in verify(out).checks[-1].mismatches}
    assert places == {"tables/gate.csv", "gates/g.json"}
    gate_log(8).query("split == 'test'").to_csv(log, index=False)
    with pytest.raises(UserError, match="A gate needs dev rows"):
        analyze(log, out, config, tables_only=True)
