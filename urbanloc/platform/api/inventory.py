from collections.abc import Collection, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

from urbanloc.errors import InputError
from urbanloc.platform.api.session import PathLike, listed, located
from urbanloc.platform.api.sources import SourceMethods

if TYPE_CHECKING:
    from urbanloc.ingest.run import IngestReport


class InventoryMethods(SourceMethods):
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
        places: dict[str, dict[str, Any]] = {located(path): {"is_list": True} for path in lists}
        if bbox is not None:
            places = {",".join(str(float(edge)) for edge in bbox): {"bbox": list(bbox)}}
        elif not lists:
            places = {location: {} for location in remembered or ["area"]}
        filters = {"since": since, "until": until, "creators": listed(creators), "organizations": listed(organizations)}
        given: dict[str, Any] = {name: value for name, value in filters.items() if value or clear_filters}
        given |= {"images": images} | ({"size": str(size)} if size else {})
        return self._ingest(
            ("mapillary", location, remembered.get(location, {}) | place | given) for location, place in places.items()
        )

    def ingest_assets(
        self,
        *paths: PathLike,
        mapillary: bool = False,
        crs: str | None = None,
        layer: str | None = None,
        id_column: str | None = None,
        class_column: str | None = None,
        asset_class: str | None = None,
        rename: Mapping[str, str] | None = None,
        within_m: float | None = None,
        displaced_m: float | None = None,
    ) -> "IngestReport":
        """Read a register from vector or CSV files, or take Mapillary's map features as one. See `asset_matches`.

        `asset_class` is the class of every entry, and `rename` gives our class for the register's own names.
        """
        if not paths and not mapillary:
            raise InputError("Name the register's files, or ask for Mapillary's map features with --mapillary.")
        limits = {"within_m": within_m, "displaced_m": displaced_m}
        reach = {name: metres for name, metres in limits.items() if metres is not None}
        columns = {"id_column": id_column, "class_column": class_column, "asset_class": asset_class}
        options = {"crs": crs, "layer": layer, "rename": dict(rename or {}), **columns, **reach}
        files = [("assets", located(path), options) for path in paths]
        return self._ingest(files + [("assets", "mapillary", reach)] * mapillary)

    def confirm(self, object_id: int, *, reviewer: str | None = None, note: str | None = None) -> int:
        """Keep an object on the map, even if it loses its photos. Like every review, returns its current id."""
        return self._review(object_id, action="confirm", reviewer=reviewer, note=note)

    def reject(self, object_id: int, *, reviewer: str | None = None, note: str | None = None) -> int:
        """Take an object off the map."""
        return self._review(object_id, action="reject", reviewer=reviewer, note=note)

    def move(
        self,
        object_id: int,
        lon: float,
        lat: float,
        alt: float | None = None,
        *,
        sigma_m: float = 0.5,
        reviewer: str | None = None,
        note: str | None = None,
    ) -> int:
        """Put an object where it really is, to within `sigma_m`. Without `alt`, it keeps its height."""
        return self._review(
            object_id, action="move", to=(lon, lat), alt=alt, sigma_m=sigma_m, reviewer=reviewer, note=note
        )

    def relabel(
        self,
        object_id: int,
        object_class: str | None = None,
        label: str | None = None,
        *,
        reviewer: str | None = None,
        note: str | None = None,
    ) -> int:
        """Give an object another class, another label, or both."""
        return self._review(
            object_id, action="relabel", object_class=object_class, label=label, reviewer=reviewer, note=note
        )

    def reset_reviews(self, object_id: int, *, reviewer: str | None = None, note: str | None = None) -> int:
        """Undo all reviews of an object. They stay in the view `reviews`."""
        return self._review(object_id, action="reset", reviewer=reviewer, note=note)

    def _review(self, object_id: int, **review: Any) -> int:
        from urbanloc.jobs.inventory.reviews import Review, record

        return record(self._session.stores.db, self._record, object_id, Review(**review))
