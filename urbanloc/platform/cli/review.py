from typing import Annotated, Any

import typer

from urbanloc.jobs.requests.reviews import Confirm, Move, Reject, Relabel, ResetReviews, Review
from urbanloc.platform.cli.common import run, workspace
from urbanloc.platform.cli.output import tell
from urbanloc.platform.cli.parameters import taking

command = typer.Typer(no_args_is_help=True)

ObjectIds = Annotated[list[int], typer.Argument(metavar="ID...", help="Their ids in the view objects.")]


def _add(request: type[Review], done: str) -> None:
    @command.command(request.action)
    @taking(request, "region", without=["object_id"])
    def review(ids: ObjectIds, **options: Any) -> None:
        with workspace() as opened:
            for object_id in ids:
                tell(f"{done} object {request.parse(object_id=object_id, **options).run(opened._session)}")


_add(Confirm, "Confirmed")
_add(Reject, "Rejected")


@command.command("move", context_settings={"ignore_unknown_options": True})  # A western longitude is not an option.
@taking(Move, "region", "object_id", "lon", "lat")
def move(**options: Any) -> None:
    tell(f"Moved object {run(Move.parse(**options))}")


@command.command("relabel")
@taking(Relabel, "region", "object_id", "object_class")
def relabel(**options: Any) -> None:
    tell(f"Relabelled object {run(Relabel.parse(**options))}")


_add(ResetReviews, "Reset")
