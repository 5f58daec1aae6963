from collections.abc import Collection, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

from urbanloc.errors import InputError
from urbanloc.platform.api.session import PathLike, RegionHandle, absolute
from urbanloc.storage import regions

if TYPE_CHECKING:
    from urbanloc.ingest.run import IngestReport


class InventoryMethods(RegionHandle):
    """Mapillary, asset registers and reviews."""

    def ingest_mapillary(
        self,
        *lists: PathLike,
        bbox: Sequence[float] | None = None,
        images: bool = True,
        size: int | str | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
        creators: Collection[str] = (),
        organizations: Collection[str] = (),
        clear_filters: bool = False,
    ) -> "IngestReport":
        """Fetch what is new on Mapillary: in the region's area, in `bbox`, or in GeoJSON `lists` of images.

        With neither, a region that already has Mapillary sources reads those again.
        The size and the filters stay with the source until they are given anew, or until `clear_filters`.
        """
        if lists and bbox is not None:
            raise InputError("Give lists of images or a bounding box, not both.")
        remembered = self._remembered("mapillary")
        places: dict[str, dict[str, Any]] = {str(absolute(path)): {"is_list": True} for path in lists}
        if bbox is not None:
            places = {",".join(str(float(edge)) for edge in bbox): {"bbox": list(bbox)}}
        elif not lists:
            places = {location: {} for location in remembered or ["area"]}
        filters = {"since": since, "until": until, "creators": _many(creators), "organizations": _many(organizations)}
        given = {name: value for name, value in filters.items() if value or clear_filters}
        given |= {"images": images} | ({"size": str(size)} if size else {})
        return self._ingest(
            ("mapillary", location, remembered.get(location, {}) | place | given) for location, place in places.items()
        )

    def _remembered(self, kind: str) -> dict[str, dict[str, Any]]:
        """The options of the region's sources of one kind, by location."""
        db = self._session.stores.db
        record = regions.find(db, self.name)
        sources = db.rows("regions.sources", region=record.id) if record else []
        return {source.location: source.options for source in sources if source.kind == kind}


def _many(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
