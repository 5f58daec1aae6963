"""Where a region's build has got to, square by square."""

from dataclasses import dataclass
from datetime import datetime
from itertools import count

from urbanloc.geo.tiles import Tile
from urbanloc.jobs.settings import parse_settings
from urbanloc.jobs.stages.pipeline import STAGES
from urbanloc.storage.database import Database, Row
from urbanloc.storage.regions import RegionRecord

MAX_SQUARES = 2000


@dataclass(frozen=True)
class Square:
    corners: list[tuple[float, float]]
    """Longitudes and latitudes. Empty for the units that have no place."""
    total: int
    done: int
    failed: int
    error: str | None


@dataclass(frozen=True)
class TileProgress:
    is_running: bool
    built_at: datetime | None
    unfinished_since: datetime | None
    """When the last build began, if it is running or was stopped."""
    stages: list[str]
    """All, in their order."""
    stage: str | None
    """The first with work left."""
    squares: list[Square]
    """That stage's units and all failed ones. Past `MAX_SQUARES`, a square is several tiles."""


def tile_progress(db: Database, region: RegionRecord) -> TileProgress:
    build = db.row("web_map.build", region=region.id)
    stages = [stage.name for stage in STAGES]
    stage = next((name for name in stages if name in build.unfinished), None)
    given = {"region": region.id, "stage": stage, "level": parse_settings(region.settings).level}
    attempts = (db.rows("web_map.squares", coarser=coarser, most=MAX_SQUARES + 1, **given) for coarser in count(0, 2))
    rows = next(rows for rows in attempts if len(rows) <= MAX_SQUARES)
    squares = [Square(_corners(region, row), row.total, row.done, row.failed, row.error) for row in rows]
    return TileProgress(build.is_running, build.built_at, build.unfinished_since, stages, stage, squares)


def _corners(region: RegionRecord, row: Row) -> list[tuple[float, float]]:
    if row.x is None:
        return []
    west, south, east, north = Tile(row.level, row.x, row.y).bounds()
    lon, lat = region.frame.to_lonlat([west, east, east, west], [south, south, north, north])
    lon = lon[0] + (lon - lon[0] + 180) % 360 - 180  # A square across the antimeridian runs on past it.
    return list(zip(lon.round(7).tolist(), lat.round(7).tolist(), strict=True))
