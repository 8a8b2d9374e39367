"""`carbonbench gc`."""

from pathlib import Path
from typing import Annotated

from rich.filesize import decimal

from carbonbench.cli.options import argument, check_config, switch
from carbonbench.core.errors import counted
from carbonbench.core.store import Store


def gc(
    keep: Annotated[
        list[Path] | None, argument("CONFIG", "More studies whose entries are to be kept.")
    ] = None,
    delete: Annotated[bool, switch("--delete", "Delete what is listed.")] = False,
) -> None:
    """List or delete the store's unused files.

    A file is in use if a study with a folder under results/ needed it in its last run.
    """
    for config in keep or []:
        check_config(config)
    from carbonbench.api.studies import collect_garbage

    if (sizes := collect_garbage(keep or [], delete)) is None:
        print(f"There is no store at {Store().root}.")
        return
    size = f"{counted(len(sizes), 'unused file')}, {decimal(sum(sizes.values()))}"
    hint = " Add --delete to free that." if sizes else ""
    print(*sizes, f"Deleted {size}." if delete else f"{size}.{hint}", sep="\n")
