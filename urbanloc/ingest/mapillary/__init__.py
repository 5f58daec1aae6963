"""Reads Mapillary's images of an area, or of a list, with their poses and detections."""

import shapely

from urbanloc.errors import InputError
from urbanloc.ingest.area import read_area
from urbanloc.ingest.mapillary import listing
from urbanloc.ingest.mapillary.client import Client
from urbanloc.ingest.mapillary.sync import Sync
from urbanloc.ingest.options import MapillaryOptions
from urbanloc.ingest.run import Ingestion


def ingest(run: Ingestion, options: MapillaryOptions) -> None:
    client = Client.from_environment()
    if options.is_list:
        listing.list_file(run, run.listing.named, run.region.area)
    else:
        listing.list_area(run, client, _area(run, options))
    Sync(run, client, options).run()
    if run.report.complete and not run.stores.db.value(
        "mapillary.has_images", region=run.region.id, source=run.source_id
    ):
        run.report.warn("Mapillary has no images there that pass the filters.")


def _area(run: Ingestion, options: MapillaryOptions) -> shapely.Geometry:
    limits = [area for area in (read_area(options.bbox, None), run.region.area) if area]
    if not limits:
        raise InputError(f"The region {run.region.name} has no area to list. Add --bbox W,S,E,N.")
    if (area := shapely.intersection_all(limits)).is_empty:
        raise InputError(f"That bounding box lies outside the area of the region {run.region.name}.")
    return area
