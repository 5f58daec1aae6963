from datetime import datetime

import pydantic
from fastapi import APIRouter

from urbanloc.jobs.requests.build import Rollback
from urbanloc.jobs.requests.regions import DeletePhoto
from urbanloc.platform.http.sessions import LentSession, LentStores
from urbanloc.storage import regions

router = APIRouter(tags=["regions"])


class RegionSummary(pydantic.BaseModel, extra="allow"):
    name: str
    crs: str | None
    height_reference: str | None
    bbox: list[float] | None = pydantic.Field(description="West, south, east and north.")
    sources: int
    images: int
    posed: int
    objects: int
    built_at: datetime | None


@router.get("/regions")
def list_regions(stores: LentStores) -> list[RegionSummary]:
    return [RegionSummary(**facts) for facts in regions.describe_all(stores.db)]


@router.get("/regions/{region}")
def describe_region(region: str, stores: LentStores) -> RegionSummary:
    return RegionSummary(**regions.describe(stores.db, region))


@router.post("/regions/{region}/rollback")
def roll_back(region: str, session: LentSession) -> dict[str, datetime]:
    """Return to the map and inputs before the last refresh that changed them."""
    return {"restored_to": Rollback.parse(region=region).run(session).restored_to}


@router.delete("/regions/{region}/photos/{photo}", status_code=204)
def delete_photo(region: str, photo: int, session: LentSession) -> None:
    """Delete a photo, by its id in `cameras`, and its labels for good."""
    DeletePhoto.parse(region=region, photo=photo).run(session)
