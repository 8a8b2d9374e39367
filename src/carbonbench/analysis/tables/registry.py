"""Every table's declaration, in the page's order, and the way to read a table back.

A new table is one more `Table` here. `make reference` then adds it to docs/tables.md.
"""

import csv
from pathlib import Path

import pandas as pd

from carbonbench.analysis import summary
from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.gates import tables as gates
from carbonbench.analysis.simulator import tables as simulator
from carbonbench.analysis.tables import choices, costs, points, scores, stages, words
from carbonbench.analysis.tables.ablations import ablation_rows
from carbonbench.analysis.tables.abstaining import abstaining_tables
from carbonbench.analysis.tables.communication import communication_rows
from carbonbench.analysis.tables.files import read_csv, typed_column
from carbonbench.analysis.tables.mistakes import mistake_tables
from carbonbench.analysis.tables.positions import position_rows
from carbonbench.analysis.tables.recall import recall_rows
from carbonbench.analysis.tables.results import RESULTS
from carbonbench.analysis.tables.rows import Tables
from carbonbench.analysis.tables.table import (
    CONFIG,
    GUARANTEE,
    METHOD,
    TASK,
    Column,
    Table,
    among,
    interval,
)
from carbonbench.analysis.views.answers import leaderboard_rows
from carbonbench.core.errors import UserError, listed, suggest

_OF_COST, _OF_SCORE = "the cost's", "utility, or for `cost_at_utility` the cost's"
_CONFIG = [TASK, METHOD, CONFIG]
_COST = Column("cost", str, "The cost's name.")
_N = Column("n", int, "The number of episodes, or of rounds or blocks where those are the unit.")
_MEANS = [
    interval("utility", "The mean utility. Its interval is not widened for the number of rows."),
    interval("<cost>", "The mean cost of an episode.", _OF_COST),
]
_RANK = Column("rank_lo rank_hi", int, "The best and worst rank. Empty for a reference.")
_QUESTION = [
    Column("cost", str, "A cost, a joint budget, costs joined by `+`, or none for `utility`."),
    Column("metric", str, "The score's name."),
    Column("at", float, "The budget or the target, if the metric has one.", given=True),
]
_SCORES = [
    *(TASK, METHOD, *_QUESTION),
    Column("value lo hi", float, "The score.", _OF_SCORE),
    Column(
        "feasible",
        bool,
        "Whether any config fits the budget, or reaches the target. If none does, `value` is 0 or "
        "infinite.",
        csv_only=True,
    ),
    *(_RANK, GUARANTEE, _N),
    Column("config", str, "The configs that the value rests on."),
    Column("over_budget", float, "The share of that config's episodes that exceed the budget."),
    Column("limits", str, "The range of budgets, or the joint limits."),
    Column("needs", str, "If no config fits the budget, what the nearest one costs."),
]
_SCORES_HEADER = "task method cost metric at value lo hi feasible rank_lo rank_hi guarantee"
_PAIR = [TASK, *_QUESTION, Column("method_a method_b", str, "The two methods.")]
_VERDICT = Column(
    "verdict", str, "Which method is surely better (in the CSV: `a`, `b` or `undecided`)."
)
_PAIRS = [
    *_PAIR,
    Column(
        "gap verdict_lo verdict_hi",
        float,
        "The score of a less that of b, with the interval that the verdict rests on. It is widened "
        "for the number of pairs, and holds 0 exactly where the pair is undecided.",
        _OF_SCORE,
    ),
    Column("lo hi", float, "The interval if this were the only pair.", _OF_SCORE, csv_only=True),
    _VERDICT,
    Column(
        "p_value",
        float,
        "Corrected for the number of pairs (Holm), and rounded up, to 1e-6 at least.",
    ),
    GUARANTEE,
    Column("n", int, "The episodes, rounds or blocks that both ran."),
    Column(
        "approx_t_lo approx_t_hi",
        float,
        "If undecided, an approximate t interval.",
        _OF_SCORE,
        csv_only=True,
    ),
    Column("episodes_to_decide", float, "If undecided, about how many would decide it."),
    Column(
        "flags",
        str,
        "What else differs between the two (in the CSV: `across_backbones`, `across_runs` or "
        "`across_tokenizers`).",
    ),
    Column(
        "unfit",
        str,
        "`a`, `b` or `both`: which has no config within the budget, or none at the target.",
        csv_only=True,
    ),
]
_ASKED = "task backbone by level cost metric at limits guarantee"
_SCORES_IN_LATEX = f"{_ASKED} method value rank config needs"
_PAIRS_IN_LATEX = f"{_ASKED} method_a method_b gap verdict p_value flags"
_FRONTIER = [
    *_CONFIG,
    Column("costs", str, "One cost, or the cost vector joined by `+`."),
    Column("scope", str, "The method whose frontier it is, or `all`."),
    GUARANTEE,
]
_BACKBONE = Column("backbone", str, "The backbone.")
_STRATUM = [
    Column("by", str, "`regime`, `domain` or `severity`."),
    Column("level", str, "Its level. `task` joins the tasks that have it by `+`."),
]
_ANSWER = Column("truth prediction", str, "The right answer, and the one given.")
_MISTAKES = "[mistakes](report.md#mistakes)"


