"""Which method and backbone can serve which task, and what then enters the key."""

import shutil

import pytest
from project import tickets
from tiny_models import tiny_encoder, tiny_lm

from carbonbench.analysis.reading.columns import is_exact
from carbonbench.audit.episode_view import view_episode
from carbonbench.backbones.kinds import KINDS
from carbonbench.cli.show import show
from carbonbench.core.errors import UserError
from carbonbench.families import prompts
from carbonbench.stats.settings import Analysis
from carbonbench.study import suitability

CLASSES, PLAIN = {"ways": 3, "shots": 2}, {"shots": 12}
TASKS = {
    "classification": {"dataset": "tickets.csv", **CLASSES},
    "decision": {"dataset": "tickets.csv", "ways": 2, "shots": 6},
    # Its sentences are of one mould, and would pass for near-duplicates.
    "tagging": {"dataset": {"path": "tags.conll", "group": "none"}, **CLASSES},
    "regression": {"dataset": "scores.csv", **PLAIN},
    "generation": {"dataset": "answers.csv", **PLAIN},
}
ROTATE = {"shift": {"rotate": {"angle": 30, "rank": 2}}}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {"encoder": str(tiny_encoder(folder / "e")), "lm": str(tiny_lm(folder / "l"))}


@pytest.fixture
def study(project, models, monkeypatch):
    """Sets the project's one task and one entry."""
    rows = tickets()
    project.write("answers.csv", "question,answer\n" + "".join(f"{t},{c}\n" for t, c in rows))
    scores = "".join(f"{t},{len(c) / 2}\n" for t, c in rows)
    project.write("scores.csv", f"text,score\n{scores}")
    tags = (f"the\tO\n{t.split()[0]}\tB-{c}\nof\tO\nno{n}\tO\n\n" for n, (t, c) in enumerate(rows))
    project.write("tags.conll", "".join(tags))
    monkeypatch.setitem(suitability.DEFAULT_BACKBONES, "text_encoder", models["encoder"])
    monkeypatch.setitem(suitability.DEFAULT_BACKBONES, "causal_lm", models["lm"])

    def write(family, method, task=None, **knobs):
        if "backbone" in knobs:
            knobs["backbone"] = models.get(knobs["backbone"], knobs["backbone"])
        given = {**TASKS[family], "family": family, "queries": 2, "episodes": 4, **(task or {})}
        project.study |= {"tasks": {"t": given}, "methods": {"m": {"method": method, **knobs}}}
        return project

    return write


def setup_of(project):
    return project.plan().runs[0].cell.setup


@pytest.mark.parametrize(
    ("family", "method", "task", "knobs", "message"),
    [
        ("regression", "simpleshot", {}, {}, "regression has none. Use `ridge`"),
        ("generation", "ridge", {}, {}, "frozen features cannot do generation. Use `icl`"),
        ("generation", "lora", {}, {"backbone": "encoder"}, "not a language model"),
        ("decision", "setfit", {}, {}, "it is for classification. Use `finetune`"),
        ("classification", "setfit", {}, {"backbone": "lm"}, "offers contrast"),
        ("tagging", "icl", {}, {"backbone": "encoder"}, "offers generate, but"),
        ("tagging", "icl", {}, {"decoding": "score"}, "needs a fixed list of answers"),
        ("generation", "icl", {}, {"calibration": "contextual"}, "Use `calibration: none`"),
        ("regression", "icl", {}, {"calibration": "temperature"}, "only classification"),
        ("tagging", "ridge", {}, {"pairs": True}, "`pairs` is for pairs of texts"),
        ("decision", "ridge", {}, {"backbone": "conv4"}, "reads images, and the task has text"),
        ("decision", "icl", {"dataset": "digits"}, {}, "no backbone that reads numeric features"),
        ("decision", "lora", {"dataset": "digits"}, {}, "numeric features offers trainable\\."),
        ("decision", "ridge", ROTATE, {"backbone": "tfidf"}, "'tfidf' has no hidden layer"),
    ],
)
def test_what_cannot_serve_a_task_is_refused(study, family, method, task, knobs, message):
    with pytest.raises(UserError, match=f"'m' cannot serve the task 't': .*{message}") as caught:
        study(family, method, task, **knobs).plan()
    assert "methods.m" in str(caught.value.place) and "`tasks: [...]`" in caught.value.fix


def test_rotate_needs_a_backbone_unless_there_is_no_model(study):
    assert setup_of(study("classification", "trivial", ROTATE)).backbone is None
    project = study("classification", "mine.py:Guess", ROTATE)
    project.edit("mine.py", "model_free = True", "")
    with pytest.raises(UserError, match="`rotate` acts inside a backbone"):
        project.plan()


