"""The gates' tables, declared."""

from functools import partial

from carbonbench.analysis.gates import rows
from carbonbench.analysis.tables.rows import Row, Tables, grouped
from carbonbench.analysis.tables.table import (
    CONFIG,
    GUARANTEE,
    METHOD,
    TASK,
    Column,
    Table,
    interval,
)
from carbonbench.analysis.tables.words import DASH


def by_gate(tables: Tables) -> dict[str, Tables]:
    """Each gate's own rows of the gates' tables."""
    own = {table.name: grouped(tables[table.name], "gate") for table in TABLES}
    return {gate: {name: of.get(gate, []) for name, of in own.items()} for gate in own["gate"]}


def _policy_in_words(row: Row) -> Row:
    return row if row["feasible"] else row | {"objective": DASH, "verdict": "over budget"}


_COST = "the gate's cost's"
_GATE = Column("gate", str, "The gate.")
_AIM = [
    _GATE,
    Column("aim", str, "`lambda`, `mean_budget` or `hard_budget`."),
    Column("lambda budget", float, "That value. The other is empty.", given=True),
]
_POLICY = Column("policy", str, "The gate, a fixed policy or an oracle.")
_SHARE_TUNED = Column("share_tuned", float, "The share of episodes in which it tunes.")
_GAP = [
    Column(
        "gap_to_best_fixed gap_lo gap_hi",
        float,
        "The gap in J. Negative is better. A gate's intervals hold together over all its lambdas "
        "and budgets.",
    ),
    Column(
        "verdict",
        str,
        "`better`, `worse`, `same` or `undecided`, for a ranked policy. `overspent` is a lower "
        "loss that was bought with more than the budget.",
    ),
    GUARANTEE,
    Column(
        "approx_t_lo approx_t_hi",
        float,
        "If undecided, the gap's approximate t interval.",
        csv_only=True,
    ),
    Column("episodes_to_decide", float, "If undecided, about how many units would decide it."),
]
_INTERVALS = 4, "(gap|objective|approx_t).*_(lo|hi)|verdict|guarantee|episodes_to_decide"
_table = partial(Table, section="gates", see="[gates](gate.md#reading-the-result)")

TABLES = [
    _table(
        "gate",
        "Gates beside fixed policies and oracles",
        "gate, lambda or budget, and policy",
        [
            *(*_AIM, Column("tasks", str, "The gate's tasks."), _POLICY),
            Column("kind", str, "`fixed`, `gate` or `oracle`."),
            Column("method config", str, "The gate's, or those that a fixed policy takes."),
            Column("feasible", bool, "Whether a policy of this kind meets the budget on dev."),
            interval("objective", "J: loss + lambda x cost, or under a budget the loss."),
            interval("loss", "The mean of 1 - utility, on test."),
            interval("cost", "The mean cost, on test.", _COST),
            Column("cost_name", str, "Which cost that is."),
            _SHARE_TUNED,
            Column("share_retrieving", float, "The share in which it retrieves."),
            Column("tail", float, "1 - `analysis.quantile`."),
            Column("loss_tail cost_tail", float, "The quantiles at that level."),
            Column("over_budget", float, "The share of metered episodes over the budget."),
            Column("n", int, "The number of statistical units."),
            *_GAP,
            Column("best_fixed", bool, "Whether it is the best fixed policy."),
            Column("reference", bool, "Whether it is shown for reference, and not ranked."),
            interval("gap_to_oracle", "The gate's J less the oracle's."),
            interval("gap_to_split_half", "The gate's J less the split-half oracle's."),
            Column(
                "share_of_oracle_gain share_of_split_half_gain",
                float,
                "The gate's gain on the best fixed policy, over that oracle's.",
            ),
            Column("scores", str, "Those that the gate reads, and so pays for."),
            Column("rule", str, "The policy in words."),
        ],
        lambda study: study.once(rows.policy_rows),
        reword=_policy_in_words,
        in_latex="gate lambda budget policy objective gap_to_best_fixed "
        "verdict share_of_split_half_gain",
        corrected=_INTERVALS,
    ),
    _table(
        "gate_actions",
        "The share of each action that a gate takes",
        "gate, lambda or budget, and action",
        [
            *(*_AIM, METHOD, CONFIG),
            Column("tunes", bool, "Whether the action tunes."),
            Column("share", float, "Its share of the test episodes."),
        ],
        rows.for_each_aim(rows.action_rows),
    ),
    _table(
        "gate_costs",
        "The parts of a gate's cost",
        "gate, lambda or budget, and part",
        [
            *_AIM,
            Column("part", str, "The parts sum to the gate's cost."),
            Column("cost", float, "Its mean.", _COST),
        ],
        rows.for_each_aim(rows.part_rows),
    ),
    _table(
        "gate_strata",
        "Gates, task by task",
        "gate, lambda or budget, and task: one for the gate, and one for the best fixed policy",
        [
            *(*_AIM, TASK, _POLICY, _SHARE_TUNED),
            Column("severity", float, "The task's, if it has just one."),
            interval("utility", "The mean utility."),
            Column("cost", float, "The mean cost.", _COST),
        ],
        rows.for_each_gate(rows.task_rows),
    ),
    _table(
        "gate_scores",
        "What each score tells apart",
        "gate, score and split",
        [
            _GATE,
            Column("score method config", str, "The score, and the config that computes it."),
            Column("decides", bool, "Whether the gate may go by it."),
            Column("split", str, "`dev` or `test`."),
            Column("n failures", int, "The episodes, and those in which the score failed."),
            Column("auc_shifted", float, "For the tasks above the gate's least severity."),
            Column(
                "auc_tuning_pays share_tuning_pays",
                float,
                "For the episodes in which dev's best action that tunes beats its best that does "
                "not, and their share.",
            ),
            Column(
                "correlation_with_gain",
                float,
                "With the gain of dev's best action over its second best, in each episode.",
            ),
            Column("cost", float, "The score's mean cost.", _COST),
            Column("seconds", float, "Its mean time.", "s"),
        ],
        rows.for_each_gate(rows.score_rows),
    ),
    _table(
        "gate_weights",
        "Gates under other cost weights",
        "gate, lambda or budget, weight and factor",
        [
            *_AIM,
            Column("weight", str, "The one that is changed. A measured cost is scaled as a whole."),
            Column("factor", float, "What it is multiplied by.", given=True),
            Column("same_choices", float, "The share of choices that stay, once recalibrated."),
            Column("objective objective_if_not_recalibrated", float, "J under the new weight."),
            *_GAP,
        ],
        rows.for_each_gate(rows.stability_rows),
        corrected=_INTERVALS,
    ),
]
