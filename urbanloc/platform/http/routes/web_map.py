"""The web map's page and files, and the summaries that it polls."""

from datetime import datetime
from importlib.util import find_spec
from pathlib import Path

import pydantic
from fastapi import APIRouter, Request
from fastapi.responses import FileResponse

from urbanloc.errors import NotFoundError
from urbanloc.jobs.build.progress import TileProgress, tile_progress
from urbanloc.platform.http.base_map import BaseMap
from urbanloc.platform.http.sessions import LentStores
from urbanloc.storage import regions

public = APIRouter(include_in_schema=False)
router = APIRouter(tags=["web map"])

_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def _files() -> dict[str, Path]:
    maplibre = find_spec("maplibre")  # Its files are wanted, not its imports.
    assert maplibre and maplibre.origin
    ours = (Path(__file__).parents[1] / "web").iterdir()
    theirs = (Path(maplibre.origin).parent / "srcjs").glob("maplibre-gl.*")
    return {path.name: path for path in (*ours, *theirs) if path.suffix in _TYPES}


_FILES = _files()


class MapRegion(pydantic.BaseModel):
    name: str
    bbox: list[float] | None
    classes: dict[str, int] = pydantic.Field(description="How many objects of each are on the map.")
    has_sources: bool
    has_ortho: bool
    has_photos: bool
    has_buildings: bool
    has_streets: bool
    has_register: bool
    uses_mapillary: bool
    sources_version: str | None = pydantic.Field(description="Changes when a source is read or removed.")
    reviews_version: str = pydantic.Field(description="Changes with every review and decision.")
    built_at: datetime | None


@public.get("/map")
async def web_map(request: Request) -> FileResponse:
    page = await web_map_file("index.html")
    if base_map := request.app.state.base_map:
        page.headers.update(base_map.page_headers())
    return page


@public.get("/map/files/{name}")
async def web_map_file(name: str) -> FileResponse:
    if name not in _FILES:
        raise NotFoundError(f"The web map has no file {name!r}.")
    return FileResponse(_FILES[name], media_type=_TYPES[_FILES[name].suffix])


@router.get("/base-map")
async def describe_base_map(request: Request) -> BaseMap | None:
    """The one that `serve` was given, if any."""
    base_map: BaseMap | None = request.app.state.base_map
    return base_map


@router.get("/overview")
def get_overview(stores: LentStores) -> list[MapRegion]:
    """What each region has to show. Unlike `/regions`, it is quick however large they are."""
    return [MapRegion(**row._asdict()) for row in stores.db.rows("web_map.regions")]


@router.get("/regions/{region}/progress")
def get_progress(region: str, stores: LentStores) -> TileProgress:
    """Where a build has got to, square by square, however it was started."""
    return tile_progress(stores.db, regions.get(stores.db, region))
