"""Turns buildings as read into rows of the table."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import shapely

from urbanloc.errors import InputError
from urbanloc.geo import antimeridian
from urbanloc.geo.tiles import Tile
from urbanloc.ingest.buildings import solids
from urbanloc.ingest.buildings.levels import WINDOW_LEVEL, Levels
from urbanloc.ingest.buildings.locate import Georeference
from urbanloc.ingest.buildings.model import Building
from urbanloc.ingest.options import BuildingOptions
from urbanloc.ingest.projected_area import area_of
from urbanloc.storage.buildings import pack_triangles
from urbanloc.storage.database import storable
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array

MAX_SIZE_M = 3000
MAX_HEIGHT_M = 1000
MIN_HEIGHT_M = 1.0
STOREY_M = 3.0
MAX_ID_LENGTH = 500


class Batch(NamedTuple):
    region: RegionRecord
    siting: Georeference
    options: BuildingOptions
    buildings: list[tuple[int, Building]]
    """Each with its number in the file."""


@dataclass
class BatchResult:
    rows: list[dict[str, Any]] = field(default_factory=list)
    faults: list[tuple[str, str]] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    has_footprints: bool = False
    ungrounded: int = 0
    """Footprints that stand at a height of 0, for want of anything better."""

    def add(self, other: "BatchResult") -> None:
        """All but its rows."""
        self.faults += other.faults
        self.counts.update(other.counts)
        self.has_footprints |= other.has_footprints
        self.ungrounded += other.ungrounded


def make_rows(stores: Stores, batch: Batch) -> BatchResult:
    rings = [ring for _, building in batch.buildings for ring in building.rings()]
    placed = batch.siting.points(np.concatenate(rings))
    for ring, end in zip(rings, np.cumsum([len(ring) for ring in rings]).tolist(), strict=True):
        ring[:] = placed[end - len(ring) : end]
    made, maker = BatchResult(), _RowBuilder(stores, batch)
    for number, building in sorted(batch.buildings, key=lambda entry: _window(entry[1])):
        try:
            if row := maker.row(building, made):
                made.rows.append(row | {"number": number})
        except InputError as error:
            made.faults.append((building.uid or f"number {number}", str(error)))
    return made


def _window(building: Building) -> Tile:
    return Tile.at(WINDOW_LEVEL, *np.nan_to_num(building.corner[:2], posinf=0, neginf=0))


class _RowBuilder:
    def __init__(self, stores: Stores, batch: Batch) -> None:
        self._batch, self._frame, self._area = batch, batch.region.frame, area_of(batch.region)
        self._levels = Levels(stores, batch.region)

    def row(self, building: Building, made: BatchResult) -> dict[str, Any] | None:
        corners = np.concatenate(list(building.rings()))
        if not np.isfinite(corners).all():
            raise InputError("some of its coordinates are not numbers, or lie beyond its CRS or the geoid grid")
        if (size := np.ptp(corners, axis=0))[:2].max() > MAX_SIZE_M or (building.lod >= 1 and size[2] > MAX_HEIGHT_M):
            raise InputError(f"it measures {' x '.join(f'{side:.0f}' for side in size)} m; a corner may be astray")
        if self._area and not self._area.intersects(shapely.multipoints(corners[:, :2]).convex_hull):
            made.counts["outside"] += 1
            return None
        if building.lod >= 1:
            (triangles, footprint), source = _model(building, made), "model"
        else:
            made.has_footprints = True
            faces = [face for shape in building.shapes for face in (*shape.faces, *shape.floors)]
            if (footprint := solids.outline(solids.shadow(faces))).is_empty:
                raise InputError("its footprint has no area")
            base, roof, source = self._base_and_roof(building, footprint, made)
            triangles = solids.extrude(footprint, base, roof)
        low, high = triangles.min(axis=(0, 1)), triangles.max(axis=(0, 1))
        in_degrees = shapely.force_3d(solids.as_multipolygon(antimeridian.cut(self._frame.outline(footprint))), low[2])
        return {
            # Without an id of its own, it is the same building for as long as it has the same outline.
            "uid": storable(building.uid or "")[:MAX_ID_LENGTH]
            or hashlib.sha256(corners[:, :2].round(2).tobytes()).hexdigest()[:16],
            "lod": max(building.lod, 1),
            "height_source": source,
            **dict(
                zip(("west", "south", "base", "east", "north", "roof"), [*low.tolist(), *high.tolist()], strict=True)
            ),
            "area_m2": round(footprint.area, 2),
            "geom": shapely.to_wkb(shapely.set_srid(in_degrees, 4326), hex=True, include_srid=True),
            "attributes": json.dumps(storable(building.attributes), ensure_ascii=False, default=str),
            "mesh": pack_triangles(triangles - low),
        }

    def _base_and_roof(
        self, building: Building, footprint: shapely.Geometry, made: BatchResult
    ) -> tuple[float, float, str]:
        siting, options = self._batch.siting, self._batch.options
        if building.base is not None and building.base > -MAX_HEIGHT_M:
            spot = siting.placement.from_region(*footprint.centroid.coords[0])
            ground: float | None = float(siting.placement.heights(*spot, building.base))
        else:
            ground = self._levels.ground(footprint)
        base = ground or 0.0
        if height := building.height_m or (building.height and building.height * siting.unit):
            source = "attribute"
        elif (
            roof := self._levels.roof(footprint, options.roof_percentile)
        ) is not None and roof - base >= MIN_HEIGHT_M:
            height, source = roof - base, "dsm"
        elif building.storeys:
            height, source = building.storeys * STOREY_M, "storeys"
        elif options.default_height:
            height, source = options.default_height, "default"
        elif roof is not None:
            raise InputError("the DSM shows nothing standing there. To keep it, give --default-height")
        else:
            raise InputError(
                "it has no height, and no DSM covers it. Ingest a DSM or LiDAR first, or give --height-column or "
                "--default-height"
            )
        if not (height <= MAX_HEIGHT_M and np.isfinite(base)):
            raise InputError(f"it would be {height:.0f} m high on a base at {base:.0f} m; see --height-unit")
        made.ungrounded += ground is None
        return base, base + height, source


def _model(building: Building, made: BatchResult) -> tuple[Array, shapely.MultiPolygon]:
    """A part's footprint is its ground surfaces, or else all that it covers."""
    facets = [solids.triangulate([*shape.faces, *shape.floors]) for shape in building.shapes]
    plans = []
    for shape, part in zip(building.shapes, facets, strict=True):
        floors = [plan for plan in solids.shadow(shape.floors) if plan.area > solids.MIN_FACE_M2]
        plans += floors or solids.lying(part.triangles) or solids.enclosed(part.triangles)
    if (footprint := solids.outline(plans)).is_empty:
        raise InputError("none of its faces has any area")
    facets.append(solids.triangulate(building.fittings))
    made.counts["bad faces dropped"] += sum(part.bad_faces for part in facets)
    return np.concatenate([part.triangles for part in facets]), footprint
