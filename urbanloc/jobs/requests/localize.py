from pathlib import Path
from typing import TYPE_CHECKING

from urbanloc.ingest.options import GeotagOptions
from urbanloc.jobs.localize.options import LocalizeOptions, ResultOptions
from urbanloc.jobs.requests import Request
from urbanloc.options import Locations

if TYPE_CHECKING:
    import geopandas as gpd

    from urbanloc.jobs.session import Session


class Localize(ResultOptions, GeotagOptions, LocalizeOptions, Request):
    """Find where photos were taken: each gets a pose with its uncertainty, or is refused with a reason."""

    positional = ("paths",)
    not_in_jobs = (*ResultOptions.model_fields, "overlays")

    paths: Locations
    """Photos, videos, or folders of them, on a disk or on S3."""
    overlays: Path | None = None
    """A folder for pictures of the map over each photo."""
    one_by_one: bool = False
    """Do not solve the photos of a flight or a walk together."""

    def run(self, session: "Session") -> "gpd.GeoDataFrame":
        from urbanloc.ingest.stored import resolved
        from urbanloc.jobs.localize.files import ResultFile
        from urbanloc.jobs.localize.run import localize_photos

        file, overlays = ResultFile.if_named(self), self.overlays and self.overlays.expanduser()
        region, tracks = session.region(self.region), self.with_locations(resolved)
        results = localize_photos(session, region, self, self.paths, overlays, self.one_by_one, tracks)
        if file:
            file.write(results)
        return results
