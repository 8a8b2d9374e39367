"""`extends`, and whether a study is still the suite."""

import json
from pathlib import Path

import pytest

from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.core.store import Store
from carbonbench.study import reading
from carbonbench.study.grid import expand
from carbonbench.study.planner import make_plan
from carbonbench.study.reading import SUITES, read_config, read_study
from carbonbench.study.suites import standing


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def extended(text, base="suite/v1", name="mine.yaml"):
    Path(name).write_text(f"extends: {base}\n{text}")
    file = read_config(Path(name))
    return (study := read_study(file)), standing(file, study)


@pytest.mark.parametrize("name", SUITES)
def test_a_suite_never_changes(name):
    file = read_config(Path(name))
    assert digest(file.data) == SUITES[name], "Leave it, and add the next version."
    assert standing(file, read_study(file)).label == f"{name}, official"


def test_a_shipped_study_is_found_from_any_folder_unless_that_has_its_own():
    path = Path("config/studies/simulator.yaml")
    assert extended("", base=path)[0].tasks == read_study(read_config(path)).tasks
    path.parent.mkdir(parents=True)
    path.write_text("seed: 3")
    assert read_config(path).data == {"seed": 3}


def test_the_second_suite_races_and_caps_what_runs_a_model(project):
    study, suite = extended("methods: {mine: {method: ridge}}", base="suite/v2")
    assert (suite.label, study.protocol.metered) == ("suite/v2, official", 100)
    assert {task.race.max for task in study.tasks.values()} == {6144}
    assert extended("protocol: {metered: all}", base="suite/v2")[1].changes == ["protocol.metered"]
    # Its caps, on a task and a method that need no download.
    project.task["episodes"] = study.tasks["text_in_domain"].episodes.model_dump()
    project.study["methods"] = {
        name: {"method": "mine.py:Guess", "episodes": study.methods[name].episodes}
        for name in ("ridge", "protonet")
    }
    assert [run.episodes for run in project.plan().runs] == [6144, 600]


def test_the_suite_has_each_regime_and_the_full_grids():
    study, _ = extended("")
    regimes = ("in_domain", "cross_label", "cross_domain")
    assert {name: task.regime for name, task in study.tasks.items()} == {
        f"{modality}_{regime}": regime
        for modality in ("text", "image", "audio")
        for regime in regimes
    }
    sizes = {name: len(expand(study.methods[name])) for name in ("maml", "ia3", "lora", "icl")}
    assert (study.name, sizes) == ("mine", {"maml": 3, "ia3": 4, "lora": 16, "icl": 21})


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("methods: {mine: {method: ridge, backbone: tfidf}}", []),
        ("hardware: {name: cluster}\ncarbon: {pue: 1.4}\nname: other", []),
        ("seed: 0\nmethods: {lora: }\nprotocol:", []),
        ("hardware: {device: cpu, precision: fp32, sensor: model}", []),
        ("hardware: {gpu_model: NVIDIA A100*, precision: bf16}", []),
        ("hardware: {device: cpu, precision: bf16}", ["hardware.precision"]),
        ("hardware: {gpu_model: NVIDIA A100*, precision: fp32}", ["hardware.precision"]),
        ("hardware: {cpu_watts: 0.1}", ["hardware.cpu_watts"]),
        ("hardware: {idle_watts: {gpu: 300}}", ["hardware.idle_watts.gpu"]),
        ("seed: 1", ["seed"]),
        ("tasks: {text_in_domain: {episodes: 9}}", ["tasks.text_in_domain.episodes"]),
        ("tasks: {audio_in_domain: false}", ["tasks.audio_in_domain"]),
        ("tasks: {more: {dataset: snips}}", ["tasks.more"]),
        ("methods: {ia3: false, ridge: false}", ["methods.ridge", "methods.ia3"]),
        ("methods: {lora: false}", ["methods.lora", "analysis.ablations"]),
        ("protocol: {repeats: null}", ["protocol.repeats"]),
        ("analysis: {costs: {flops: false}}", ["analysis.costs.flops"]),
        ("methods: {ia3: {lr: 0.1}}", ["methods.ia3.lr"]),
        ("analysis: {targets: [0.5]}", ["analysis.targets"]),
        ("revisions: {openai/whisper-tiny: main}", ["revisions.openai/whisper-tiny"]),
    ],
)
def test_added_methods_keep_it_official_and_other_changes_do_not(text, changes):
    _, found = extended(text)
    assert (found.changes, bool(found.cautions)) == (changes, bool(changes))


