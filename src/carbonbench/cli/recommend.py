"""`carbonbench recommend`."""

from typing import Annotated

from carbonbench.cli.options import AsJson, Folder, given_budget, option

_BUDGET = (
    "Choose the best config within this, such as joules=5. It limits one benchmark episode or, "
    "with --predictions, the whole workload. Repeat it for several costs."
)
_COST = "What is to be cheapest. Default: the budget's, or the leaderboard's."
_METRIC = "Choose by this utility, such as macro_f1, with no new run. Default: the study's."


def recommend(
    results: Folder,
    budget: Annotated[list[str] | None, option("COST=LIMIT", _BUDGET)] = None,
    target: Annotated[
        float | None, option("UTILITY", "Choose the cheapest config with this utility, as in 0.9.")
    ] = None,
    cost: Annotated[str | None, option("NAME", _COST)] = None,
    predictions: Annotated[
        float | None, option("N", "The workload's predictions, as in 1e6.")
    ] = None,
    adaptations: Annotated[
        float | None, option("N", "How often it learns from your rows in that time. Default: 1.")
    ] = None,
    task: Annotated[
        str | None, option("NAME", "One task. Default: the weighted mixture of all.")
    ] = None,
    metric: Annotated[str | None, option("NAME", _METRIC)] = None,
    as_json: AsJson = False,
) -> None:
    """Say what to deploy, what it costs, and how sure that is.

    Limits are inclusive, and a tie goes to the cheaper config. Where nothing meets the goal, it
    says what comes nearest, and still exits with 0. The choice goes by the test episodes, whatever
    `analysis.choose_knobs_on` says.
    """
    from carbonbench.api.results import Results
    from carbonbench.cli.recommendation import print_recommendation

    limits = given_budget(budget)
    found = Results(results).recommend(
        budget=limits,
        target=target,
        cost=cost,
        predictions=predictions,
        adaptations=adaptations,
        task=task,
        metric=metric,
    )
    if as_json:
        print(found.model_dump_json(indent=2, ensure_ascii=True))
    else:
        print_recommendation(found)
