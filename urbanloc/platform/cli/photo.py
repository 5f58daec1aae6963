from typing import Any

import typer

from urbanloc.jobs.requests.regions import DeletePhoto
from urbanloc.platform.cli.common import Confirmed, confirm, run
from urbanloc.platform.cli.output import printable, tell
from urbanloc.platform.cli.parameters import taking

command = typer.Typer(no_args_is_help=True)


@command.command("delete")
@taking(DeletePhoto, "region", "photo")
def delete(yes: Confirmed = False, **options: Any) -> None:
    request = DeletePhoto.parse(**options)
    confirm(f"Delete the photo {printable(request.photo)} from {request.region} for good?", yes)
    name = run(request)
    tell(f"Deleted {name}. Your own file and earlier backups still hold it.")
    tell(f"Run `urbanloc build {request.region}` to update the map.")
