from pathlib import Path
from typing import Annotated

import typer

from urbanloc.platform.cli.app import AsJson, RegionName, ingest, workspace
from urbanloc.platform.cli.reports import finish_ingest


@ingest.command()
def photos(
    region: RegionName,
    paths: Annotated[list[Path], typer.Argument(help="Folders of photos, or photos.")],
    as_json: AsJson = False,
) -> None:
    """Photos with EXIF or XMP tags, or with a cameras.csv beside them."""
    with workspace() as opened:
        report = opened.region(region).ingest_photos(*paths)
    finish_ingest(report, as_json)


@ingest.command()
def detections(
    region: RegionName,
    paths: Annotated[list[Path], typer.Argument(help="COCO JSON files.")],
    photos: Annotated[Path | None, typer.Option(help="The folder that they label, if names are ambiguous.")] = None,
    as_json: AsJson = False,
) -> None:
    """Boxes, polygons or masks of objects in photos that are already in the region."""
    with workspace() as opened:
        report = opened.region(region).ingest_detections(*paths, photos=photos)
    finish_ingest(report, as_json)
