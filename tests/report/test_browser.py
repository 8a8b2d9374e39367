"""The page in headless Chromium. One load serves all tests, since a load takes seconds."""

import csv
import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from project import tickets
from report.logs import Analysed, make_log, results_folder
from report.pages import write_records, written_page

from carbonbench.analysis.tables.files import read_csv
from carbonbench.analysis.tables.words import DASH
from carbonbench.analysis.wording import amount, with_interval
from carbonbench.core.episode import Episode, Labelled
from carbonbench.report.figures.palette import COLOURS

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs `chromium` on the PATH")
OFFLINE = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-first-run", "--disable-gpu"),
]

SCRIPT, MARKUP = "</script><img src=x onerror=alert(1)>", "<b>%{x}</b> &amp; $a$ <!--"
TEXTS = ["=1+1", 'a, "b"', SCRIPT, *(f"row {at}" for at in range(597))]
TASKS = ["first", "<i>second</i>"]
BUDGETS, OTHER_BUDGETS = [1, 10, 1000], [0.01, 0.5, 4.9, 5.02, 30]


def analysis(budgets):
    costs = {"joules": {"budgets": budgets, "range": [0.1, 1000]}, "tokens": {"budgets": [0, 50]}}
    return {"costs": costs, "targets": [0.7]}


def study_log():
    configs = {"a": (0.6, 0.4), "b/rank=1": (0.7, 5), "b/rank=8": (0.9, 20), "c": (0.88, 200)}
    logs = [make_log(configs, 60, seed=seed, task=task) for seed, task in enumerate(TASKS)]
    log = pd.concat(logs, ignore_index=True).replace({"method": {"a": SCRIPT, "b": MARKUP}})
    log["utility"] -= 0.1 * (log["task"] == "first")
    log["tokens"] = log["joules"] // 1
    log["joules"] *= 0.9 + log["episode"] % 3 / 10
    return log


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    queries = [Labelled(str(at), text, at % 3) for at, text in enumerate(TEXTS)]
    best = {
        "task": "first",
        "method": MARKUP,
        "config": "rank=8",
        "labels": [1] * 6 + [0, 1, 2] * 198,
    }
    worst = {"task": "first", "method": SCRIPT, "episode": 0, "labels": [1, 2, 0] * 200}
    episode, folder = (
        Episode(0, None, ["x", "y", "<i>z"], [], queries),
        tmp_path_factory.mktemp("s"),
    )
    write_records(folder, [episode], [worst, best | {"episode": 0}], ["first"])
    manifest = {"tasks": {"first": {"family": "classification"}}}
    results_folder(folder, study_log(), manifest, **analysis(BUDGETS))
    return written_page(folder).parent


@pytest.fixture(scope="module")
def watched(folder):
    """The page, and whatever it should not have done."""
    address, incidents = (folder / "report.html").as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1000, "height": 1400})
        page.set_default_timeout(120_000)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda incident: incidents.append(incident))
        own = (address, "data:", "blob:", "about:")
        page.on("request", lambda r: r.url.startswith(own) or incidents.append(r))
        page.goto(address)
        yield page, incidents
        browser.close()


@pytest.fixture
def page(watched):
    page, incidents = watched
    page.select_option("#task", label="first")
    page.select_option("#cost", index=0)
    yield page
    assert incidents == []


def cells(page, table):
    rows = page.locator(f"{table} tbody tr:not([hidden])")
    return rows.evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.textContent))")


def records(folder, name, **where):
    header, *rows = read_csv(folder / "tables" / f"{name}.csv")
    found = (dict(zip(header, row, strict=True)) for row in rows)
    return [row for row in found if where.items() <= row.items()]


def interval(row, *columns, is_cost=False):
    return with_interval(*(float(row[column]) for column in columns), is_cost)


