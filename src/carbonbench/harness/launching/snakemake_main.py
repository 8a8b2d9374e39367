"""`python -m snakemake`, with quicker imports, and on all cores unless told otherwise."""

import signal
import sys

from carbonbench.core.startup import collector_paused

# A parent may pass on that it ignores the signal, as a notebook's kernel does between cells.
signal.signal(signal.SIGINT, signal.default_int_handler)

with collector_paused():
    from snakemake.cli import args_to_api, parse_args, parse_cores
    from snakemake.exceptions import print_exception

    import carbonbench.harness.launching.launch  # noqa: F401 (the Snakefile's one import)

try:
    parser, options = parse_args(None)
    # With --jobs, --cores would cut a cluster job's threads to this machine's cores.
    if options.cores is None and options.jobs is None:
        options.cores = parse_cores("all")
    sys.exit(0 if args_to_api(options, parser) else 1)
except Exception as error:
    print_exception(error)
    sys.exit(1)
