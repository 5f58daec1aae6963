from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from urbanloc.platform.api.session import PathLike, RegionHandle

if TYPE_CHECKING:
    import dask_geopandas
    import geopandas as gpd

    from urbanloc.platform.lazy.rasters import Mosaic


class LayerMethods(RegionHandle):
    """Reading and exporting what the map holds. A `bbox` is west, south, east, north in degrees."""

    def layer(self, name: str) -> "gpd.GeoDataFrame":
        """This region's rows of a view, such as `objects`, `cameras` or `sightings`."""
        from urbanloc.jobs.export.frames import to_frame
        from urbanloc.platform.lazy.layers import View

        with View.open(self._session.stores.db, self._record, name).answer() as answer:
            return to_frame(answer, answer.rows)

    def lazy_layer(self, name: str) -> "dask_geopandas.GeoDataFrame":
        """Like `layer`, but read part by part on Ray when it is computed. Arrays and JSON come as text."""
        from urbanloc.platform.lazy import scheduler
        from urbanloc.platform.lazy.layers import View

        scheduler.make_default(self._session)
        return View.open(self._session.stores.db, self._record, name).lazy()

    def raster(
        self,
        layer: str,
        *,
        bbox: Sequence[float] | None = None,
        resolution: float | None = None,
        crs: str | None = None,
    ) -> "Mosaic":
        """`ortho`, `dsm` or `ground`, whose `array` is read block by block on Ray when it is computed.

        By default it is in the region's CRS, at the finest stored resolution. `resolution` is always in metres.
        """
        from urbanloc.jobs.export import horizontal
        from urbanloc.platform.lazy import rasters, scheduler

        scheduler.make_default(self._session)
        record = self._record
        return rasters.open_mosaic(self._session.stores, record, layer, bbox, resolution, horizontal(record, crs))

    def export(
        self,
        layer: str,
        path: PathLike,
        crs: str | None = None,
        *,
        bbox: Sequence[float] | None = None,
        resolution: float | None = None,
        where: str | None = None,
    ) -> int:
        """Write a layer in the format that the file's extension names. Returns how many rows were written.

        `where` is an SQL condition that picks rows of a view. `bbox` and `resolution` are for rasters.
        """
        from urbanloc.jobs.export import export

        with self._session.stores.reading(record := self._record):
            return export(self._session, record, layer, Path(path).expanduser(), crs, bbox, resolution, where)
