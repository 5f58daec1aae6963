"""What a LAS, LAZ or COPC file says of itself."""

import math
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import laspy
import numpy as np
import pyproj

from urbanloc.errors import InputError
from urbanloc.geo.tiles import Bounds
from urbanloc.ingest.files import SourceFile, scratch_folder
from urbanloc.ingest.rasters import pdal
from urbanloc.ingest.rasters.gdal import prj_crs
from urbanloc.vision.arrays import Array

_CRS_RECORDS = "LASF_Projection", "liblas"
_WKT_RECORD = 2112
_VERTICAL_UNIT_KEY = 4099
_METRES_IN_UNIT = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}
_SAMPLES, _SAMPLE_POINTS = 12, 2000
_CHUNK_POINTS = 50_000
"""LAZ's usual chunk. Reaching a point inside one means unpacking those before it."""
_DAMAGED = laspy.LaspyException, RuntimeError, ValueError, struct.error, IndexError, MemoryError, OverflowError


@dataclass(frozen=True)
class Cloud:
    count: int
    bounds: Bounds
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    crs: pyproj.CRS | None
    unit: float | None
    """Metres in its unit of height, where a GeoTIFF key states that apart from the CRS."""
    has_broken_wkt: bool = False

    @property
    def crosses_antimeridian(self) -> bool:
        """The header's bounds then span the world, and tell nothing."""
        return -180.001 <= self.bounds.west < -179 and 179 < self.bounds.east <= 180.001

    def places(self, points: Any) -> Array:
        """Rows of x and y. Longitudes run on past 180."""
        return np.column_stack([np.mod(points.x, 360) if self.crosses_antimeridian else points.x, points.y])


def read_header(file: SourceFile, known_crs: dict[bytes, pyproj.CRS | None]) -> Cloud:
    """`known_crs` spares asking PDAL about each of a survey's files."""
    try:
        with file.open() as stream:
            header = laspy.LasHeader.read_from(stream, read_evlrs=True)
    except _DAMAGED as error:
        raise InputError(f"it is damaged, or not a LAS or LAZ file ({error}).") from None
    bounds = Bounds(*map(float, (*header.mins[:2], *header.maxs[:2])))
    if header.point_count and not (
        np.isfinite(bounds).all() and bounds.west <= bounds.east and bounds.south <= bounds.north
    ):
        raise InputError("the bounds in its header are wrong. Write it again with `pdal translate`.")
    records = [record for record in (*header.vlrs, *(header.evlrs or ())) if record.user_id in _CRS_RECORDS]
    key = b"".join(record.record_data_bytes() for record in records)
    if key and key not in known_crs:
        with scratch_folder() as folder:
            known_crs[key] = pdal.stated_crs(file.unpacked(folder / "cloud.las")) or _parse_crs(header)
    keys = {entry.id: entry.value_offset for record in records for entry in getattr(record, "geo_keys", ())}
    unit = _METRES_IN_UNIT.get(keys.get(_VERTICAL_UNIT_KEY, 0))
    crs = known_crs.get(key) or prj_crs(file)
    has_wkt = any(record.record_id == _WKT_RECORD and record.record_data_bytes().strip(b"\0'\" ") for record in records)
    scales, offsets = tuple(header.scales), tuple(header.offsets)
    return Cloud(header.point_count, bounds, scales, offsets, crs, unit, has_broken_wkt=has_wkt and crs is None)


def _parse_crs(header: laspy.LasHeader) -> pyproj.CRS | None:
    """laspy also reads a record of the kind that the header's version or flags do not announce."""
    with suppress(pyproj.exceptions.CRSError):
        return cast(pyproj.CRS | None, header.parse_crs())
    return None


def check_complete(path: Path) -> None:
    """PDAL waits for ever on a file that was cut short. A LAZ's points start with the offset of what follows them."""
    with path.open("rb") as stream:
        header = laspy.LasHeader.read_from(stream)
        stream.seek(header.offset_to_point_data)
        if header.are_points_compressed:
            end = int.from_bytes(stream.read(8), "little", signed=True) + 8
        else:
            end = header.offset_to_point_data + header.point_count * header.point_format.size
    if end > (size := path.stat().st_size):
        raise InputError(f"it is cut short: it has {size:,} of at least {end:,} bytes. Download it again.")


def core_bounds(file: SourceFile, cloud: Cloud) -> Bounds:
    """Where most of the points are. One stray point stretches the header's bounds, but not these."""
    return Bounds(*np.percentile(_sample(file, cloud), [1, 99], axis=0, method="nearest").ravel().tolist())


def whole_bounds(file: SourceFile, cloud: Cloud) -> Bounds:
    """The header's bounds, unless a sample shows that the file was edited and they were not."""
    sample, slack = _sample(file, cloud), np.array(cloud.scales[:2])
    is_inside = (sample >= cloud.bounds[:2] - slack) & (sample <= cloud.bounds[2:] + slack)
    if is_inside.all() and not cloud.crosses_antimeridian:
        return cloud.bounds
    with file.open() as stream, laspy.open(stream, closefd=False) as reader:
        boxes = np.array([(*xy.min(axis=0), *xy.max(axis=0)) for xy in map(cloud.places, reader.chunk_iterator(10**6))])
    return Bounds(*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist())


def _sample(file: SourceFile, cloud: Cloud) -> Array:
    try:
        with file.open() as stream, laspy.open(stream, closefd=False, laz_backend=laspy.LazBackend.Lazrs) as reader:
            if cloud.count <= _SAMPLES * _SAMPLE_POINTS:
                samples = [reader.read_points(cloud.count)]
            else:
                starts = np.linspace(0, cloud.count - _SAMPLE_POINTS, _SAMPLES).astype(int)
                if cloud.count > _SAMPLES * _CHUNK_POINTS:
                    starts -= starts % _CHUNK_POINTS
                samples = [_points_at(reader, int(start)) for start in starts]
    except _DAMAGED as error:
        raise InputError(f"it is damaged ({error}). Is the file complete?") from None
    xy = np.concatenate([cloud.places(sample) for sample in samples])
    if not len(xy):
        raise InputError("it is damaged: its header counts points that it does not hold.")
    return xy


def _points_at(reader: Any, start: int) -> Any:
    reader.seek(start)
    return reader.read_points(_SAMPLE_POINTS)


def cell_size(area_m2: float, count: int, finest: float) -> float:
    """The least power of two at which a cell holds a point, on average."""
    return float(2.0 ** math.ceil(math.log2(max(math.sqrt(area_m2 / count), finest)) - 0.05))
