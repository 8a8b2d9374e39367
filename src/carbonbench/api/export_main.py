"""The process of `Results.export`. A fit seeds generators, imports plug-ins and changes folder."""

import json
import signal
import sys
from pathlib import Path

from carbonbench.core.config_file import ConfigFile
from carbonbench.core.exits import exit_on_mistake
from carbonbench.deploy.exporting import Options, export


class ExportRequest(Options):
    results: Path
    out: Path
    method: str | None
    config: str | None
    task: str | None


if __name__ == "__main__":
    # A parent may pass on that it ignores the signal, as a notebook's kernel does between cells.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with exit_on_mistake():
        given = ConfigFile.of(json.loads(sys.argv[1]))
        asked = given.validate(ExportRequest, given.data)
        export(asked.results, asked.method, asked.out, asked.config, asked.task, asked)