def test_a_folder_in_a_pinned_models_place_makes_it_custom():
    Path("openai/whisper-tiny").mkdir(parents=True)
    assert extended("")[1].changes == ["the folder openai/whisper-tiny"]


def test_a_grid_is_replaced_and_a_removed_task_takes_its_methods():
    gone = ", ".join(f"text_{regime}: false" for regime in ("in_domain", "cross_label"))
    study, _ = extended(f"tasks: {{{gone}}}\nmethods: {{lora: {{grid: {{rank: [3]}}}}}}")
    assert study.methods["lora"].grid == [{"rank": [3]}]
    assert study.methods["icl"].tasks == ["text_cross_domain"]
    study, found = extended("tasks: {text_cross_domain: false}", "mine.yaml", "child.yaml")
    assert "icl" not in study.methods and "methods.icl" in found.changes
    assert [ablation.method for ablation in study.analysis.ablations] == ["lora"]


def test_what_was_fixed_can_be_swept_and_what_was_swept_fixed():
    study, _ = extended(
        "tasks: {audio_in_domain: {grid: {shots: [1, 3]}}}\n"
        "methods: {icl: {grid: {backbone: [a, b]}}, ia3: {grid: null, steps: 3}}"
    )
    assert [task.shots for name, task in study.tasks.items() if ":" in name] == [1, 3]
    knobs = [point.knobs for name in ("icl", "ia3") for point in expand(study.methods[name])]
    assert knobs == [{"backbone": "a"}, {"backbone": "b"}, {"steps": 3}]


@pytest.mark.parametrize(
    ("text", "base", "message"),
    [
        ("", "suite/v99", "mine.yaml:1: extends: There is no suite.*Did you mean 'suite/v1'"),
        ("", "[a, b]", "names no suite or file"),
        ("", "mine.yaml", "would extend itself"),
        ("methods: {lorra: false}", "suite/v1", "mine.yaml:2.*Did you mean 'lora'"),
        ("tasks: {text_in_domain: {shots: -1}}", "suite/v1", "mine.yaml:2: tasks.text_in_domain"),
        ("tasks: {t: false, u: {dataset: a}}\nmethods: {m: {tasks: t}}", "base.yaml", "task 't'"),
        ("", "base.yaml", "base.yaml:2: tasks.t.shots"),
    ],
)
def test_a_mistake_is_placed_in_the_file_that_has_it(text, base, message):
    Path("base.yaml").write_text("tasks:\n  t: {dataset: snips, shots: -1}\nmethods: {ridge: }")
    with pytest.raises(UserError, match=message):
        extended(text, base)


def test_the_mark_reaches_the_results(project, monkeypatch):
    project.in_process = True
    project.write("suite/tiny.yaml", json.dumps(project.study))
    monkeypatch.setattr(reading, "SHIPPED", project.folder)
    monkeypatch.setitem(SUITES, "suite/tiny", digest(project.study))
    project.study = {"extends": "suite/tiny", "methods": {"trivial": None}}
    assert set(project.run_jobs()["method"]) == {"guess", "trivial"}
    assert project.manifest()["suite"] == {"suite": "suite/tiny", "changes": []}
    project.study["protocol"] = {"on_failure": "exclude"}
    project.run_jobs()
    assert project.manifest()["suite"]["changes"] == ["protocol.on_failure"]


def test_a_pin_that_no_config_uses_is_warned_of(project):
    project.study["revisions"] = {"owner/model": "main"}
    assert any("pins 'owner/model'" in advice for advice in project.plan().advice)


@pytest.mark.slow
def test_the_suite_is_planned_with_its_pinned_models(mirror):
    plan = make_plan(Path("suite/v1"), Store())
    models = {m.name: m.identity["commit"] for run in plan.runs for m in run.cell.setup.models}
    assert models == plan.study.revisions