def _mistakes(study: AnalysedLog) -> Tables:
    return mistake_tables(study.folder, study.manifest)


_DECLARED = [
    RESULTS,
    Table(
        "points",
        "Each config's mean utility and costs",
        "task and config",
        [
            *(*_CONFIG, _N),
            Column("failures", int, "The episodes on which the config failed."),
            Column("excluded", int, "The units that `on_failure: exclude` left out for all."),
            *_MEANS,
            Column(
                "pareto",
                bool,
                "Whether no config of its method outdoes it in all costs and utility.",
            ),
            Column("possibly_best", bool, "Whether it may have the task's highest utility."),
            Column("max_loss", float, "For the cheapest of those, the most that taking it loses."),
            Column("episodes", int, "How many episodes it ran."),
            Column("metered_episodes", int, "How many of them its costs come from."),
            Column("guarantee", str, "That of the utility's interval."),
            Column("<cost>_guarantee", str, "That of the cost's interval.", csv_only=True),
            Column("energy_source", str, "Whether energy was measured or modelled."),
            Column("intensity_g_per_kwh pue", float, "The carbon factor behind `co2_g`."),
            Column("<cost>_adapt <cost>_infer", float, "The mean of each phase.", _OF_COST),
            Column("<cost>_startup <cost>_offline", float, "What is paid once.", _OF_COST),
            Column("knobs", dict, "The config's knobs.", csv_only=True),
        ],
        points.point_rows,
        always="task method config n failures utility utility_lo utility_hi pareto",
        in_latex="task method config n utility",
    ),
    Table(
        "leaderboard",
        "Each task's methods, best first",
        "task and method",
        [
            *(TASK, _RANK, METHOD),
            interval("<metric>", "The score of `analysis.leaderboard`.", _OF_SCORE),
            Column("top_config", str, "The best of the configs that the score rests on."),
            Column("top_utility top_<cost>", float, "That config's means."),
        ],
        leaderboard_rows,
        reword=words.leaderboard_row,
    ),
    Table(
        "scores",
        "Each method's scores and ranks",
        "task, score and method",
        _SCORES,
        among(scores.task_scores, "scores"),
        reword=words.score_row,
        in_latex=_SCORES_IN_LATEX,
        always=_SCORES_HEADER,
    ),
    Table(
        "pairs",
        "Paired gaps between methods",
        "task, score and pair of methods",
        _PAIRS,
        among(scores.task_scores, "pairs"),
        reword=words.pair_row,
        in_latex=_PAIRS_IN_LATEX,
        always="task cost metric at method_a method_b gap lo hi verdict p_value",
    ),
    Table(
        "wins",
        "Budgets at which one method beats another, with each pair judged alone",
        "task, cost, pair of methods and range",
        [
            *(TASK, _COST, Column("winner loser", str, "The two methods.")),
            Column("from to", float, "From this budget up to, but not including, that.", _OF_COST),
            GUARANTEE,
            Column(
                "both_fit_from",
                float,
                "Where in that range the loser too has a config within the budget. Empty if it has "
                "none, and so loses by its cost alone.",
                _OF_COST,
                csv_only=True,
            ),
        ],
        among(scores.budget_ranges, "wins"),
        reword=words.win_row,
    ),
    Table(
        "crossings",
        "Where two frontiers surely cross",
        "task, cost, pair of methods and crossing",
        [
            *(TASK, _COST),
            Column("better_below better_above", str, "The method that wins on each side."),
            Column("lo", float, "The least budget at which they may cross.", _OF_COST),
            Column("hi", float, "The greatest.", _OF_COST),
            GUARANTEE,
        ],
        among(scores.budget_ranges, "crossings"),
    ),
    Table(
        "frontiers",
        "Configs on a frontier: those that no other outdoes",
        "frontier, and config on it",
        [*_FRONTIER, Column("certified", bool, "Whether it is certain that no other outdoes it.")],
        among(points.frontier_tables, "frontiers"),
        always="task costs scope method config certified",
    ),
    Table(
        "dominance",
        "Configs that another outdoes, at no more cost and no less utility",
        "frontier, and config off it",
        [
            *_FRONTIER,
            Column("by_method by_config", str, "A config that outdoes it."),
            Column("certified", bool, "Whether that is certain."),
        ],
        among(points.frontier_tables, "dominance"),
    ),
    Table(
        "confusions",
        "Each config's commonest confusions",
        "of a config's five commonest confusions on a task",
        [
            *(*_CONFIG, _ANSWER),
            Column("count of", int, "How often that happened, and how often that truth was asked."),
            Column("share", float, "The first over the second."),
        ],
        among(_mistakes, "confusions"),
        see=_MISTAKES,
    ),
    Table(
        "worst_examples",
        "Each config's worst examples",
        "of the examples on which a config lost most utility in all",
        [
            *_CONFIG,
            Column("example input file", str, "Its id, its text, and an image's or clip's path."),
            _ANSWER,
            Column("asked", int, "How often it was a query."),
            Column("mean_loss", float, "The utility that its answers lacked, on average."),
            Column("episode", int, "That of its worst answer, for `carbonbench show`."),
        ],
        among(_mistakes, "worst_examples"),
        see=_MISTAKES,
    ),
    Table(
        "overall",
        "Scores across tasks",
        "score and method",
        _SCORES,
        among(scores.task_scores, "overall"),
        reword=words.score_row,
        in_latex=_SCORES_IN_LATEX,
        always=_SCORES_HEADER,
    ),
    Table(
        "overall_pairs",
        "Paired gaps across tasks",
        "score and pair of methods",
        _PAIRS,
        among(scores.task_scores, "overall_pairs"),
        reword=words.pair_row,
        in_latex=_PAIRS_IN_LATEX,
    ),
    Table(
        "backbone_scores",
        "Scores and ranks within each backbone",
        "task, backbone, score and method",
        [*_SCORES, _BACKBONE],
        among(scores.by_backbone, "backbone_scores"),
        reword=words.score_row,
        in_latex=_SCORES_IN_LATEX,
    ),
    Table(
        "backbone_pairs",
        "Paired gaps within each backbone",
        "task, backbone, score and pair of methods",
        [*_PAIRS, _BACKBONE],
        among(scores.by_backbone, "backbone_pairs"),
        reword=words.pair_row,
        in_latex=_PAIRS_IN_LATEX,
    ),
    Table(
        "strata",
        "Scores by regime, domain and severity",
        "level, score and method",
        [*_SCORES, *_STRATUM],
        among(scores.by_stratum, "strata"),
        reword=words.score_row,
        in_latex=_SCORES_IN_LATEX,
    ),
    Table(
        "strata_points",
        "Means by regime, domain and severity",
        "level and config",
        [*_CONFIG, *_STRATUM, _N, *_MEANS, GUARANTEE],
        among(scores.by_stratum, "strata_points"),
    ),
    Table(
        "positions",
        "Means by position in a block, and amortised: averaged up to there",
        "continual task, config and position",
        [
            *(*_CONFIG, Column("position", object, "The place in the block."), _N, *_MEANS),
            interval("utility_amortised", "The mean from the block's start up to there."),
            interval("<cost>_amortised", "The same of each cost.", _OF_COST),
            interval("state_bytes", "The size of the method's state.", "bytes"),
            GUARANTEE,
        ],
        position_rows,
        section="tracks",
        see="[the continual track](tracks.md#continual)",
    ),
    *stages.TABLES,
    *gates.TABLES,
    Table(
        "proxy_weights",
        "The proxy cost's weights, declared and fitted",
        "set of weights",
        [
            Column("fitted_to", str, "The measured cost. Empty for the declared weights."),
            Column("used", bool, "Whether the proxy has these weights."),
            Column("alpha beta gamma kappa per_step", float, "The weights."),
            Column("retr", str, "The form of the retrieval's term."),
            Column("constant r_squared", float, "The fit's constant, and the variance explained."),
            Column("identified", bool, "Whether the grid tells the weights apart."),
        ],
        lambda study: study.once(costs.proxy_weights)[0],
        see="[the proxy cost](gate.md#the-proxy-cost)",
    ),
    Table(
        "ablations",
        "The change when one knob alone changes",
        "ablation, task, pair of values and quantity",
        [
            *(TASK, METHOD, Column("knob", str, "The knob.")),
            Column("from to", object, "Its two values."),
            Column("quantity", str, "`utility`, a cost or a score."),
            Column("change lo hi", float, "The paired change.", "the quantity's"),
            *(GUARANTEE, Column("split", str, "`test`, or `diagnostic` if the method ran on it.")),
            Column("feasible", bool, "For a score, whether both values have one.", csv_only=True),
        ],
        ablation_rows,
        reword=words.ablation_row,
        section="ablations",
        always="task method knob from to quantity change lo hi",
    ),
    Table(
        "portfolio",
        "One config for each domain and severity, chosen on dev",
        "task and stratum, and a last one for the whole",
        [
            *(*_CONFIG, Column("stratum", str, "Its domain and severity, where those vary.")),
            *(Column("weight", float, "Its share of the episodes."), *_MEANS, GUARANTEE),
            Column("<cost>_startup <cost>_offline", float, "An episode's part of these.", _OF_COST),
            Column("within_budget", bool, "Whether the whole fits its budget on test."),
        ],
        lambda study: study.once(choices.portfolio)[0],
        corrected=(2, ".*"),
        see="[choices on dev](statistics.md#choices-on-dev)",
    ),
    Table(
        "coverage",
        "A few configs that cover many episodes",
        "task and pick",
        [
            *(*_CONFIG, Column("pick", int, "Its turn, from 1.")),
            interval("covered", "The share of test episodes that the picks so far cover."),
            Column("share_of_best", float, "What greedy picks surely reach of the best cover."),
            *(Column("chosen_on", str, "`dev`, or `test` if there is no dev."), GUARANTEE),
        ],
        choices.coverage_rows,
        see="[choices on dev](statistics.md#choices-on-dev)",
    ),
    Table(
        "open_set",
        "What each config keeps and turns away",
        "open-set task and config",
        [
            *(*_CONFIG, Column("episodes", int, "The test episodes that it finished.")),
            Column("accuracy", float, "With none of these as an answer."),
            Column("kept", float, "The share of in-scope queries that it answers."),
            Column("turned_away", float, "The share of out-of-scope queries that it does not."),
            Column("auroc one_minus_aurc", float, "The utilities that need no threshold."),
        ],
        among(abstaining_tables, "open_set"),
        see="[abstaining](abstaining.md#in-a-study)",
    ),
    Table(
        "risk_coverage",
        "Error against the share of queries answered",
        "hold-out or open-set task, config and share",
        [
            *(*_CONFIG, Column("answered", float, "The share of queries, surest first.")),
            Column("error", float, "The share of those answers that is wrong."),
        ],
        among(abstaining_tables, "risk_coverage"),
        see="[abstaining](abstaining.md#in-a-study)",
    ),
    *simulator.TABLES,
    Table(
        "one_off_costs",
        "Start-up and offline costs, and when they pay off",
        "task, cost and config",
        [
            *(*_CONFIG, _COST),
            Column("startup offline per_episode", float, "Paid once, and each time.", _OF_COST),
            Column(
                "worth_episodes", float, "What is paid once, over an episode's cost.", "episodes"
            ),
            Column("pays_off_after", float, "When it overtakes the last rival.", "episodes"),
            Column("against_method against_config", str, "That rival, which is cheaper to start."),
        ],
        costs.one_off_rows,
        see="[costs paid once](metering.md#costs-paid-once)",
    ),
    Table(
        "communication",
        "Bytes and rounds, and what the busiest client and the server spent",
        "federated task and config",
        [
            *(*_CONFIG, Column("mode", str, "`local`, `server` or `hybrid`."), _N, _MEANS[0]),
            interval("comm_bytes", "What an episode sends, both ways.", "bytes"),
            Column("comm_bytes_up", float, "What the clients send of that.", "bytes"),
            Column("comm_rounds", float, "The mean number of rounds."),
            Column("<cost>_client <cost>_server", float, "Joules, FLOPs and seconds.", _OF_COST),
        ],
        communication_rows,
        section="tracks",
        see="[the federated track](tracks.md#federated)",
    ),
    Table(
        "recall",
        "Each index's recall against its latency",
        "index, scope and number of probes",
        [
            Column("built index device", str, "What it was built for, its kind, and where."),
            Column("rows width bytes", int, "Its size."),
            Column("searched", str, "All rows, or those of a few classes."),
            Column("probes", int, "Empty for an exact search."),
            Column("recall", float, "The share of the true 10 nearest that it finds."),
            Column("seconds_per_key", float, "The time of a search.", "s"),
        ],
        recall_rows,
        see="[retrieval](retrieval.md#memories)",
    ),
    Table(
        "repeats",
        "The spread of repeated episodes, by its source",
        "task, config and quantity",
        [
            *(*_CONFIG, Column("quantity", str, "`utility` or a cost.")),
            Column("episodes runs", int, "The episodes that were repeated, and all their runs."),
            Column("mean", float, "Over those runs.", "the quantity's"),
            Column(
                "measurement_sd seed_sd episode_sd",
                float,
                "The spread with one seed, what a new seed adds, and what a new episode adds.",
                "the quantity's",
            ),
            Column("same_seed_same_outputs", bool, "Whether a seed always gave the same outputs."),
        ],
        costs.repeat_rows,
        see="[repeats](metering.md#repeats)",
    ),
    Table(
        "rule_changes",
        "Verdicts that the other rule for failures would change",
        "such task, score and pair of methods",
        [
            *(*_PAIR, _VERDICT),
            Column("other_verdict other_rule", str, "The verdict under that `on_failure`."),
        ],
        scores.rule_change_rows,
        reword=words.pair_row,
    ),
]
TABLES = {table.name: table for table in _DECLARED}


