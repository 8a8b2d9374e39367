"""`carbonbench doctor`."""

import json
from dataclasses import asdict

from carbonbench.cli.options import AsJson
from carbonbench.cli.terminal import plain_console, plain_table


def doctor(as_json: AsJson = False) -> None:
    """List devices and energy sensors, and how to mend them."""
    from carbonbench.metering.diagnosis import diagnose

    findings = list(diagnose())
    if as_json:
        print(json.dumps(list(map(asdict, findings)), indent=2))
        return
    table = plain_table("", "", "")
    table.show_header = False
    for finding in findings:
        table.add_row(finding.state, finding.subject, f"{finding.fact} {finding.fix}".strip())
    plain_console().print(table)
