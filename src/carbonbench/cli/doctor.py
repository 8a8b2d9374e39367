"""`carbonbench doctor`."""

from dataclasses import asdict

from carbonbench.cli.options import AsJson
from carbonbench.cli.terminal import print_json, print_table


def doctor(as_json: AsJson = False) -> None:
    """List devices and energy sensors, and how to mend them."""
    from carbonbench.metering.diagnosis import diagnose

    if as_json:
        print_json(list(map(asdict, diagnose())))
    else:
        rows = ((own.state, own.subject, f"{own.fact} {own.fix}".strip()) for own in diagnose())
        print_table(("", "", ""), rows)
