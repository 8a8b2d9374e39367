"""What the figures show, in which colours, and that all of it can be read."""

import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex, to_rgb
from matplotlib.text import Text
from report.logs import Analysed, make_log

from carbonbench.analysis.summary import Pane, Plot, Series
from carbonbench.analysis.tables.recall import recall_plots
from carbonbench.analysis.wording import amount, share, whole_percent, with_interval
from carbonbench.report.figures.drawing import figure_of, house_style, write_figures
from carbonbench.report.figures.palette import COLOURS
from carbonbench.report.figures.plots import Looks, plot_figure
from carbonbench.report.figures.scales import scale_of

METHODS = [f"_a rather long $method$ name {m}" for m in range(15)]
TASK = "a_task_with_a_long_name:shift.typos=0.1,shift.labels=permuted"
# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISIONS = {
    "full": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


@pytest.fixture(autouse=True)
def in_style():
    with house_style():
        yield


@pytest.fixture(scope="module")
def crowded():
    rng = np.random.default_rng(0)
    configs = {
        f"{method}/rank={rank}": (rng.uniform(0.3, 0.9), 10 ** rng.uniform(-2, 6))
        for method in METHODS
        for rank in (1, 8)
    }
    log = make_log(configs, 6, noise=0.001, task=TASK)
    log["joules_adapt"], log["joules_infer"] = 0.75 * log["joules"], 0.25 * log["joules"]
    costs = {"joules": {"budgets": [10]}}
    ablations = [{"method": METHODS[1], "knob": "rank"}]
    energy = {"energy": {"source": "modelled"}}
    return Analysed(log, energy, costs=costs, targets=[0.5], interval="t", ablations=ablations)


def drawn(found, name):
    [drawing] = [
        d for d in found.summary.figures if getattr(d, "name", "frontier").startswith(name)
    ]
    return figure_of(drawing, found.summary)


def legible_texts(figure):
    """Asserts that no text touches another, the edge, or axes that it does not belong to."""
    figure.draw_without_rendering()
    texts = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
    boxes = [(text.get_text(), text.get_window_extent()) for text in texts]
    assert not [(a, b) for (a, one), (b, other) in combinations(boxes, 2) if one.overlaps(other)]
    assert not [t for t, box in boxes if figure.bbox.count_contains(box.corners()) < 4]
    outside = [text for text in figure.texts if text.get_text()]
    assert not [t for t in outside for a in figure.axes if t.get_window_extent().overlaps(a.bbox)]
    return ["".join(text.split()) for text, _ in boxes]


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("frontier", "Energy,modelled(J):meanperepisode,onalogscale"),
        ("wins", "Energy,modelled(J)"),
        ("phases", "Infer(J)"),
        ("utility-rank", "Utility(0to1)"),
    ],
)
def test_fifteen_methods_are_legible_and_keep_their_colours(crowded, name, label):
    figure = drawn(crowded, name)
    assert label in legible_texts(figure)
    names = [name for t in figure.texts if (name := t.get_text().replace("\n", " ")) in METHODS]
    key = dict(zip(names, (to_hex(sample.get_color()) for sample in figure.artists), strict=True))
    assert len(set(key.values())) >= 14
    assert all(shade == COLOURS[METHODS.index(method)].lower() for method, shade in key.items())
    assert set(key.values()) <= {to_hex(line.get_color()) for a in figure.axes for line in a.lines}


def test_many_methods_have_a_band_each_and_the_best_of_all_are_named():
    configs = {f"m{index}": (0.5 + index / 100, 1 + index / 100) for index in range(15)}
    found = Analysed(make_log(configs | {"cheap": (0.3, 0.01), "dear": (0.2, 100)}, 6))
    figure = drawn(found, "frontier")
    assert [len(axes.collections) for axes in figure.axes] == [0] + [1] * 17
    assert {"cheap", "m14"} <= {text.get_text() for text in figure.axes[0].texts}
    legible_texts(figure)


def test_a_band_has_edges_and_a_method_over_the_budget_no_score_of_0():
    log = make_log({"cheap": (0.8, 1), "dear": (0.82, 100)}, 60)
    log["joules"] *= np.resize([0.5, 1.5], len(log))
    axes = drawn(Analysed(log), "frontier").axes[0]
    for band, colour in zip(axes.collections, COLOURS[:2], strict=True):
        assert to_hex(band.get_edgecolor()[0]) == colour.lower() and band.get_linewidth()[0] > 0
        assert band.get_paths()[0].vertices[:, 1].min() > 0.6
    assert min(min(line.get_ydata()) for line in axes.lines) > 0.6


