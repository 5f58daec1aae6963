from typing import Annotated, Any

import typer

from urbanloc.errors import InputError
from urbanloc.jobs.requests.reviews import AddObject, Confirm, Move, Reject, Relabel, ResetReviews, Review
from urbanloc.platform.cli.common import run, workspace
from urbanloc.platform.cli.output import tell
from urbanloc.platform.cli.parameters import taking

command = typer.Typer(no_args_is_help=True)

ObjectIds = Annotated[list[int], typer.Argument(metavar="ID...", help="Their ids in the view objects.")]
Class = Annotated[str, typer.Argument(metavar="CLASS", help=AddObject.model_fields["object_class"].description)]
Marks = Annotated[list[str], typer.Argument(metavar="PHOTO X Y...", help=AddObject.model_fields["marks"].description)]


def _add(request: type[Review], done: str) -> None:
    @command.command(request.action)
    @taking(request, "region", without=["object_id"])
    def review(ids: ObjectIds, **options: Any) -> None:
        with workspace() as opened:
            for object_id in ids:
                tell(f"{done} object {request.parse(object_id=object_id, **options).run(opened._session)}")


@command.command("add")
@taking(AddObject, "region", without=["object_class", "marks"])
def add(name: Class, marks: Marks, **options: Any) -> None:
    if len(marks) % 3:
        raise InputError("Give three values for each photo: PHOTO X Y.")
    triples = [marks[start : start + 3] for start in range(0, len(marks), 3)]
    tell(f"Object {run(AddObject.parse(object_class=name, marks=triples, **options))} is on the map")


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
