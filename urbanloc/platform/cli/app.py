"""The command groups, and what their commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from urbanloc.errors import InputError
from urbanloc.platform.cli.output import progress_bars

if TYPE_CHECKING:
    from urbanloc.platform.api import Workspace

PARTIAL_SUCCESS = 3

_PANELS = {
    "Make a map": ("demo", "ingest", "build", "refresh", "region", "source"),
    "Use it": ("sql", "export", "localize", "render", "review"),
    "Run it": ("serve", "token", "jobs", "schedule", "db", "cluster", "fetch"),
}


class _InPanels(TyperGroup):
    """Help lists the commands in the order that a user meets them, and not in that of their modules."""

    def __init__(self, *, commands: dict[str, TyperCommand | TyperGroup], **options: Any) -> None:
        ordered = {}
        for panel, names in _PANELS.items():
            for name in names:
                ordered[name] = commands[name]
                ordered[name].rich_help_panel = panel
        super().__init__(commands={**ordered, **commands}, **options)


app = typer.Typer(
    cls=_InPanels,
    help="A city's street photos and geodata as a living 3D map in PostGIS.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
ingest = typer.Typer(help="Read data into a region, and remember its source.", no_args_is_help=True)
app.add_typer(ingest, name="ingest")

RegionName = Annotated[str, typer.Argument(metavar="REGION", help="The region's name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def parse_bbox(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--bbox takes four numbers, such as 11.5,48.1,11.6,48.2, not {text!r}.") from None


@contextmanager
def workspace() -> Iterator["Workspace"]:
    from urbanloc.platform.api import Workspace

    with progress_bars() as progress, Workspace(progress=progress) as opened:
        yield opened