@pytest.mark.parametrize(("task", "cost"), [("overall", "joules"), (TASKS[1], "tokens")])
def test_at_a_scored_budget_the_leaderboard_is_the_tables(page, folder, task, cost):
    page.select_option("#task", label=task)
    page.select_option("#cost", index=["joules", "tokens"].index(cost))
    budgets = analysis(BUDGETS)["costs"][cost]["budgets"]
    for button, at in zip(page.locator("#scored button").all(), budgets, strict=True):
        button.press("Enter")
        table = "overall" if task == "overall" else "scores"
        rows = records(folder, table, task=task, cost=cost, metric="acc_at_budget", at=str(at))
        fitting = sorted((r for r in rows if r["config"]), key=lambda row: -float(row["value"]))
        shown = cells(page, "#standings")
        assert [(row[0], row[2].split()[0], row[4]) for row in shown[: len(fitting)]] == [
            (r["method"], f"{float(r['value']):.3f}", r["config"]) for r in fitting
        ]
        for row, stored in zip(shown, fitting, strict=False):
            assert stored["rank_lo"] <= row[1][0] <= row[1][-1] <= stored["rank_hi"]
        assert all(row[1:3] == [DASH, DASH] for row in shown[len(fitting) :])


def test_at_any_other_budget_it_is_what_the_tables_would_hold(page):
    found = Analysed(study_log(), **analysis(OTHER_BUDGETS))
    for at in OTHER_BUDGETS:
        page.fill("#budget", str(at))
        shown = {row[0]: row for row in cells(page, "#standings")}
        for row in found.rows("scores", task="first", metric="acc_at_budget", at=at):
            _, rank, score, cost, config = shown.pop(row["method"])
            if not row["feasible"]:
                assert (rank, score, cost) == (DASH, DASH, f"needs {row['needs'].split()[0]} J")
                continue
            # A config has the one interval that the answer's table gives it.
            point = found.row("points", task="first", method=row["method"], config=config)
            assert score == interval(point, "utility", "utility_lo", "utility_hi")
            assert config == row["config"] and int(rank[0]) <= row["rank_lo"] <= int(rank[-1])
        assert not shown
    assert [row[1] for row in cells(page, "#standings")] == ["1", "2", DASH]
    assert page.text_content("#verdict").startswith(f"Within 30 J: {MARKUP} (rank=8) is best")
    assert page.is_visible("#off-scored")


def test_the_keyboard_moves_the_budget_and_its_line(page):
    page.press("#slider", "Home")
    assert page.text_content("#verdict").endswith("no config fits.")
    page.fill("#budget", "10")
    page.press("#slider", "ArrowRight")
    budget = float(page.input_value("#budget"))
    assert 10 < budget < 12 and page.get_attribute("#slider", "aria-valuetext") == f"{budget:g} J"
    assert page.evaluate("plot.layout.shapes[1].x0") == budget
    unnamed = "e => !e.labels?.length && !e.textContent"
    assert not page.locator("input, select, button").evaluate_all(f"all => all.some({unnamed})")


def test_hovering_gives_knobs_and_intervals_with_names_as_text(page, folder):
    points = page.locator("#plot .point")
    points.nth(2).hover(force=True)
    page.wait_for_selector("#plot .hovertext")
    [row] = records(folder, "points", task="first", config="rank=8")
    assert page.locator("#plot .hovertext tspan.line").all_text_contents() == [
        f"{MARKUP} (rank=8)",
        "Utility (0 to 1): " + interval(row, "utility", "utility_lo", "utility_hi"),
        "Energy, source not stated (J): "
        + interval(row, "joules", "joules_lo", "joules_hi", is_cost=True),
        "rank=8",
    ]
    assert page.evaluate("plot.data.slice(-3).map(t => t.marker.line.color)") == list(COLOURS[:3])
    page.locator("#methods").get_by_label(MARKUP).uncheck()
    assert points.count() == 2
    page.locator("#methods").get_by_label(MARKUP).check()
    assert points.count() == 4 and page.locator("img[src=x], main i").count() == 0


