"""`carbonbench gc`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from carbonbench.cli.paths import check_config
from carbonbench.core.errors import counted


def gc(
    keep: Annotated[
        list[Path] | None,
        typer.Argument(metavar="CONFIG", help="More studies whose entries are to be kept."),
    ] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete what is listed.")] = False,
) -> None:
    """List or delete the store's unused files.

    A file is in use if a study with a folder under results/ needed it in its last run.
    """
    for config in keep or []:
        check_config(config)
    from carbonbench.core.locks import holding
    from carbonbench.core.store import Store
    from carbonbench.study import garbage
    from carbonbench.study.planner import make_plan

    store = Store()
    if not store.root.is_dir():
        print(f"There is no store at {store.root}.")
        return
    store.check_format()
    lock = holding(store.lock_path("workflow"), "the run in this folder")
    with lock if delete else nullcontext():
        plans = [*garbage.started_plans(), *(make_plan(path, store) for path in keep or [])]
        files = garbage.unused_files(store, plans)
        size = (
            f"{counted(len(files), 'unused file')}, {decimal(sum(f.stat().st_size for f in files))}"
        )
        for path in files:
            print(path)
        if delete:
            garbage.delete(files, store)
    hint = " Add --delete to free that." if files else ""
    print(f"Deleted {size}." if delete else f"{size}.{hint}")