@pytest.mark.parametrize("name", ["shots", "gain-t5"])
def test_a_papers_figures_fit_a_column_and_show_the_results_table(name):
    configs = {method: (0.3 + at / 30, None) for at, method in enumerate(METHODS)}
    log = pd.concat([make_log(configs, 6, task=f"t{k}", shots=k) for k in (1, 5)])
    found = Analysed(log, costs=["joules"], interval="t")
    figure, rows = drawn(found, name), found.rows("results", method=METHODS[0])
    legible_texts(figure)
    assert figure.bare().width <= 3.25
    if name == "shots":
        assert figure.axes[0].lines[0].get_ydata().tolist() == [r["utility"] for r in rows[:2]]
    else:
        ends = figure.axes[0].collections[-1].get_segments()[0][:, 0]
        assert ends.tolist() == [rows[1]["gain_lo"], rows[1]["gain_hi"]]


@pytest.mark.parametrize(
    ("values", "log", "names"),
    [
        ([1e5, 1e8], True, "1e5 1e6 1e7 1e8"),
        ([1e-5, 1e-2], True, "1e-5 1e-4 1e-3 1e-2"),
        ([0.1, 1000], True, "0.1 1 10 100 1,000"),
        ([0.8, 1], False, "0.80 0.85 0.90 0.95 1.00"),
    ],
)
def test_the_ticks_of_an_axis_have_one_notation(values, log, names):
    assert list(scale_of(values, log).ticks.values()) == names.split()


def test_intervals_at_one_value_stand_apart():
    series = [Series(label=name, x=[1, 4], y=[1, 1], lo=[0, 0], hi=[2, 2]) for name in "ab"]
    figure = plot_figure(Plot(name="p", title="t", panes=[Pane(x="x", y="y", series=series)]), [])
    one, other = (line.get_xdata()[0] for line in figure.axes[0].lines)
    assert 0.9 < one < 1 < other < 1.1 and "side by side" in figure.words[-1]
    # Where x is a measured cost, moving a point would change what it says.
    series = [Series(label=name, x=[1], y=[1], lo=[0], hi=[2]) for name in "ab"]
    figure = plot_figure(Plot(name="p", title="t", panes=[Pane(x="x", y="y", series=series)]), [])
    assert [line.get_xdata()[0] for line in figure.axes[0].lines] == [1, 1]


@pytest.mark.parametrize("panes", [2, 3])
@pytest.mark.parametrize("places", [3, 40])
def test_long_names_on_narrow_panes_are_legible(panes, places):
    ticks = [f"retrieve_or_tune_{place}" for place in range(places)]
    series = [Series(label="a", x=list(range(places)), y=[-1234567.0 * p for p in range(places)])]
    title = "A long title for an axis, which names its unit (FLOPs)"
    own = [Pane(title=TASK, x=title, y=title, ticks=ticks, series=series)]
    spread = [Series(label="a", x=[0, 1e-13, 1e7], y=[-1, 1e-9, 2e6], style="points")]
    own += [Pane(x="x", y="y", log_x=True, log_y=True, series=spread)] * (panes - 1)
    texts = legible_texts(plot_figure(Plot(name="p", title=TASK * 2, panes=own), []))
    assert "retrieve_or_tune_0" in texts and "≤0" in texts


def test_without_title_and_caption_a_figure_keeps_all_else(crowded):
    figure = drawn(crowded, "frontier")
    body = figure.bare().transformed(figure.dpi_scale_trans)
    shown = [text for text in figure.texts if text.get_visible()]
    assert len(shown) == len(METHODS) + 2 and body.height < figure.bbox.height
    assert all(body.count_contains(text.get_window_extent().corners()) == 4 for text in shown)


def test_a_bar_spans_only_the_budgets_that_the_loser_fits():
    log = make_log({"cheap": (0.5, 1), "good": (0.9, 10)})
    found = Analysed(log, costs={"joules": {"range": [0.1, 100], "exact": True}})
    assert [(r["winner"], r["from"], r["to"]) for r in found.rows("wins")] == [
        ("cheap", 1, 10),
        ("good", 10, np.inf),
    ]
    figure = drawn(found, "wins")
    (bar, _), end = figure.axes[0].collections, figure.axes[0].get_xlim()[1]
    assert bar.get_segments()[0][:, 0].tolist() == [10, end]
    assert "cheapbeats" not in legible_texts(figure)


def test_phases_and_ablations_show_the_tables_numbers(crowded):
    rows = crowded.rows("points", method=METHODS[0])
    line = drawn(crowded, "phases").axes[0].lines[0]
    assert line.get_xydata().tolist() == [[r["joules_adapt"], r["joules_infer"]] for r in rows]
    change, figure = crowded.row("ablations", quantity="utility"), drawn(crowded, "ablation")
    assert "rank,inplaceof1" in legible_texts(figure)
    assert figure.axes[0].lines[-1].get_ydata().tolist() == [change["change"]]
    shown = with_interval(change["change"], change["lo"], change["hi"])
    assert crowded.summary.ablations[0].rows[0][1:4] == ["1", "8", shown]


