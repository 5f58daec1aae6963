from typing import Any

from urbanloc.jobs.answers import to_json
from urbanloc.jobs.requests.build import Rollback
from urbanloc.platform.cli.common import AsJson, run
from urbanloc.platform.cli.output import tell
from urbanloc.platform.cli.parameters import taking


@taking(Rollback, "region")
def command(as_json: AsJson = False, **options: Any) -> None:
    report = run(Rollback.parse(**options))
    counts = {name: getattr(report.objects, name) for name in ("added", "removed", "moved")}
    if as_json:
        print(to_json({"restored_to": report.restored_to, "objects": counts}))
    else:
        changes = ", ".join(f"{count} {name}" for name, count in counts.items())
        print(f"Rolled back to {report.restored_to:%Y-%m-%d %H:%M:%S} UTC. Objects: {changes}.")
    tell("The next refresh reads the sources again, so first mend or remove the files that were wrong.", "dim")
