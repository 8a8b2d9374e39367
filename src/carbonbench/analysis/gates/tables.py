"""The declarations of the gates' tables."""

from collections.abc import Sequence

from carbonbench.analysis.tables.table import (
    CONFIG,
    GUARANTEE,
    METHOD,
    TASK,
    Column,
    Table,
    interval,
)

_COST = "the gate's cost's"
_GATE = Column("gate", str, "The gate.")
_AIM = [
    _GATE,
    Column("aim", str, "Whether it is calibrated for a lambda or for a budget."),
    Column("lambda budget", float, "That value. The other is empty.", given=True),
]
_POLICY = Column("policy", str, "The gate, a fixed policy or an oracle.")
_SHARE_TUNED = Column("share_tuned", float, "The share of episodes in which it tunes.")
_GAP = [
    Column("gap_to_best_fixed gap_lo gap_hi", float, "The gap in J. Negative is better."),
    Column("verdict", str, "`better`, `worse`, `same` or `undecided`."),
    GUARANTEE,
    Column("approx_t_lo approx_t_hi", float, "If undecided, the gap's approximate t interval."),
    Column("episodes_to_decide", float, "If undecided, about how many would decide it."),
]
_INTERVALS = 2, "(gap|objective|approx_t).*_(lo|hi)|verdict|guarantee|episodes_to_decide"


def _table(
    name: str,
    caption: str,
    each: str,
    columns: Sequence[Column],
    corrected: tuple[int, str] | None = None,
) -> Table:
    return Table(
        *(name, caption, each, columns),
        lambda study: study.gates.tables[name],
        section="gates",
        corrected=corrected,
        see="[gates](gate.md#outputs)",
    )


TABLES = [
    _table(
        "gate",
        "Gates beside fixed policies and oracles",
        "gate, lambda or budget, and policy",
        [
            *(*_AIM, Column("tasks", str, "The gate's tasks."), _POLICY),
            Column("kind", str, "`fixed`, `gate` or `oracle`."),
            Column("method config", str, "The gate's, or those of the actions that it takes."),
            Column("feasible", bool, "Whether a policy of this kind meets the budget on dev."),
            interval("objective", "J: the loss, plus lambda times the cost."),
            interval("loss", "The mean of 1 - utility, on test."),
            interval("cost", "The mean cost, on test.", _COST),
            Column("cost_name", str, "Which cost that is."),
            _SHARE_TUNED,
            Column("share_retrieving", float, "The share in which it retrieves."),
            Column("tail", float, "1 - `analysis.quantile`."),
            Column("loss_tail cost_tail", float, "The quantiles at that level."),
            Column("over_budget", float, "The share of episodes that cost more than the budget."),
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
            Column("rule", str, "The policy in words."),
        ],
        _INTERVALS,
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
    ),
    _table(
        "gate_scores",
        "What each shift score tells apart (AUC)",
        "gate, score and split",
        [
            _GATE,
            Column("score method", str, "The score, and the entry that computes it."),
            Column("decides", bool, "Whether the gate goes by it."),
            Column("split", str, "`dev` or `test`."),
            Column("n failures", int, "The episodes, and those in which the score failed."),
            Column("auc_shifted", float, "For the tasks above the gate's least severity."),
            Column(
                "auc_tuning_pays share_tuning_pays",
                float,
                "For the episodes in which dev's best action that tunes beats its best that does "
                "not, and their share.",
            ),
            Column("cost", float, "The score's mean cost.", _COST),
            Column("seconds", float, "Its mean time.", "s"),
        ],
    ),
    _table(
        "gate_weights",
        "Gates under other cost weights",
        "gate, lambda or budget, weight and factor",
        [
            *_AIM,
            Column("weight", str, "The one that is changed. A measured cost is scaled as a whole."),
            Column("factor", float, "What it is multiplied by.", given=True),
            Column("same_choices", float, "The share of choices that calibrating again leaves."),
            Column("objective objective_if_not_recalibrated", float, "J under the new weight."),
            *_GAP,
        ],
        _INTERVALS,
    ),
]