def test_tables_sort_by_number_and_by_rank_and_can_be_filtered(page, folder):
    page.press("nav a[href='#tables']", "Enter")
    page.press("#table-points summary", "Enter")
    heading = page.locator("#table-points thead th", has_text="joules")
    place = heading.evaluate("heading => heading.cellIndex")
    means = sorted(float(row["joules"]) for row in records(folder, "points"))
    for order, expected in (("ascending", means), ("descending", means[::-1])):
        heading.get_by_role("button").press("Enter")
        shown = [row[place].split()[0] for row in cells(page, "#table-points")]
        assert shown == list(map(amount, expected)) and heading.get_attribute("aria-sort") == order
    page.press("#table-scores summary", "Enter")
    page.fill("#table-scores input", "second reach")
    rows = records(folder, "scores", task=TASKS[1], metric="cost_at_utility")
    page.locator("#table-scores thead th", has_text="value").get_by_role("button").press("Enter")
    reached = sorted((r for r in rows if r["config"]), key=lambda row: float(row["value"]))
    shown = [row[0] for row in cells(page, "#table-scores")]
    assert len(reached) < len(rows) == len(shown)
    assert [name.split(" (")[0] for name in shown[: len(reached)]] == [
        f"{TASKS[1]}: {row['method']}" for row in reached
    ]


def test_a_wide_table_keeps_its_rows_names_and_the_menu_stays_in_view(page):
    page.evaluate("document.querySelectorAll('#tables details').forEach(d => d.open = true)")
    box = page.locator("#table-pairs .scroll")
    assert box.evaluate(
        "box => { box.scrollIntoView(); box.scrollLeft = 9999; return box.scrollLeft }"
    )
    name = page.locator("#table-pairs tbody th").first
    assert name.bounding_box()["x"] == box.bounding_box()["x"]
    assert page.evaluate("scrollY") > 0 and page.locator("nav").bounding_box()["y"] == 0


def downloaded(page, button):
    with page.expect_download() as started:
        page.locator(button).first.evaluate("button => button.click()")
    return started.value.path()


def test_tables_and_figures_download_from_the_page(page, folder):
    for name in ("tables/points.csv", "tables/results.tex"):
        assert (
            downloaded(page, f"[data-file='{name}']").read_bytes() == (folder / name).read_bytes()
        )
    name = page.locator("[data-picture]").first.get_attribute("data-picture")
    assert downloaded(page, "[data-picture]").read_bytes() == (folder / name).read_bytes()
    header, first, *_ = read_csv(downloaded(page, "#answer .downloads button"))
    assert header[:4] == ["Config", "Utility", "Utility, low", "Utility, high"]
    assert first[:2] == [f"{MARKUP} (rank=8)", "0.850"]


def test_knobs_open_from_the_keyboard(page):
    knob = page.locator(".configs .knobs li").first
    assert not knob.is_visible()
    page.locator(".configs summary").first.press("Enter")
    assert knob.is_visible() and knob.text_content() == "rank: 8"


