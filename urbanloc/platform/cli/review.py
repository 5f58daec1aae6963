from typing import Annotated, Any

import typer

from urbanloc.errors import InputError
from urbanloc.jobs.requests.reviews import (
    AddObject,
    Annotate,
    Confirm,
    DecideChange,
    DecideEntry,
    Merge,
    Move,
    Reject,
    Relabel,
    ResetReviews,
    Review,
    Split,
    UndoReview,
)
from urbanloc.platform.cli.common import run, workspace
from urbanloc.platform.cli.output import tell
from urbanloc.platform.cli.parameters import taking

command = typer.Typer(no_args_is_help=True)

ObjectIds = Annotated[list[int], typer.Argument(metavar="ID...", help="Their ids in the view objects.")]
Class = Annotated[str, typer.Argument(metavar="CLASS", help=AddObject.model_fields["object_class"].description)]
Marks = Annotated[list[str], typer.Argument(metavar="PHOTO X Y...", help=AddObject.model_fields["marks"].description)]
Attributes = Annotated[
    list[str], typer.Argument(metavar="NAME=VALUE...", help="The attributes to set. An empty value removes one.")
]


def _add(request: type[Review], done: str) -> None:
    @command.command(request.action)
    @taking(request, "region", without=["object_id"])
    def review(ids: ObjectIds, **options: Any) -> None:
        with workspace() as opened:
            for object_id in ids:
                tell(f"{done} object {request.parse(object_id=object_id, **options).run(opened._session)}")


def _triples(marks: list[str]) -> list[list[str]]:
    if len(marks) % 3:
        raise InputError("Give three values for each photo: PHOTO X Y.")
    return [marks[start : start + 3] for start in range(0, len(marks), 3)]


@command.command("add")
@taking(AddObject, "region", without=["object_class", "marks"])
def add(name: Class, marks: Marks, **options: Any) -> None:
    tell(f"Object {run(AddObject.parse(object_class=name, marks=_triples(marks), **options))} is on the map")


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


@command.command("annotate")
@taking(Annotate, "region", "object_id", without=["attributes"])
def annotate(pairs: Attributes, **options: Any) -> None:
    if bare := [pair for pair in pairs if "=" not in pair]:
        raise InputError(f"Write an attribute as NAME=VALUE, not {bare[0]!r}.")
    tell(f"Annotated object {run(Annotate.parse(attributes=dict(pair.split('=', 1) for pair in pairs), **options))}")


@command.command("merge")
@taking(Merge, "region", "object_id", "into")
def merge(**options: Any) -> None:
    tell(f"Merged it into object {run(Merge.parse(**options))}")


@command.command("split")
@taking(Split, "region", "object_id", without=["marks"])
def split(marks: Marks, **options: Any) -> None:
    tell(f"Object {run(Split.parse(marks=_triples(marks), **options))} is on the map")


@command.command("entry")
@taking(DecideEntry, "region", "entry_id", "decision")
def entry(**options: Any) -> None:
    run(request := DecideEntry.parse(**options))
    tell(f"Entry {request.entry_id} is {request.decision}")


@command.command("change")
@taking(DecideChange, "region", "change_id", "decision")
def change(**options: Any) -> None:
    tell(f"Reviewed the change of object {run(DecideChange.parse(**options))}")


@command.command("undo")
@taking(UndoReview, "region", "review_id")
def undo(**options: Any) -> None:
    tell(f"Undid a review of object {run(UndoReview.parse(**options))}")


_add(ResetReviews, "Reset")
