from collections.abc import Collection, Mapping
from datetime import date
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import pydantic

from urbanloc.errors import InputError
from urbanloc.platform.api.session import PathLike, located
from urbanloc.platform.api.sources import SourceMethods

if TYPE_CHECKING:
    from urbanloc.ingest.run import IngestReport


class HeightArguments(TypedDict, total=False):
    crs: str | None
    """Replaces the files' own."""
    heights: str | None
    """What the files' heights are measured from: `ellipsoid`, or a vertical CRS."""
    height_unit: Literal["m", "cm", "mm", "ft", "us-ft"] | None
    height_offset: float | None
    """Metres to add, in place of a conversion between references."""
    geoid: PathLike | None
    """A grid of geoid heights, to convert to or from ellipsoidal heights."""


def height_options(arguments: HeightArguments) -> dict[str, Any]:
    geoid = arguments.get("geoid")
    return {**arguments, "geoid": None if geoid is None else located(geoid)}


class GeodataMethods(SourceMethods):
    """Ingesting orthophotos, surface models and LiDAR.

    Each path is a file, a folder or a zip, on a disk or on S3. It lies on top of those ingested before it, unless
    `captured_on` dates it.
    """

    def ingest_ortho(
        self,
        *paths: PathLike,
        crs: str | None = None,
        bands: str | None = None,
        nodata: float | None = None,
        keep_borders: bool = False,
        stretch: tuple[float, float] | None = None,
        captured_on: date | None = None,
    ) -> "IngestReport":
        """Read orthophotos. `bands` has a letter for each band, such as `rgbi`; `stretch` is black and white."""
        from urbanloc.ingest import ortho

        options = {"crs": crs, "bands": bands, "nodata": nodata, "keep_borders": keep_borders, "stretch": stretch}
        if len(paths) > 1 and stretch is None:
            try:
                options["stretch"] = ortho.shared_stretch(map(located, paths), ortho.Options.model_validate(options))
            except pydantic.ValidationError as error:
                raise InputError.invalid(error) from None
        return self._ingest_each("ortho", paths, options | {"captured_on": captured_on})

    def ingest_dsm(
        self,
        *paths: PathLike,
        terrain: bool = False,
        nodata: float | None = None,
        captured_on: date | None = None,
        **georeference: Unpack[HeightArguments],
    ) -> "IngestReport":
        """Read surface models into the layer `dsm`, or with `terrain`, bare-earth models into `ground`."""
        options = {"terrain": terrain, "nodata": nodata, "captured_on": captured_on}
        return self._ingest_each("dsm", paths, options | height_options(georeference))

    def ingest_lidar(
        self,
        *paths: PathLike,
        resolution: float | None = None,
        drop_classes: Collection[int] = (),
        captured_on: date | None = None,
        **georeference: Unpack[HeightArguments],
    ) -> "IngestReport":
        """Read LAS, LAZ or COPC into the layers `dsm` and `ground`. `resolution` follows the density by default."""
        options = {"resolution": resolution, "drop_classes": sorted(drop_classes), "captured_on": captured_on}
        return self._ingest_each("lidar", paths, options | height_options(georeference))

    def _ingest_each(self, kind: str, paths: Collection[PathLike], options: Mapping[str, Any]) -> "IngestReport":
        return self._ingest((kind, located(path), dict(options)) for path in paths)
