from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pydantic

from urbanloc.errors import InputError
from urbanloc.ingest import options
from urbanloc.jobs.requests import Request
from urbanloc.options import Locations

if TYPE_CHECKING:
    from urbanloc.ingest.run import IngestReport
    from urbanloc.jobs.session import Session

Sources = Iterable[tuple[str, dict[str, Any]]]
"""Each one's location, and the options to remember with it."""


class Ingest(Request):
    kind: ClassVar[str]
    positional = ("paths",)

    paths: Locations
    """Files, folders or zips, on a disk or on S3."""

    def run(self, session: "Session") -> "IngestReport":
        from urbanloc.ingest.sources import Source
        from urbanloc.ingest.stored import resolved
        from urbanloc.jobs.sources import ingest

        sources = self.with_locations(resolved).sources(session)
        return ingest(session, self.region, (Source(self.kind, *source) for source in sources))

    def sources(self, session: "Session") -> Sources:
        return ((path, self.model_dump(exclude={"region", "paths"})) for path in self.paths)


class IngestPhotos(options.StorageOptions, options.HeightOptions, options.CaptureOptions, Ingest):
    """Photos and videos, placed by their own tags, by a GPS track, or by a cameras.csv beside them."""

    kind = "photos"
    paths: Locations
    """Photos, videos, folders of them, or zips of photos."""
    crs: str | None = None
    """The CRS of the columns x and y, in cameras.csv and in a trajectory."""

    def sources(self, session: "Session") -> Sources:
        from urbanloc.ingest.listing import is_file

        folders: dict[str, set[str] | None] = {}
        for location in self.paths:
            folder, _, name = location.rpartition("/")
            if location.lower().endswith(".zip") or not is_file(location):
                folders[location] = None
            elif (names := folders.setdefault(folder or "/", set())) is not None:
                names.add(name)
        shared = self.values_of(options.HeightOptions) | self.values_of(options.StorageOptions)
        own = self.values_of(options.CaptureOptions)
        for folder, names in folders.items():
            files = dict.fromkeys(sorted(names or ()) if any(own.values()) else (), own)
            yield folder, shared | ({"only": sorted(names), "files": files} if names else own | {"only": None})


class IngestMapillary(options.MapillaryQuery, Ingest):
    """Mapillary's images, poses and detections. Needs MAPILLARY_TOKEN. Run it again to resume, or for what is new.

    The size and the filters are remembered for later runs.
    """

    kind = "mapillary"
    paths: Locations = ()
    """GeoJSON lists of images, in place of an area."""
    clear_filters: bool = False
    """Drop the remembered filters."""

    def sources(self, session: "Session") -> Sources:
        from urbanloc.jobs.sources import list_sources
        from urbanloc.storage import regions

        if self.paths and self.bbox:
            raise InputError("Give lists of images or a bounding box, not both.")
        known = list_sources(session, self.region) if regions.find(session.stores.db, self.region) else []
        remembered = {source["location"]: source["options"] for source in known if source["kind"] == self.kind}
        places: dict[str, dict[str, Any]] = {path: {"is_list": True} for path in self.paths}
        if self.bbox:
            places = {",".join(map(str, self.bbox)): {"bbox": self.bbox}}
        elif not self.paths:
            places = {location: {} for location in remembered or ["area"]}
        filters = self.values_of(options.MapillaryFilters).items()
        given = {name: value for name, value in filters if value or self.clear_filters} | {"images": self.images}
        given |= self.model_dump(include={"size"}, exclude_unset=True)
        return ((location, remembered.get(location, {}) | place | given) for location, place in places.items())


class IngestDetections(options.DetectionOptions, Ingest):
    """Boxes, polygons or masks of objects in photos that are already in the region."""

    kind = "detections"
    paths: Locations
    """COCO JSON files, or folders of them."""


class IngestSigns(Ingest):
    """Pictures of types of traffic sign, each named by its code. A build labels the region's signs with those codes."""

    kind = "signs"
    paths: Locations
    """Folders or zips of pictures, such as 206.png."""


class IngestOrtho(options.OrthoOptions, Ingest):
    """Orthophotos: GeoTIFF, COG, JPEG 2000, or JPEG and PNG with a world file. Each lies on top of earlier ones."""

    kind = "ortho"

    def sources(self, session: "Session") -> Sources:
        from urbanloc.ingest.ortho import shared_stretch

        stretch = self.stretch or (shared_stretch(self.paths, self) if len(self.paths) > 1 else None)
        return ((path, given | {"stretch": stretch}) for path, given in super().sources(session))


class IngestDsm(options.DsmOptions, Ingest):
    """Surface or terrain models: GeoTIFF, ASCII grids, XYZ tiles and the like. Each lies on top of earlier ones."""

    kind = "dsm"


class IngestLidar(options.LidarOptions, Ingest):
    """Point clouds in LAS, LAZ or COPC, which become a surface model and a ground model."""

    kind = "lidar"

    def sources(self, session: "Session") -> Sources:
        classes = {"drop_classes": sorted(self.drop_classes)}
        return ((path, given | classes) for path, given in super().sources(session))


class IngestBuildings(options.BuildingOptions, Ingest):
    """City models in CityGML, CityJSON or CityJSONSeq, or footprints in any vector format."""

    kind = "buildings"


class IngestAssets(options.AssetOptions, Ingest):
    """A register of street objects, to compare with the map in the view asset_matches."""

    kind = "assets"
    paths: Locations = ()
    """CSV or vector files."""
    mapillary: bool = False
    """Take Mapillary's own map features as the register."""

    @pydantic.model_validator(mode="after")
    def _names_a_register(self) -> Self:
        if not self.paths and not self.mapillary:
            raise InputError("Name the register's files, or ask for Mapillary's map features with --mapillary.")
        return self

    def sources(self, session: "Session") -> Sources:
        files = [(path, self.values_of(options.AssetOptions)) for path in self.paths]
        return files + [("mapillary", self.values_of(options.PairingOptions))] * self.mapillary


class IngestControl(options.ControlOptions, Ingest):
    """Control and check points with their marks in photos, as in OpenDroneMap's gcp_list.txt."""

    kind = "control"


class IngestStreets(options.StreetOptions, Ingest):
    """Street centrelines, from OpenStreetMap or a vector file. They give objects their street, side and chainage."""

    kind = "streets"


INGESTS = {request.kind: request for request in Ingest.__subclasses__()}