def tables_in(folder: Path) -> list[str]:
    """The summary is written last. Without it, they may be those of an earlier log."""
    if not (folder / summary.NAME).is_file():
        return []
    return [name for name, table in TABLES.items() if table.csv_path(folder).is_file()]


def read_table(folder: Path, name: str) -> pd.DataFrame:
    """With its columns' declared types. An empty cell is missing."""
    if not isinstance(name, str) or name not in TABLES:
        raise UserError(f"There is no table {name!r}.", suggest(str(name), TABLES), folder)
    table, again = TABLES[name], "Run the study or `analyze` again, which reruns no model."
    if name not in (present := tables_in(folder)):
        fix = f"It is written only where it has rows. This folder has {listed(present, 40)}."
        fix = again if table.always or not present else fix
        raise UserError(f"The table '{name}' is not here.", fix, folder)
    try:
        columns = {}
        for heading, *cells in zip(*read_csv(table.csv_path(folder)), strict=True):
            declared = table.column(heading)  # another version's folder may have other columns
            columns[heading] = typed_column(cells, declared.type if declared else object)
        if columns:
            return pd.DataFrame(columns)
    except (OSError, ValueError, KeyError, OverflowError, csv.Error):
        pass
    raise UserError("This table is damaged.", again, table.csv_path(folder))
