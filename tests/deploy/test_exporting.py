"""What `export` chooses, fits, says and refuses."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from exports import contents, exported, planned
from project import TOPICS, tickets
from typer.testing import CliRunner

import carbonbench
from carbonbench.cli.app import app
from carbonbench.core.errors import UserError
from carbonbench.deploy.choosing import _config
from carbonbench.deploy.exporting import Options, export
from carbonbench.deploy.gate_choice import like_the_studys
from carbonbench.deploy.rows import TaskRows
from carbonbench.deploy.trimming import Probes
from carbonbench.methods.common.probabilities import fit_by_class, fit_temperature, probabilities
from carbonbench.policy.frozen import FrozenGate
from carbonbench.policy.rules import Threshold
from carbonbench.report import stages
from carbonbench.results.manifest import Manifest
from carbonbench.study.plan import own_store

SIMPLE = {"method": "simpleshot", "backbone": "tfidf"}
TRIVIAL = {"method": "trivial"}
QUICK = Options(holdout=False)


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.slow
def test_the_command_says_what_was_measured_and_what_the_folder_holds(project):
    project.study["methods"] = {"near": SIMPLE}
    log = project.run_jobs()
    stages.statistics(project.results)
    result = CliRunner().invoke(app, ["export", "results/study", "--out", "model"])
    assert result.exit_code == 0, result.output
    manifest = json.loads(Path("model/manifest.json").read_text())
    assert manifest["measured"]["value"] == pytest.approx(log.utility.mean())
    assert (manifest["rows"], manifest["classes"]) == (48, sorted(TOPICS))
    assert manifest["contains_examples"] is True
    for said in (result.output, " ".join(Path("model/README.txt").read_text().split())):
        assert "CONTAINS YOUR EXAMPLES: its vocabulary" in said
        assert f"Expected accuracy on new rows: {manifest['expected']['value']:.3f}" in said
        assert "all 48 distinct rows" in said and "3-way 2-shot" in said

    # A later run that did not finish leaves the results of another config under the same label.
    project.study["methods"]["near"] = SIMPLE | {"centre": "support"}
    planned(project)
    assert export(project.results, "near", Path("model"), options=QUICK).measured is None


def test_a_config_may_be_named_as_the_leaderboard_shows_it():
    labels = ["backbone=tfidf", "backbone=org/small", "backbone=a/big", "backbone=b/big"]
    assert [_config(name, labels) for name in ("tfidf", "small")] == labels[:2]
    with pytest.raises(UserError, match="Unknown config"):
        _config("big", labels)


def test_a_knob_that_is_left_out_has_its_default(project):
    grid = {"C": [10, 100], "class_weight": ["balanced", "none"]}
    planned(project, {"method": "linear_probe", "backbone": "tfidf", "grid": grid})
    manifest = export(project.results, None, Path("model"), "C=10", options=QUICK)
    assert manifest.config == "C=10, class_weight=none"
    with pytest.raises(UserError, match="Unknown config"):
        export(project.results, None, Path("model"), "class_weight=none")


def test_it_says_how_to_pass_several_columns(project):
    rows = [f"re {at},{text},{label}" for at, (text, label) in enumerate(tickets())]
    project.write("tickets.csv", "\n".join(["subject,text,label", *rows]))
    project.task["dataset"] = {"path": "tickets.csv", "input": ["subject", "text"]}
    said = str(exported(project, SIMPLE, holdout=False))
    assert said.endswith(r"make each text as '\n'.join([row['subject'], row['text']]).")
    model, row = carbonbench.load("model"), {"subject": "re 1", "text": "late parcel"}
    joined = model.scores(["\n".join(row.values())])
    np.testing.assert_array_equal(joined, model.scores(pd.DataFrame([row])))


def test_names_are_needed_only_where_there_are_several(project):
    project.study["tasks"]["other"] = project.task | {"ways": 2}
    project.study["methods"] = {
        "near": SIMPLE | {"grid": {"centre": ["none", "support"]}},
        "base": TRIVIAL | {"tasks": ["other"]},
    }
    planned(project)
    for names, message in [
        ((None, None, None), "--method is needed"),
        (("naer", None, None), "Did you mean 'near'"),
        (("near", None, None), "--task is needed"),
        (("near", None, "other"), "--config is needed: 'centre=none', 'centre=support'"),
        (("near", "centre=suport", "other"), "Did you mean 'centre=support'"),
        (("base", None, "tickets"), "Unknown task 'tickets'"),
    ]:
        with pytest.raises(UserError, match=message):
            export(project.results, names[0], Path("model"), *names[1:])
    assert not Path("model").exists()
    assert export(project.results, "base", Path("model")).task == "other"


def test_what_is_no_classifier_is_refused(project):
    project.study["methods"] = {"it": {"method": "feature_score", "backbone": "tfidf"}}
    with pytest.raises(UserError, match="predicts nothing"):
        exported(project)
    project.task["family"] = "generation"
    with pytest.raises(UserError, match="Only classifiers"):
        exported(project, TRIVIAL)
    project.study["tasks"] = {"it": {"simulator": "bottleneck"}}
    with pytest.raises(UserError, match="is simulated"):
        exported(project, {"method": "reduced_rank"})
    with pytest.raises(UserError, match="not a results folder"):
        export(Path("results"), None, Path("model"))


def test_a_method_that_needs_clients_is_refused(project):
    rows = [f"{at},{at % 7},{label}" for at, (_, label) in enumerate(tickets(30))]
    project.write("tickets.csv", "\n".join(["a,b,label", *rows]))
    project.task["federated"] = {"clients": 2}
    with pytest.raises(UserError, match="only on the federated track"):
        exported(project, {"method": "shared_means", "backbone": "identity"})
    assert "federated track" in " ".join(exported(project, TRIVIAL).differences)


def test_changed_data_is_used_only_on_request(project):
    planned(project, TRIVIAL)
    project.write_table([*tickets(), ("the app crashes", "bug")])
    with pytest.raises(UserError, match=r"data changed after the study ran.*--allow-changes"):
        export(project.results, None, Path("model"))
    manifest = export(project.results, None, Path("model"), options=Options(allow_changes=True))
    assert manifest.rows == 49 and "bug" in manifest.classes
    assert "data changed" in manifest.differences[-1]
    Path("tickets.csv").unlink()
    with pytest.raises(UserError, match="reads the study's data again"):
        export(project.results, None, Path("model"))


def test_it_works_from_another_directory(project, monkeypatch):
    planned(project, TRIVIAL)
    (project.folder / "away").mkdir()
    monkeypatch.chdir("away")
    export(Path("../results/study"), None, Path("a b/it's"))
    assert carbonbench.load("a b/it's").classes == sorted(TOPICS)
    assert [path.name for path in Path().iterdir()] == ["a b"]


def test_a_copy_of_the_results_exports_where_the_data_is(project, monkeypatch):
    planned(project, TRIVIAL)
    copy = shutil.copytree(project.results, project.folder / "backup" / "results" / "study")
    assert export(copy, None, Path("model")).rows == 48
    monkeypatch.chdir("backup")
    with pytest.raises(UserError, match=r"data again.*backup\..*where the data is"):
        export(copy, None, Path("model"))
    for name in ("records/jobs.jsonl", "tables/points.csv", "summary.json"):
        project.write(copy / name, "damaged")
    with pytest.raises(UserError, match=r"jobs\.jsonl is missing or damaged"):
        export(copy, None, Path("model"))
    (copy / "manifest.json").write_text(Manifest(name="study").model_dump_json())
    own_store(copy).write("plan", {"of": "another version"})
    with pytest.raises(UserError, match="with its hidden files"):
        export(copy, None, Path("model"))


def test_it_replaces_only_an_earlier_export_and_only_whole(project, monkeypatch):
    exported(project, TRIVIAL)
    with_notes = project.write("model/notes.txt", "mine").parent
    for taken in ("tickets.csv", "tickets.csv/a", "results", ".", with_notes):
        before = files(".")
        with pytest.raises(UserError, match="Nothing was changed"):
            export(project.results, None, Path(taken))
        assert files(".") == before
    Path("model/notes.txt").unlink()
    before = files(".")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Probes, "check_loading", interrupt)
        export(project.results, None, Path("model"), options=Options(shots=1))
    assert files(".") == before and not list(Path().glob(".partial*"))
    Path("model/state.safetensors").write_bytes(b"damaged")
    assert export(project.results, None, Path("model"), options=Options(shots=2)).rows == 8
    assert carbonbench.load("model").manifest.rows == 8 and not list(Path().glob(".partial*"))


def interrupt(*_):
    raise KeyboardInterrupt


def test_a_shifted_task_is_fitted_clean_and_a_split_one_whole(project):
    exported(project, SIMPLE, "clean", holdout=False)
    project.task.update(shift={"typos": 0.5, "labels": "permuted"}, regime="cross_label", ways=2)
    manifest = exported(project, holdout=False)
    assert "typos 0.5, permuted class names" in " ".join(manifest.differences)
    texts = ["refund my invoice", "parcel is late"]
    shifted, clean = carbonbench.load("model"), carbonbench.load("clean")
    assert shifted.predict(texts) == ["billing", "shipping"]
    np.testing.assert_array_equal(shifted.scores(texts), clean.scores(texts))


def test_examples_stay_in_the_state_only_on_request(project):
    text = tickets()[0][0].encode()
    assert not exported(project, TRIVIAL).contains_examples and text not in contents("model")
    assert exported(project, keep_examples=True).contains_examples and text in contents("model")


@pytest.mark.parametrize(("tau", "action"), [(-1e9, "above"), (1e9, "below")])
def test_a_gate_decides_once_and_the_folder_holds_its_action(tau, action, project):
    project.task["dev_episodes"] = 2
    project.write_table(tickets(20))
    project.study["methods"] = {"below": SIMPLE, "above": SIMPLE | {"method": "ridge"}}
    project.study["gates"] = {"g": {"actions": ["below", "above"], "lambdas": [1], "score": "loo"}}
    members = planned(project).gates["g"].model_dump(include={"scores", "actions"})
    rules = {"lambda=1": Threshold(tau=tau, below=0, above=1)}
    gate = FrozenGate(name="g", kind="threshold", cost="proxy", rules=rules, **members)
    project.write("results/study/gates/g.json", gate.model_dump_json())
    scores = {"method": "g:score", "split": ["dev", "dev", "test"], "shift_score": [5.0, 6.0, 0.0]}
    pd.DataFrame(scores).assign(config="default").to_parquet(project.results / "episodes.parquet")
    manifest = export(project.results, "g", Path("gate"), options=QUICK)
    export(project.results, action, Path("alone"), options=QUICK)
    assert manifest.gate.method == action and f"took {action}" in contents("gate").decode("latin-1")
    assert (manifest.gate.votes, manifest.gate.supports) == (15, 15)
    assert "from 5 to 6 when it was calibrated, so this choice is an extrapolation" in str(manifest)
    shutil.rmtree("results")
    gated, alone = (carbonbench.load(name).scores(["late parcel"]) for name in ("gate", "alone"))
    np.testing.assert_array_equal(gated, alone)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_the_temperature_recovers_true_probabilities_at_any_scale(scale):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(4000, 5))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(scale * logits, truth) == pytest.approx(scale, rel=0.05)


def test_scores_that_ignore_the_class_shares_are_calibrated_for_rare_and_common_wins():
    rng, sizes = np.random.default_rng(0), np.array([80, 5, 5, 5, 5])
    scores = 2 * rng.normal(size=(4000, 5))
    truth = (scores + np.log(sizes) + rng.gumbel(size=scores.shape)).argmax(axis=1)
    alike, wins = fit_temperature(scores, truth), scores.argmax(axis=1)
    by_class = fit_by_class(scores, truth, np.full(4000, 1 / 4000), sizes, alike)
    for own in (wins == 0, wins > 0):
        right = np.mean((wins == truth)[own])
        claimed, plain = (probabilities(scores[own], t).max(axis=1) for t in (by_class, alike))
        assert abs(claimed.mean() - right) < 0.06 < 0.1 < abs(plain.mean() - right)
    assert (probabilities(scores, by_class).argmax(axis=1) == wins).all()


def test_a_bare_label_gets_its_held_out_accuracy_and_never_certainty():
    scores, truth = np.eye(4)[np.arange(200) % 4], np.arange(200) % 4
    assert probabilities(scores, fit_temperature(scores, truth)).max() == pytest.approx(201 / 202)
    truth[:50] = (truth[:50] + 1) % 4
    shares = probabilities(scores, fit_temperature(scores, truth))
    assert shares.max() == pytest.approx(0.75, abs=0.01)


def test_held_out_accuracy_is_not_that_of_the_fitted_rows(project):
    """The labels are noise, which character n-grams can learn by heart."""
    labels = np.random.default_rng(0).permutation([label for _, label in tickets()])
    rows = [(f"{at * 7919:x} {at * 104729:x}", label) for at, label in enumerate(labels)]
    project.write_table(rows)
    manifest, model = exported(project, SIMPLE), carbonbench.load("model")
    assert model.predict([text for text, _ in rows]) == list(labels)
    expected = manifest.expected
    assert manifest.held_out.rows == 48 and expected.lo < 0.25 < expected.hi
    assert expected.source == "export" and "under half right in 4 of 4" in expected.sentences[1]


def test_fewer_rows_keep_the_class_shares_and_so_the_probabilities(project):
    project.write_table([(f"row {n}", "other" if n % 4 else f"c{n % 3}") for n in range(240)])
    manifest = exported(project, TRIVIAL, shots=90)
    assert (manifest.rows, manifest.expected.value) == (120, pytest.approx(0.75))
    assert carbonbench.load("model").predict_proba(["x"]).max() == pytest.approx(0.75, abs=0.01)


def test_a_hold_out_keeps_groups_whole_and_skips_what_was_seen(project):
    rows = [f"{text},{label},{at // 2}" for at, (text, label) in enumerate(tickets())]
    project.write("tickets.csv", "\n".join(["text,label,user", *rows, "alone,rare,x"]))
    project.task.update(dataset={"path": "tickets.csv", "group": "user"}, small_classes="skip")
    rows = TaskRows(planned(project, TRIVIAL).tasks["tickets"], 0, None)
    seen = next(item for item in rows.items if item.label == "login")
    units = [[rows.items[at] for at in unit] for fold in rows.folds([seen]) for unit in fold]
    assert len(units) == 23 and all(a.unit == b.unit != seen.unit for a, b in units)


def test_a_gate_chooses_on_supports_of_the_shape_that_it_was_calibrated_on(project):
    project.task |= {"ways": 2, "shots": 3, "unlabelled": 1}
    project.write_table(tickets(20))
    task = project.plan().tasks["tickets"]
    rows = TaskRows(task, 0, None)
    whole, supports = rows.support, list(like_the_studys(rows, task.draws["test"].sampling, 0))
    names = dict(zip(whole.inputs, (whole.classes[at] for at in whole.labels), strict=True))
    assert len({tuple(own.inputs) for own in supports}) == 15
    for own in supports:
        assert own.labels == [0, 0, 0, 1, 1, 1] and len({*own.inputs, *own.unlabelled}) == 8
        assert [names[text] for text in own.inputs] == [own.classes[at] for at in own.labels]