def test_mistakes_start_with_the_best_config_and_filter_by_class(page):
    page.wait_for_selector("#wrong-rows tbody tr")
    said = f"{MARKUP} (rank=8) got 4 of 600 rows wrong at least once. All are listed."
    assert page.text_content("#wrong-count") == said
    page.select_option("#wrong-truth", label="<i>z (2)")
    assert [row[:3] for row in cells(page, "#wrong-rows")] == [
        [text, "<i>z", "y"] for text in (SCRIPT, "row 2")
    ]
    page.select_option("#wrong-config", index=1)
    assert len(cells(page, "#wrong-rows")) == 200
    page.select_option("#wrong-truth", label="Any")
    assert "The first 500 are listed" in page.text_content("#wrong-count")
    with downloaded(page, "#wrong-download").open(newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["Example", "'=1+1", *TEXTS[1:]]
    page.press("#wrong-more", "Enter")
    assert len(cells(page, "#wrong-rows")) == 600 and not page.is_visible("#wrong-more")
    page.locator("#wrong-confusions button").first.press("Enter")
    assert {tuple(row[1:3]) for row in cells(page, "#wrong-rows")} == {("x", "y")}


def test_after_back_the_controls_and_the_chart_are_as_they_were(page):
    def state():
        controls = "all => all.map(own => [own.value, own.checked])"
        chart = "[plot.ariaLabel, plot.data.length, plot.layout.shapes[1].x0, verdict.textContent]"
        return page.locator("#explorer :is(select, input)").evaluate_all(controls), page.evaluate(
            chart
        )

    page.select_option("#cost", index=1)
    page.fill("#budget", "7")
    page.locator("#methods input").last.uncheck()
    page.click("nav a[href='#notes']")
    before = state()
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("#plot .point")
    assert state() == before
    page.locator("#methods input").last.check()


def test_among_many_methods_the_band_is_the_leaders(watched, tmp_path):
    log = make_log({f"m{index}": (0.2 + index / 10, 2.0**index) for index in range(7)}, 6)
    page = watched[0].context.browser.new_page()
    page.goto(written_page(results_folder(tmp_path, log)).as_uri())

    def bands():
        return page.evaluate("plot.data.filter(t => t.fill).map(t => t.fillcolor.slice(0, 7))")

    for budget, leader in (("100", 6), ("5", 2)):
        page.fill("#budget", budget)
        assert bands() == [COLOURS[leader]]
    page.locator("#methods input").first.uncheck()
    assert len(bands()) == 6
    page.close()


def test_a_study_of_every_kind_has_a_working_page(watched, project):
    """Three tasks, 15 methods, a gate, a cascade and a track. Only the sensor is made up."""
    project.in_process = True
    project.write_table(tickets(40))
    task = project.task | {"shots": 4, "dev_episodes": 4, "split": {"dev": 0.4}}
    project.study["tasks"] = {
        "clean": task,
        "typos": task | {"shift": {"typos": 0.3}},
        "spread": project.task | {"federated": {"clients": 2}},
    }
    texts = {"tasks": ["clean", "typos"]}
    ridge = {"method": "ridge", "backbone": "tfidf", **texts}
    project.study["methods"] = {
        **{f"ridge{at}": ridge | {"penalty": 3.0**at} for at in range(12)},
        "cascade": {"stages": ["ridge5", "ridge0"], **texts},
        "simpleshot": {"backbone": "tfidf", "tasks": ["spread"]},
        "trivial": {},
    }
    project.study["gates"] = {"g": {"actions": ["ridge0", "ridge5"], "lambdas": [0], **texts}}
    log = project.run_jobs()
    log.assign(energy_source="measured").to_parquet(project.results / "episodes.parquet")

    page, errors = watched[0].context.browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(written_page(project.results.resolve()).as_uri())
    for task, methods in (("clean", 15), ("typos", 15), ("spread", 2)):
        page.select_option("#task", label=task)
        assert len(cells(page, "#standings")) == methods
        assert page.locator("#plot .point").count() == methods
    assert "measured" in page.text_content("#plot .xtitle")
    for section, words in (("gates", "best fixed policy"), ("tracks", "Joules client")):
        page.click(f"nav a[href='#{section}']")
        assert words in page.text_content(f"#{section}")
    assert "ridge5" in page.text_content("#table-stages") and errors == []
    page.close()


def test_it_fits_a_phone_and_prints_its_folded_answers(page):
    folded = page.locator("#leaderboard details li").first
    assert not folded.is_visible()
    page.emulate_media(media="print")
    assert folded.evaluate("item => item.checkVisibility()") and not page.is_visible("#slider")
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 360, "height": 700})
    page.locator("#plot .main-svg").first.evaluate("() => Plotly.Plots.resize('plot')")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