def test_a_config_has_its_methods_colour_and_nothing_else_has_one():
    labels = ["oracle", "lora (rank=1)", "lora (rank=8)"]
    series = [Series(label=label, x=[0, 1], y=[0, 1]) for label in labels]
    plot = Plot(name="p", title="t", panes=[Pane(x="x", y="y", series=series)])
    oracle, one, eight = plot_figure(plot, ["icl", "lora"]).axes[0].lines
    assert one.get_color() == eight.get_color() == COLOURS[1]
    assert one.get_marker() != eight.get_marker() and oracle.get_color().upper() not in COLOURS


@pytest.mark.parametrize("stacked", [False, True])
def test_fifteen_configs_of_one_method_all_look_different(stacked):
    series = [Series(label=f"lora (rank={rank})", x=[0], y=[1]) for rank in range(15)]
    looks = Looks(Plot(name="p", title="t", panes=[Pane(x="x", y="y", series=series)]), ["lora"])
    assert len({repr(looks.of(own, stacked)) for own in series}) == 15


@pytest.mark.parametrize("vision", VISIONS)
def test_the_colours_stay_apart_for_colour_blind_readers(vision):
    rgb = np.array([to_rgb(colour) for colour in COLOURS])
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    to_xyz = np.array([[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]])
    xyz = np.clip(linear @ np.transpose(VISIONS[vision]), 0, 1) @ to_xyz.T
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    lab = np.column_stack([116 * y, 500 * (x - y), 200 * (y - z)])
    assert len(lab) == 15 and min(np.linalg.norm(a - b) for a, b in combinations(lab, 2)) > 15


def test_a_crowded_sweep_keeps_the_name_of_its_end():
    series = [Series(label="a", x=[0, 16, 64, 256], y=[0, 1, 2, 3])]
    plot = Plot(name="p", title="t", panes=[Pane(x="x", y="y", series=series)] * 3)
    assert plot_figure(plot, []).axes[0].get_xticks().tolist() == [0, 64, 256]


def test_a_recall_of_1_has_no_tick_above_it():
    assert max(scale_of([1.0], log=False).ticks) == 1


def test_a_tiny_lambda_is_not_called_0():
    series = [Series(label="g", x=[0, 1e-13, 4e-13, 1.6e-12], y=[1e-14, 2e-14, 3e-14, 4e-14])]
    plot = Plot(name="p", title="t", panes=[Pane(x="x", y="y", log_x=True, series=series)])
    axes = plot_figure(plot, []).axes[0]
    across, up = ([t.get_text() for t in a.get_ticklabels()] for a in (axes.xaxis, axes.yaxis))
    assert across == ["0", "1e-13", "2e-13", "5e-13", "1e-12"]
    assert up[0] == "1e-14" and up[-1] == "4e-14"


@pytest.mark.parametrize(
    "values", [[0.99991, 0.99998], [-3e-17, 2e-17], [1e9, 1.0001e9], [5, 5], [0, 0], [1000, 1002]]
)
def test_every_tick_is_named_by_its_own_value(values):
    ticks = scale_of(values, log=False).ticks
    assert len(ticks) > 1
    assert [float(name.replace(",", "")) for name in ticks.values()] == list(ticks)


def test_no_text_passes_a_small_number_for_0_nor_a_large_share_for_all():
    assert with_interval(2e-5, -1e-13, 0.25) == "2e-5 [-1e-13, 0.250]"
    assert share(-0.0) == "0.000"
    assert [amount(value, 2) for value in (99.4, 99.6, 163)] == ["99", "100", "163"]
    shares = [whole_percent(value) for value in (0, 0.004, -0.004, 0.5, 0.99636, 1, 1.0019)]
    assert shares == ["0%", "0.4%", "-0.4%", "50%", "99.6%", "100%", "100.2%"]


def test_a_letter_that_the_font_lacks_is_never_a_box(tmp_path):
    # Of the fonts that come with matplotlib, only STIX has the first. None has a non-character.
    summary = Analysed(make_log({"\u2a16": (0.5, 1), "\ufdd0": (0.5, 2)}, 2)).summary
    assert {"\u2a16", "<U+FDD0>"} <= {
        t.get_text() for t in figure_of(summary.charts[0], summary).texts
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        write_figures(summary, tmp_path)


def test_the_key_of_the_recall_figure_is_whole():
    built = "(sentence-transformers/all-MiniLM-L6-v2) of main, noisy on typos:shift.typos=0, b, c"
    row = {"index": "hnsw", "built": f"the index {built}", "searched": "all rows"}
    rows = [row | {"recall": 0.9 + step / 100, "seconds_per_key": step / 1e5} for step in (1, 9)]
    [plot] = recall_plots(rows)
    assert "".join(f"hnsw{built}".split()) in legible_texts(plot_figure(plot, []))
