"""`carbonbench recommend`."""

from typing import Annotated

import typer

from carbonbench.cli.options import AsJson, Results
from carbonbench.cli.paths import results_folder


def recommend(
    results: Results,
    budget: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COST=LIMIT",
            help="Choose the best config within this, such as joules=5. It limits one benchmark "
            "episode or, with --predictions, the whole workload. Repeat it for several costs.",
        ),
    ] = None,
    target: Annotated[
        float | None,
        typer.Option(
            metavar="UTILITY", help="Choose the cheapest config with this utility, as in 0.9."
        ),
    ] = None,
    cost: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="What is to be cheapest. Default: the budget's, or the leaderboard's.",
        ),
    ] = None,
    predictions: Annotated[
        float | None, typer.Option(metavar="N", help="The workload's predictions, as in 1e6.")
    ] = None,
    adaptations: Annotated[
        float | None,
        typer.Option(
            metavar="N", help="How often it learns from your rows in that time. Default: 1."
        ),
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="One task. Default: the weighted mixture of all."),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Choose by this utility, such as macro_f1, with no new run. Default: the study's.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say what to deploy, what it costs, and how sure that is."""
    from carbonbench.analysis.deciding.recommend import recommend as decide
    from carbonbench.analysis.deciding.request import Request
    from carbonbench.cli.recommendation import print_recommendation

    request = Request.parse(budget or [], target, cost, predictions, adaptations, task, metric)
    found = decide(results_folder(results), request, reads_data=True)
    if as_json:
        print(found.model_dump_json(indent=2, ensure_ascii=True))
    else:
        print_recommendation(found)