@pytest.mark.parametrize(
    ("family", "method", "task", "kind", "used"),
    [
        ("classification", "ridge", {"dataset": "digits"}, "identity", "embed"),
        ("classification", "ridge", ROTATE, "text_encoder", "embed rotate"),
        ("tagging", "linear_probe", {}, "text_encoder", "embed_tokens"),
        ("tagging", "lora", {}, "text_encoder", "embed_tokens trainable"),
        ("tagging", "icl", {}, "causal_lm", "generate"),
        ("regression", "icl", {}, "causal_lm", "score"),
        ("generation", "lora", {}, "causal_lm", "generate trainable"),
    ],
)
def test_the_default_backbone_suits_and_only_what_is_used_is_keyed(
    study, family, method, task, kind, used
):
    setup = setup_of(study(family, method, task))
    assert setup.backbone.kind == kind
    assert set(setup.keyed["shared code version"]) == {"family", *used.split()}


def test_generated_labels_are_keyed_by_generate(study):
    setup = setup_of(study("classification", "icl", decoding="generate"))
    assert set(setup.keyed["shared code version"]) == {"family", "generate"}


def test_icls_knobs_are_checked_together_and_its_grid_is_advised_on(study):
    with pytest.raises(UserError, match=r"methods\.m.*`votes: 3` needs several orders"):
        study("classification", "icl", order="canonical", grid={"votes": [1, 3]}).plan()

    def advice(**knobs):
        return " ".join(study("classification", "icl", **knobs).plan().advice)

    assert "no random order" in advice(grid={"order": ["canonical", "reversed"]})
    assert "no config has `votes: 1`" in (drawn := advice(order="interleaved", votes=2))
    assert "no random order" not in drawn


@pytest.mark.slow
def test_unmatched_replies_and_votes_reach_the_log_and_show(study, capsys):
    project = study("classification", "icl", decoding="generate", votes=2, max_tokens=2)
    log = project.run_jobs()
    assert (set(log.status), set(log.utility)) == ({"ok"}, {0})  # its weights are random
    assert any("cut off" in warning for warning in project.manifest()["warnings"])
    [view] = view_episode(project.results, None, None, 0)
    for query in view["queries"]:
        first, second = query["votes"]
        assert first["prompt"] == query["prompt"] != second["prompt"]
        assert second["prompt"].endswith(f"{query['input']} =>") and "reply" in second
    show(project.results)
    assert "WRONG: no answer" in capsys.readouterr().out


def test_every_modality_has_a_default_backbone():
    covered = {KINDS[kind].modality for kind in suitability.DEFAULT_BACKBONES}
    assert covered == {kind.modality for kind in KINDS.values()}


def test_the_familys_template_is_keyed_where_a_model_is_prompted(study, tmp_path, monkeypatch):
    monkeypatch.setattr(prompts, "TEMPLATES", shutil.copytree(prompts.TEMPLATES, tmp_path / "p"))
    entries = [
        ("icl", {}),
        ("icl", {"template": "rating"}),
        ("lora", {"backbone": "lm"}),
        ("lora", {}),
    ]

    def keys():
        return [setup_of(study("regression", method, **knobs)).keyed for method, knobs in entries]

    before = keys()
    assert before[0] == before[1]
    (tmp_path / "p" / "rating.toml").write_text('input = "Rate {input}"')
    assert [a != b for a, b in zip(before, keys(), strict=True)] == [True, True, True, False]


def test_a_paraphrase_shift_needs_a_template_with_paraphrases(study):
    project = study("classification", "icl", {"shift": {"paraphrase": 1}}, template="mine.toml")
    project.write("mine.toml", 'input = "{input}"\n')
    with pytest.raises(UserError, match=r"methods\.m\.template: .*has no paraphrases"):
        project.plan()
    project.write("mine.toml", 'input = "{input}"\n[[paraphrases]]\ninput = "Q: {input}"\n')
    assert project.plan().runs


@pytest.mark.parametrize("family", ["tagging", "regression", "decision"])
def test_ridge_beats_the_trivial_baseline_through_the_harness(study, family):
    project = study(family, "ridge", {"episodes": 8}, backbone="tfidf", penalty=0.1)
    project.study["methods"]["trivial"] = None
    project.study["protocol"], project.in_process = {}, True
    log = project.run_jobs()
    assert set(log.status) == {"ok"}
    assert is_exact("params", Analysis(), log[log.method == "m"]).sum() == 0
    utility = log.groupby("method").utility.mean()
    assert utility["m"] > utility["trivial"] > 0
