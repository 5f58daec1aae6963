from typing import TYPE_CHECKING

import pydantic

from urbanloc.errors import InputError
from urbanloc.jobs.requests import Request
from urbanloc.options import Location, Numbers

if TYPE_CHECKING:
    from urbanloc.jobs.session import Session


class AddRegion(Request):
    """Create a region. Without an area it grows with its data, as does one that an ingest creates."""

    bbox: Numbers = None
    """Limit it to this box: west, south, east and north, in degrees."""
    area: Location = None
    """Limit it to the polygons in this file."""
    crs: str | None = None
    """A projected CRS in metres. By default, the UTM zone."""
    heights: str | None = None
    """Its height reference: ellipsoid, or a vertical CRS. By default, that of the CRS or of the first data with one."""

    def run(self, session: "Session") -> None:
        from urbanloc.ingest.area import choose_frame, read_area
        from urbanloc.storage import regions

        db = session.stores.db
        regions.check_name(self.region)
        if regions.find(db, self.region):
            raise InputError(f"There is already a region {self.region!r}.")
        limit = read_area(self.bbox, self.area)
        horizontal, vertical = choose_frame(self.crs, self.heights, limit)
        with db.transaction():
            record = regions.ensure(db, self.region, horizontal, limit)
            db.execute("regions.set_height_reference", region=record.id, height_reference=vertical)


class DeletePhoto(Request):
    """Delete one photo and its labels for good. No refresh or rollback brings it back."""

    positional = ("photo",)

    photo: str = pydantic.Field(coerce_numbers_to_str=True, pattern=r"^[^\x00]+$")
    """Its name or its id in the view cameras."""

    def run(self, session: "Session") -> str:
        from urbanloc.jobs.sources import delete_photo

        return delete_photo(session, self.region, self.photo)
