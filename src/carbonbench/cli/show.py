"""`carbonbench show`."""

from typing import TYPE_CHECKING, Annotated, Any

from carbonbench.analysis.wording import share
from carbonbench.api.paths import results_folder
from carbonbench.cli.options import AsJson, Folder, Method, Task, option
from carbonbench.cli.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from carbonbench.audit.episode_view import EpisodeView
    from carbonbench.families.wording import WordedExample, Wording


def show(
    results: Folder,
    task: Task = None,
    method: Method = None,
    config: Annotated[str | None, option("LABEL", "Only this config, such as steps=2.")] = None,
    episode: Annotated[int, option("N", "Counts from 0.", min=0, max=1_000_000)] = 0,
    split: Annotated[str, option("NAME", "test, dev or diagnostic.")] = "test",
    as_json: AsJson = False,
) -> None:
    """Print an episode, and what a method predicted in it.

    With --json it prints a list with one object a config. Each example has its `id`, `input` and
    `label`, and a query also its `prediction` and `scores`. The `input` of an image or a clip is
    its path in the results folder.
    """
    from carbonbench.audit.episode_view import view_episode
    from carbonbench.families.registry import FAMILIES

    views = view_episode(results_folder(results), task, method, episode, split, config)
    if as_json:
        print_json(views)
        return
    words = FAMILIES[views[0]["family"]].wording(views[0]["classes"])
    _print_support(views[0], words)
    for view in views:
        _print_outcome(view, words)


def _print_support(view: "EpisodeView", words: "Wording") -> None:
    for name in ("block", "position", "domain", "language"):
        if (fact := view.get(name)) is not None:
            say(f"{name.title()}: {fact}")
    for true, seen in zip(view.get("true_classes", []), view["classes"], strict=False):
        say(f"'{true}' is shown to the method as '{seen}'")
    support = sorted(view["support"], key=lambda example: words.rank(example["label"]))
    rows = [(example, words.shown(_answered(example))) for example in support]
    rows += [(example, "(unlabelled)") for example in view.get("unlabelled", [])]
    if rows:
        _print_examples(["Support", words.support_heading], rows)
    else:
        say(f"No shots. The classes are: {', '.join(view['classes'])}")


def _print_outcome(view: "EpisodeView", words: "Wording") -> None:
    queries, outcome = view["queries"], f"{view['status']}. {view['error']}"
    answers = list(map(_answered, queries))
    if view["status"] == "ok":
        [(name, value)] = view["utility"].items()
        utility = f"{name.replace('_', ' ')} {share(value or 0)}"
        outcome = ", ".join([*words.tally(answers), utility])
    say(f"\nConfig {view['config']}: {outcome}", "bold")
    if action := view.get("action"):
        taken = f"{action['method']} [{action['config']}]"
        opening = "The" if (score := view["score"]) is None else f"At a score of {score:.3g}, the"
        say(f"{opening} gate took {taken}.")
    if "state_bytes" in view:
        say(f"It carries {view['state_bytes']:,.0f} bytes of state.")
    if view["status"] != "ok":
        return
    rows = [(q, words.truth(a), words.verdict(a)) for q, a in zip(queries, answers, strict=True)]
    _print_examples(["Query", words.query_heading, "Prediction"], rows)
    if prompt := queries[0].get("prompt"):
        say("\nThe first query's prompt:", "bold")
        say(prompt)
        if len(votes := queries[0].get("votes", ())) > 1:
            say(f"\nThat is the first of {len(votes)} orders. --json gives them all.")


def _print_examples(header: list[str], rows: list[Any]) -> None:
    """Each row starts with its example, which gives the first cell and any client."""
    from carbonbench.analysis.examples import input_text

    client = ["client"] * ("client" in rows[0][0])
    print_table(
        [*header, *map(str.title, client)],
        ([input_text(own), *cells, *(own.get(key, "") for key in client)] for own, *cells in rows),
    )


def _answered(example: dict[str, Any]) -> "WordedExample":
    from carbonbench.families.wording import WordedExample

    return WordedExample(*map(example.get, WordedExample._fields))
