"""`carbonbench show`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from carbonbench.analysis.wording import share
from carbonbench.cli.options import AsJson, Method, Results, Task
from carbonbench.cli.paths import results_folder
from carbonbench.cli.terminal import plain_console, plain_table
from carbonbench.core.text import printable

if TYPE_CHECKING:
    from carbonbench.analysis.example_wording import Wording


def show(
    results: Results,
    task: Task = None,
    method: Method = None,
    config: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Only this config, such as steps=2.")
    ] = None,
    episode: Annotated[
        int, typer.Option(min=0, max=1_000_000, metavar="N", help="Counts from 0.")
    ] = 0,
    split: Annotated[str, typer.Option(metavar="NAME", help="test, dev or diagnostic.")] = "test",
    as_json: AsJson = False,
) -> None:
    """Print an episode, and what a method predicted in it."""
    from carbonbench.analysis.example_wording import WORDING, input_text
    from carbonbench.audit.episode_view import chosen_name, view_episode

    views = view_episode(results_folder(results), task, method, episode, split)
    if config is not None:
        chosen_name("config", config, [view["config"] for view in views])
        views = [view for view in views if view["config"] == config]
    if as_json:
        print(json.dumps(views, indent=2))
        return
    console, first = plain_console(), views[0]
    words = WORDING[first["family"]](first["classes"])
    for line in _facts(first):
        console.print(printable(line), soft_wrap=True)
    holder = ["Client"] * ("client" in first["support"][0])
    support = plain_table("Support", words.support_heading, *holder)
    for example in words.ordered(first["support"]):
        cells = (input_text(example), words.shown(example))
        support.add_row(*map(printable, cells), *_client(example))
    for example in first.get("unlabelled", []):
        support.add_row(printable(input_text(example)), "(unlabelled)", *_client(example))
    console.print(support)
    for view in views:
        console.print(printable(f"\n{view['config']}: {_outcome(view, words)}"), style="bold")
        if action := view.get("action"):
            taken = f"{action['method']} [{action['config']}]"
            console.print(printable(f"At a score of {view['score']:.3g}, the gate took {taken}."))
        if "state_bytes" in view:
            console.print(f"It carries {view['state_bytes']:,.0f} bytes of state.")
        if view["status"] != "ok":
            continue
        queries = plain_table("Query", words.query_heading, "Prediction", *holder)
        for query in view["queries"]:
            answer = (input_text(query), words.truth(query), words.verdict(query))
            queries.add_row(*map(printable, answer), *_client(query))
        console.print(queries)
        if prompt := view["queries"][0].get("prompt"):
            console.print("\nThe first query's prompt:", style="bold")
            console.print(printable(prompt), soft_wrap=True)
            if len(votes := view["queries"][0].get("votes", ())) > 1:
                console.print(f"\nThat is the first of {len(votes)} orders. --json gives them all.")


def _client(example: dict[str, Any]) -> list[str]:
    return [str(example["client"])] if "client" in example else []


def _facts(view: dict[str, Any]) -> list[str]:
    names = ("block", "position", "domain", "language")
    facts = [f"{name.title()}: {view[name]}" for name in names if name in view]
    renamed = zip(view.get("true_classes", []), view["classes"], strict=False)
    return facts + [f"'{true}' is shown to the method as '{seen}'" for true, seen in renamed]


def _outcome(view: dict[str, Any], words: "Wording") -> str:
    if view["status"] != "ok":
        return f"{view['status']}. {view['error']}"
    [(name, value)] = view["utility"].items()
    return ", ".join([*words.tally(view["queries"]), f"{name.replace('_', ' ')} {share(value)}"])
