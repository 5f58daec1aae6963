from typing import Annotated

import typer

from urbanloc.platform.cli.app import RegionName, app, workspace
from urbanloc.platform.cli.output import tell

review = typer.Typer(help="Correct objects by hand. Reviews outlive every build.", no_args_is_help=True)
app.add_typer(review, name="review")

ObjectId = Annotated[int, typer.Argument(metavar="ID", help="Its id in the view objects.")]
ObjectIds = Annotated[list[int], typer.Argument(metavar="ID...", help="Their ids in the view objects.")]
Reviewer = Annotated[str | None, typer.Option("--by", help="Who says so.")]
Note = Annotated[str | None, typer.Option(help="Why.")]


@review.command()
def confirm(region: RegionName, ids: ObjectIds, by: Reviewer = None, note: Note = None) -> None:
    """Say that objects are real. They stay on the map even if they lose their photos."""
    with workspace() as opened:
        for object_id in ids:
            tell(f"Confirmed object {opened.region(region).confirm(object_id, reviewer=by, note=note)}")


@review.command()
def reject(region: RegionName, ids: ObjectIds, by: Reviewer = None, note: Note = None) -> None:
    """Take objects off the map."""
    with workspace() as opened:
        for object_id in ids:
            tell(f"Rejected object {opened.region(region).reject(object_id, reviewer=by, note=note)}")


@review.command(context_settings={"ignore_unknown_options": True})  # A western longitude is not an option.
def move(
    region: RegionName,
    object_id: ObjectId,
    lon: float,
    lat: float,
    alt: Annotated[float | None, typer.Option(help="By default, it keeps its height.")] = None,
    sigma: Annotated[float, typer.Option(help="How well the new position is known, in metres.")] = 0.5,
    by: Reviewer = None,
    note: Note = None,
) -> None:
    """Put an object where it really is."""
    with workspace() as opened:
        moved = opened.region(region).move(object_id, lon, lat, alt, sigma_m=sigma, reviewer=by, note=note)
    tell(f"Moved object {moved}")


@review.command()
def relabel(
    region: RegionName,
    object_id: ObjectId,
    object_class: Annotated[str | None, typer.Argument(metavar="[CLASS]", help="Such as street_light.")] = None,
    label: Annotated[str | None, typer.Option(help="Its finer name, such as regulatory--stop--g1.")] = None,
    by: Reviewer = None,
    note: Note = None,
) -> None:
    """Give an object another class or label."""
    with workspace() as opened:
        relabelled = opened.region(region).relabel(object_id, object_class, label, reviewer=by, note=note)
    tell(f"Relabelled object {relabelled}")


@review.command()
def reset(region: RegionName, ids: ObjectIds, by: Reviewer = None, note: Note = None) -> None:
    """Undo all reviews of objects."""
    with workspace() as opened:
        for object_id in ids:
            tell(f"Reset object {opened.region(region).reset_reviews(object_id, reviewer=by, note=note)}")
