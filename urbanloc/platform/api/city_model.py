from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack

from urbanloc.errors import InputError
from urbanloc.platform.api.geodata import HeightArguments, height_options
from urbanloc.platform.api.session import PathLike, absolute, located
from urbanloc.platform.api.sources import SourceMethods

if TYPE_CHECKING:
    import pandas as pd

    from urbanloc.ingest.run import IngestReport
    from urbanloc.jobs.export.rendering import Shot, View


class RenderArguments(TypedDict, total=False):
    layers: Collection[Literal["color", "depth", "ids", "silhouette"]]
    """By default, all that the region's data supports."""
    geometry: Literal["all", "dsm", "buildings"]
    """What gives colour and depth their shape."""
    device: Literal["auto", "cpu", "cuda"]
    max_distance: float | None


class CityModelMethods(SourceMethods):
    """Ingesting buildings, and rendering views of the region."""

    def ingest_buildings(
        self,
        *paths: PathLike,
        axes: Literal["xy", "yx"] | None = None,
        layer: str | None = None,
        where: str | None = None,
        id_column: str | None = None,
        height_column: str | None = None,
        base_column: str | None = None,
        default_height: float | None = None,
        roof_percentile: float | None = None,
        **georeference: Unpack[HeightArguments],
    ) -> "IngestReport":
        """Read CityGML, CityJSON, CityJSONSeq or footprints, from files, folders or zips. See docs/buildings.md."""
        options = {"axes": axes, "layer": layer, "where": where, "id_column": id_column} | height_options(georeference)
        options |= {"height_column": height_column, "base_column": base_column}
        options |= {"default_height": default_height, "roof_percentile": roof_percentile}
        given = {name: value for name, value in options.items() if value is not None}
        return self._ingest(("buildings", located(path), given) for path in paths)

    def views(self, cameras: PathLike, **arguments: Unpack[RenderArguments]) -> Iterator["View"]:
        """Render each row of a `cameras.csv` that has a `width` and a `height`, as arrays."""
        from urbanloc.jobs.export.rendering import read_shots

        return self._views(read_shots(absolute(cameras), self._record.frame), arguments)

    def render(self, cameras: PathLike, output: PathLike, **arguments: Unpack[RenderArguments]) -> "pd.DataFrame":
        """Like `views`, but written to a folder for each layer. Returns each camera's name and files."""
        import pandas as pd

        from urbanloc.jobs.export.rendering import file_stems, read_shots, write_views

        shots, written = read_shots(absolute(cameras), self._record.frame), []
        for files in write_views(self._views(shots, arguments), file_stems(shots), absolute(output)):
            written.append(files)
            self._session.progress("views", len(written), len(shots))
        return pd.DataFrame(written)

    def _views(self, shots: list["Shot"], arguments: RenderArguments) -> Iterator["View"]:
        from urbanloc.jobs.export.rendering import choose_layers, render_shots
        from urbanloc.jobs.stages.region_renderer import MAX_DISTANCE_M, RegionRenderer

        max_distance = arguments.get("max_distance")
        if max_distance is not None and not 0 < max_distance <= 1e6:
            raise InputError("The greatest distance to render must be above 0, and at most 1,000,000 m.")
        renderer = RegionRenderer(
            self._session.stores, self._record, arguments.get("geometry", "all"), arguments.get("device", "auto")
        )
        layers = choose_layers(renderer, arguments.get("layers", ()))
        return render_shots(renderer, shots, layers, max_distance or MAX_DISTANCE_M)
