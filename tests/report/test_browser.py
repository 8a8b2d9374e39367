"""The page in headless Chromium. One load serves all tests, since a load takes seconds."""

import math
import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from report.logs import Analysed, make_log, results_folder
from report.pages import written_page

from carbonbench.analysis.tables.files import read_csv
from carbonbench.analysis.wording import amount, rank_range, with_interval
from carbonbench.report.figures.palette import COLOURS

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs `chromium` on the PATH")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

SCRIPT, MARKUP = "</script><img src=x onerror=alert(1)>", "<b>%{x}</b> &amp; $a$ <!--"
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
    folder = results_folder(tmp_path_factory.mktemp("study"), study_log(), **analysis(BUDGETS))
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
        page.on("request", lambda r: r.url.startswith((address, "data:")) or incidents.append(r))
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
        assert [row[:3] for row in cells(page, "#standings")] == [
            [rank_range(r["rank_lo"], r["rank_hi"]), r["method"], interval(r, "value", "lo", "hi")]
            for r in sorted(rows, key=lambda row: -float(row["value"]))
        ]


def test_at_any_other_budget_it_is_what_the_tables_would_hold(page):
    found = Analysed(study_log(), **analysis(OTHER_BUDGETS))
    for at in OTHER_BUDGETS:
        page.fill("#budget", str(at))
        shown = {row[1]: row for row in cells(page, "#standings")}
        for row in found.rows("scores", task="first", metric="acc_at_budget", at=at):
            rank, _, score, _, config = shown.pop(row["method"])
            assert score == interval(row, "value", "lo", "hi")
            assert config == (row["config"] or "none fits")
            assert int(rank[0]) <= row["rank_lo"] and row["rank_hi"] <= int(rank[-1])
        assert not shown
    assert [row[0] for row in cells(page, "#standings")] == ["1", "2", "3"]
    assert page.text_content("#verdict").startswith(f"Within 30 J: {MARKUP} is best")
    assert page.is_visible("#off-scored") and not page.is_visible("#on-scored")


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
    page.get_by_label(MARKUP).uncheck()
    assert points.count() == 2
    page.get_by_label(MARKUP).check()
    assert points.count() == 4 and page.locator("img[src=x], main i").count() == 0


def test_tables_sort_by_number_and_by_rank_and_can_be_filtered(page, folder):
    page.press("#table-points summary", "Enter")
    heading = page.locator("#table-points th", has_text="joules")
    place = heading.evaluate("heading => heading.cellIndex")
    means = sorted(float(row["joules"]) for row in records(folder, "points"))
    for order, expected in (("ascending", means), ("descending", means[::-1])):
        heading.get_by_role("button").press("Enter")
        shown = [row[place].split()[0] for row in cells(page, "#table-points")]
        assert shown == list(map(amount, expected)) and heading.get_attribute("aria-sort") == order
    page.press("#table-scores summary", "Enter")
    page.fill("#table-scores input", "second cost_at_utility")
    rows = records(folder, "scores", task=TASKS[1], metric="cost_at_utility")
    headings = page.locator("#table-scores th").all_text_contents()
    for name, key in (
        ("value", lambda row: float(row["value"])),
        ("rank", lambda row: (row["rank_lo"], row["rank_hi"])),
    ):
        page.locator("#table-scores th button").nth(headings.index(name)).press("Enter")
        rows.sort(key=key)
        shown = [(row[1], row[headings.index("rank")]) for row in cells(page, "#table-scores")]
        assert shown == [(r["method"], rank_range(r["rank_lo"], r["rank_hi"])) for r in rows]
    assert math.inf in [float(row["value"]) for row in rows]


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


def test_it_fits_a_phone_and_prints_its_folded_answers(page):
    folded = page.locator("#leaderboard details li").first
    assert not folded.is_visible()
    page.emulate_media(media="print")
    assert folded.evaluate("item => item.checkVisibility()") and not page.is_visible("#slider")
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 360, "height": 700})
    page.locator("#plot .main-svg").first.evaluate("() => Plotly.Plots.resize('plot')")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
