"""CityJSON 1.0 to 2.0, and CityJSONSeq."""

import json
import marshal
import mmap
import re
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any

import ijson
import numpy as np

from urbanloc.errors import InputError
from urbanloc.ingest.buildings.model import Building, Face, NonBuilding, Shape, choose_detail
from urbanloc.ingest.files import Opener
from urbanloc.ingest.formats.json_file import stream_json
from urbanloc.storage.work import batched
from urbanloc.vision.arrays import Array

MAX_LINE_BYTES = 2**27

Json = Any
_NESTING = {"MultiSurface": 0, "CompositeSurface": 0, "Solid": 1, "MultiSolid": 2, "CompositeSolid": 2}
_BODIES = {"BuildingPart", "BuildingConstructiveElement"}
_TYPE = re.compile(r"\+.+|[A-Z]+[a-z][A-Za-z]*")
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError, OverflowError)


def is_cityjson(open_file: Opener) -> bool:
    return _member(open_file, "type") in ("CityJSON", "CityJSONFeature")


def read_cityjson(open_file: Opener) -> Iterator[Building | NonBuilding]:
    """Any object may name any vertex or any other object, so both wait on disk, where they take no memory."""
    header = _Header({key: _member(open_file, key) for key in ("type", "transform", "metadata", "geometry-templates")})
    with tempfile.TemporaryFile() as spill, closing(sqlite3.connect("")) as objects:
        corners = stream_json(open_file, ijson.items, "vertices.item")
        for some in batched(corners, 50_000):
            spill.write(header.vertices(some).tobytes())
        spill.write(b"\0")  # An empty file cannot be mapped.
        spill.flush()
        mapped = mmap.mmap(spill.fileno(), 0, access=mmap.ACCESS_READ)
        vertices = np.frombuffer(mapped, count=spill.tell() // 8).reshape(-1, 3)
        objects.execute("create table object (uid text, is_root integer, body blob)")
        objects.execute("create index by_uid on object (uid)")
        listed = stream_json(open_file, ijson.kvitems, "CityObjects")
        rows = ((uid, _is_root(body), marshal.dumps(body)) for uid, body in listed)
        objects.executemany("insert into object values (?, ?, ?)", rows)

        def find(uid: str) -> Json:
            row = objects.execute("select body from object where uid = ?", [str(uid)]).fetchone()
            return row and marshal.loads(row[0])

        for number, (uid, body) in enumerate(objects.execute("select uid, body from object where is_root")):
            if number % 1000 == 0:
                mapped.madvise(mmap.MADV_DONTNEED)
            yield header.read(uid, marshal.loads(body), find, vertices)


def read_cityjson_seq(open_file: Opener) -> Iterator[Building | NonBuilding]:
    """Each line is a feature with its own vertices, or a header for the lines after it."""
    header = None
    with open_file() as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
            if len(line) == MAX_LINE_BYTES:
                raise InputError(f"its line {number} is longer than the limit of {MAX_LINE_BYTES >> 20} MB.")
            if not line.strip():
                continue
            try:
                feature = json.loads(line.strip(b"\x1e").decode("utf-8-sig"))
                header = _Header(feature) if header is None or feature["type"] == "CityJSON" else header
                objects, vertices = feature.get("CityObjects", {}), header.vertices(feature.get("vertices", []))
                roots = [(uid, body) for uid, body in objects.items() if _is_root(body)]
            except (*_MALFORMED, InputError) as error:
                if header is None:
                    raise InputError(f"its first line is not a CityJSONSeq header in UTF-8 ({error})") from None
                yield Building(f"on line {number}", {}, fault="the line is not a whole CityJSONFeature in UTF-8")
            else:
                yield from (header.read(uid, body, objects.get, vertices) for uid, body in roots)


class _Header:
    def __init__(self, members: Mapping[str, Json]) -> None:
        if members.get("type") != "CityJSON":
            raise InputError("a CityJSONFeature needs the line of type CityJSON before it, which has its transform.")
        try:
            transform = members.get("transform") or {"scale": [1] * 3, "translate": [0] * 3}
            self._scale, self._shift = (np.array(transform[key], float).reshape(3) for key in ("scale", "translate"))
            srs = (members.get("metadata") or {}).get("referenceSystem")
        except _MALFORMED:
            raise InputError("its transform or its metadata is not as CityJSON defines it.") from None
        self._srs = str(srs) if srs else None
        self._templates: Json = members.get("geometry-templates")

    def vertices(self, listed: Json) -> Array:
        try:
            return np.asarray(np.array(listed, float).reshape(len(listed), 3) * self._scale + self._shift)
        except _MALFORMED:
            raise InputError("its vertices are not all triples of numbers.") from None

    def read(self, uid: str, body: Json, find: Callable[[str], Json], vertices: Array) -> Building | NonBuilding:
        building = Building(uid, {}, srs=self._srs)
        try:
            if not _TYPE.fullmatch(body["type"] or ""):
                return Building(uid, {}, fault=f"its type, {body['type']!r}, is not one of CityJSON's")
            if body["type"] != "Building":
                return NonBuilding(body["type"])
            building.attributes = dict(body.get("attributes") or {})
            family = list(_family(body, find, {uid}))
            choose_detail(building, [self._shapes(part, vertices) for part in family if not _is_fitting(part)])
            for fitting in filter(_is_fitting, family):
                shapes = self._shapes(fitting, vertices)
                alike = [lod for lod in shapes if int(lod) == int(building.lod)]
                building.fittings += shapes[max(alike)].faces if alike else []
        except _MALFORMED:
            building.fault = "it names a vertex or a part that is not there, or its geometry is malformed"
        return building

    def _shapes(self, body: Json, vertices: Array) -> dict[float, Shape]:
        """Only the most detailed level."""
        levels = defaultdict(list)
        for listed in body.get("geometry") or []:
            geometry, corners = self._placed(listed, vertices)
            if geometry["type"] in _NESTING and geometry["boundaries"]:
                levels[float(geometry["lod"])].append((geometry, corners))
        if not levels:
            return {}
        shape = Shape()
        for geometry, corners in levels[max(levels)]:
            semantics = geometry.get("semantics") or {}
            floors = {i for i, kind in enumerate(semantics.get("surfaces", [])) if kind["type"] == "GroundSurface"}
            for rings, kind in _surfaces(geometry["boundaries"], semantics.get("values"), _NESTING[geometry["type"]]):
                (shape.floors if kind in floors or max(levels) < 1 else shape.faces).append(_face(rings, corners))
        return {max(levels): shape}

    def _placed(self, geometry: Json, vertices: Array) -> tuple[Json, Array]:
        if geometry["type"] != "GeometryInstance":
            return geometry, vertices
        matrix = np.reshape(geometry["transformationMatrix"], (4, 4))
        corners = np.array(self._templates["vertices-templates"]) @ matrix[:3, :3].T + matrix[:3, 3]
        return self._templates["templates"][geometry["template"]], corners + vertices[geometry["boundaries"][0]]


def _face(rings: Json, corners: Array) -> Face:
    if any(ring and min(ring) < 0 for ring in rings):
        raise IndexError
    return [corners.take(ring, axis=0).reshape(len(ring), 3) for ring in rings] or [np.zeros((0, 3))]


def _surfaces(boundaries: Json, kinds: Json, nesting: int) -> Iterator[tuple[Json, int | None]]:
    for index, inner in enumerate(boundaries):
        kind = kinds[index] if isinstance(kinds, list) and index < len(kinds) else None
        if nesting:
            yield from _surfaces(inner, kind, nesting - 1)
        else:
            yield inner, kind


def _family(body: Json, find: Callable[[str], Json], seen: set[str]) -> Iterator[Json]:
    """Rooms and furniture are left out, and so are parts that a subset of a model no longer has."""
    yield body
    for uid in body.get("children") or []:
        if uid not in seen and (child := find(uid)) and (child["type"] in _BODIES or _is_fitting(child)):
            seen.add(uid)
            yield from _family(child, find, seen)


def _is_fitting(body: Json) -> bool:
    return bool(body["type"] == "BuildingInstallation")


def _is_root(body: Json) -> bool:
    """All but a building's parts, rooms and fittings. A building is one even where it has a group for a parent."""
    return not isinstance(body, dict) or not re.fullmatch("Building[A-Z][A-Za-z]+", str(body.get("type")))


def _member(open_file: Opener, key: str) -> Json:
    return next(stream_json(open_file, ijson.items, key), None)
