"""A building as a file gives it, whatever the format."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from urbanloc.vision.arrays import Array

Face = list[Array]
"""An outer ring and its holes, each of (n, 3) corners in the file's coordinates. They need not be closed."""

HEIGHT_NAMES = ("measuredheight", "height", "height_m", "building:height", "building_height")
STOREY_NAMES = ("storeysaboveground", "building:levels", "building_levels", "num_floors", "storeys", "floors")


@dataclass
class Shape:
    """The faces of a building, or of one of its parts, at one level of detail."""

    faces: list[Face] = field(default_factory=list)
    floors: list[Face] = field(default_factory=list)
    """Those faces that the file calls ground surfaces."""


@dataclass
class Building:
    uid: str | None
    attributes: dict[str, Any]
    lod: float = 0
    """Below 1, its faces are a footprint that is yet to be extruded."""
    shapes: list[Shape] = field(default_factory=list)
    fittings: list[Face] = field(default_factory=list)
    """Dormers, balconies and the like, which are drawn but are no part of the footprint."""
    srs: str | None = None
    height: float | None = None
    """From the ground to the roof, in the file's unit."""
    height_m: float | None = None
    """The same, where the value named its own unit."""
    base: float | None = None
    storeys: float | None = None
    fault: str | None = None
    """Why it cannot be used."""

    def rings(self) -> Iterator[Array]:
        for faces in (*(faces for shape in self.shapes for faces in (shape.faces, shape.floors)), self.fittings):
            for face in faces:
                yield from face

    @property
    def corner(self) -> Array:
        """Any one. A building without a fault has some."""
        return np.asarray(next(ring[0] for ring in self.rings() if len(ring)))


class NonBuilding(NamedTuple):
    """Something in the file that is not a building."""

    kind: str


def choose_detail(building: Building, parts: Sequence[Mapping[float, Shape]]) -> None:
    """Take the most detailed shape of the building itself, which is first in `parts`, and of each of its parts."""
    best = [max((lod for lod, shape in part.items() if shape.faces or shape.floors), default=-1) for part in parts]
    building.lod = max(best)
    if best[0] < building.lod:  # It is a coarse stand-in for the parts.
        best[0] = -1
    least = 1 if building.lod >= 1 else 0
    building.shapes = [part[lod] for part, lod in zip(parts, best, strict=True) if lod >= least]
    if not any(map(len, building.rings())):
        building.fault = "it has no surfaces"
    if building.lod < 1:  # Footprints without heights are written at 0.
        floors = [face[0][:, 2] for shape in building.shapes for face in shape.floors]
        building.base = min((float(ring.min()) for ring in floors if ring.any()), default=None)
    building.height = positive(named(building.attributes, HEIGHT_NAMES))
    building.storeys = positive(named(building.attributes, STOREY_NAMES))


def named(attributes: Mapping[str, Any], names: Sequence[str]) -> Any:
    """The value of the first of these names that has one, in any case."""
    folded = {name.casefold(): value for name, value in attributes.items() if value is not None}
    return next((folded[name] for name in names if name in folded), None)


def number(value: Any) -> float | None:
    """Also from text such as `12,5` or `12.5 m`."""
    if isinstance(value, str):
        value = re.sub(r"\s*m$", "", value.strip()).replace(",", ".")
    try:
        return float(value) if math.isfinite(float(value)) else None
    except (TypeError, ValueError):
        return None


def positive(value: Any) -> float | None:
    """Files write 0 or -9999 for an unknown height."""
    found = number(value)
    return found if found and found > 0 else None
