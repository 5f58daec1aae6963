from pathlib import Path
from typing import TYPE_CHECKING

from urbanloc.platform.api.session import PathLike, RegionHandle

if TYPE_CHECKING:
    import geopandas as gpd


class LayerMethods(RegionHandle):
    """Reading and exporting what the map holds."""

    def layer(self, name: str) -> "gpd.GeoDataFrame":
        """This region's rows of a view, such as `objects`, `cameras` or `sightings`."""
        from urbanloc.platform.export import read_layer
        from urbanloc.platform.frames import to_frame

        with read_layer(self._session.stores.db, self._record, name) as answer:
            return to_frame(answer, answer.rows)

    def export(self, layer: str, path: PathLike, crs: str | None = None) -> int:
        """Write a layer in the format that the file's extension names. Returns how many rows were written."""
        from urbanloc.platform.export import export

        return export(self._session, self._record, layer, Path(path).expanduser(), crs)
