from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from urbanloc.platform.api.session import PathLike, RegionHandle, absolute

if TYPE_CHECKING:
    import geopandas as gpd

Format = Literal["csv", "geojson", "odm", "pix4d", "pix4dmatic"]


class LocalizeMethods(RegionHandle):
    """Finding where photos were taken."""

    def localize(
        self,
        *paths: PathLike,
        method: str = "auto",
        masks: bool = False,
        ignore_gps: bool = False,
        near: Sequence[float] | None = None,
        within: float = 200.0,
        output: PathLike | None = None,
        format: Format | None = None,
        crs: str | None = None,
        overlays: PathLike | None = None,
    ) -> "gpd.GeoDataFrame":
        """A row for each photo, with its pose or the reason that it was refused. See docs/localize.md.

        `paths` are photos or folders, on a disk or on S3.
        `near` is a longitude, a latitude and perhaps an altitude, `within` metres of which the photos were taken.
        `output` is written in `crs`, and `overlays` is a folder for pictures of the map over each photo.
        """
        from urbanloc.jobs.localize.files import ResultFile
        from urbanloc.jobs.localize.queries import QueryReader, list_photos
        from urbanloc.jobs.localize.run import choose_methods, localize_photos
        from urbanloc.jobs.localize.worker import Batch

        stores, region = self._session.stores, self._record
        file = ResultFile.if_named(output, format, crs)
        reader = QueryReader(stores.db, region, ignore_gps, near, within)
        with stores.reading(region):
            batch = Batch(region, choose_methods(stores, region, method, masks), masks, overlays is not None)
            photos = list_photos(paths)
            results = localize_photos(
                self._session, batch, reader, photos, None if overlays is None else absolute(overlays)
            )
        if file:
            file.write(results)
        return results
