"""A region's row: finding it, and creating it."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from urbanloc.errors import InputError, NotFoundError
from urbanloc.storage.database import Database

if TYPE_CHECKING:
    from shapely import Geometry

    from urbanloc.geo.frame import Frame


@dataclass(frozen=True)
class RegionRecord:
    id: int
    name: str
    prefix: str
    """Where its blobs are in the store."""
    crs: str | None
    """Unknown only until the first data arrives."""
    height_reference: str | None
    """A vertical CRS, or `ellipsoid`. None until data that states one arrives."""
    area_wkb: bytes | None
    settings: dict[str, Any]

    @property
    def frame(self) -> "Frame":
        from urbanloc.geo.frame import frame_of

        if self.crs is None:
            raise InputError(f"The region {self.name} has no data and no area yet. Ingest something into it first.")
        return frame_of(self.crs)

    @property
    def area(self) -> "Geometry | None":
        """The limit that the user gave, in longitude and latitude. Without one, the region grows with its data."""
        import shapely

        return shapely.from_wkb(self.area_wkb)


def find(db: Database, name: str) -> RegionRecord | None:
    row = db.row("regions.find", name=name)
    return RegionRecord(*row) if row else None


def get(db: Database, name: str) -> RegionRecord:
    if region := find(db, name):
        return region
    known = ", ".join(row.name for row in db.rows("regions.names"))
    advice = f"The regions are: {known}." if known else "Ingest something to create it."
    raise NotFoundError(f"There is no region {name!r}. {advice}")


def describe(db: Database, name: str) -> dict[str, Any]:
    return dict(db.row("regions.describe", name=get(db, name).name)._asdict())


def describe_all(db: Database) -> list[dict[str, Any]]:
    return [describe(db, row.name) for row in db.rows("regions.names")]


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w .'-]{0,62}", name):
        raise InputError(f"{name!r} cannot name a region. Use up to 63 letters, digits, spaces and . ' _ -")


def ensure(db: Database, name: str, crs: str | None, area: "Geometry | None" = None) -> RegionRecord:
    """Create the region, or give it its CRS if it has none yet."""
    check_name(name)
    db.execute("regions.ensure", name=name, crs=crs, area=None if area is None else area.wkb)
    return get(db, name)
