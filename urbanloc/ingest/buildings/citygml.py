"""CityGML 1, 2 and 3, read one member at a time. Elements are matched by local name, which the versions share."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from lxml import etree

from urbanloc.errors import InputError
from urbanloc.ingest.buildings.gml_rings import HREF, Element, read_ring
from urbanloc.ingest.buildings.model import Building, Face, NonBuilding, Shape, choose_detail, number
from urbanloc.ingest.files import Opener

_MEMBERS = ("{*}cityObjectMember", "{*}featureMember", "{*}member", "{*}appearanceMember")
_POLYGONS = {"Polygon", "Triangle", "Rectangle", "PolygonPatch"}
_GEOMETRY = re.compile(r"lod(\d)(Solid|MultiSurface|Geometry|FootPrint|RoofEdge)")
_BOUNDARIES = {"boundedBy", "boundary", "opening", "fillingSurface", "buildingConstructiveElement"}
_FITTINGS = {"outerBuildingInstallation", "buildingInstallation"}
_GML = {"old": "http://www.opengis.net/gml", "new": "http://www.opengis.net/gml/3.2"}
_IDS = [f"{{{namespace}}}id" for namespace in _GML.values()]
_with_id = etree.XPath(".//*[@old:id or @new:id]", namespaces=_GML)
_srs = etree.XPath("string(.//@srsName)", smart_strings=False)


def read_citygml(open_file: Opener) -> Iterator[Building | NonBuilding]:
    """A building that links to another's polygons waits for a second reading of the file, which fetches them."""
    waiting: list[tuple[bytes, str | None]] = []
    wanted: set[str] = set()
    for member, srs in _members(open_file):
        elements = list(member.iter("{*}Building"))
        if not elements and _name(member) != "appearanceMember":
            yield from (NonBuilding(_name(child)) for child in member)
        for element in elements:
            reader = _Reader(element, {})
            building = reader.building(srs)
            if reader.missing:
                waiting.append((etree.tostring(element), srs))
                wanted |= reader.missing
            else:
                yield building
    if waiting:
        linked = {
            _id(element): etree.tostring(element)
            for member, _ in _members(open_file)
            for element in _with_id(member)
            if _id(element) in wanted
        }
        yield from (_Reader(etree.fromstring(text), linked).building(srs) for text, srs in waiting)


def _members(open_file: Opener) -> Iterator[tuple[Element, str | None]]:
    """Each with the CRS of the file's envelope. A member is freed once the next is asked for."""
    srs = None
    safely = {"resolve_entities": False, "no_network": True, "remove_comments": True, "remove_pis": True}
    with open_file() as file:
        try:
            for _, member in etree.iterparse(file, tag=_MEMBERS, remove_blank_text=True, **safely):
                if next(member.iterancestors(*_MEMBERS), None) is not None:
                    continue
                while (before := member.getprevious()) is not None:
                    srs = srs or _srs(before) or None
                    member.getparent().remove(before)
                yield member, srs
                member.clear()
        except etree.XMLSyntaxError as error:
            raise InputError(f"it is not well-formed XML ({error.msg}). If it was cut short, get it again.") from None


class _Reader:
    def __init__(self, root: Element, linked: dict[str | None, bytes]) -> None:
        self._root, self._linked = root, linked
        self._by_id: dict[str | None, Element] = {}
        self.missing: set[str] = set()
        """Links that lead out of the building."""

    def building(self, srs: str | None) -> Building:
        building = Building(_id(self._root), _attributes(self._root), srs=_srs(self._root) or srs)
        parts: list[dict[float, Shape]] = []
        fittings: dict[float, dict[Element, bool]] = defaultdict(dict)
        try:
            for part in (self._root, *self._root.iter("{*}BuildingPart")):
                polygons: dict[float, dict[Element, bool]] = defaultdict(dict)
                self._gather(part, polygons, fittings)
                parts.append({max(polygons): self._shape(polygons[max(polygons)])} if polygons else {})
            choose_detail(building, parts)
            building.fittings = [self._face(polygon) for polygon in fittings[building.lod]]
        except (ValueError, RecursionError):
            building.fault = (
                "its coordinates are not triples of numbers along lines or arcs, or its links run in a circle"
            )
        if self.missing and not building.fault:
            building.shapes[0].faces += [[np.zeros((0, 3))]] * len(self.missing)  # Counted as bad faces.
        return building

    def _gather(
        self, feature: Element, found: dict[float, dict[Element, bool]], fittings: dict[float, dict[Element, bool]]
    ) -> None:
        """Each level's polygons, and whether they are floors. A solid often links to those of the surfaces."""
        for child in feature:
            name = _name(child)
            if level := _GEOMETRY.fullmatch(name):
                is_floor = _name(feature) == "GroundSurface" or level[2] == "FootPrint"
                for polygon in self._polygons(child, set()):
                    found[int(level[1])][polygon] = is_floor or found[int(level[1])].get(polygon, False)
            elif name in _BOUNDARIES or name in _FITTINGS:
                for inner in child:
                    self._gather(inner, fittings if name in _FITTINGS else found, fittings)

    def _polygons(self, element: Element, followed: set[str]) -> Iterator[Element]:
        """Each link is followed once, or a few lines of links to links would take years."""
        if _name(element) in _POLYGONS:
            yield element
        elif (link := element.get(HREF)) and (target := self._follow(link.rpartition("#")[2])) is not None:
            if link not in followed:
                followed.add(link)
                yield from self._polygons(target, followed)
        else:
            for child in element:
                yield from self._polygons(child, followed)

    def _follow(self, link: str) -> Element | None:
        self._by_id = self._by_id or {_id(element): element for element in _with_id(self._root)}
        if link not in self._by_id and link in self._linked:
            self._by_id[link] = etree.fromstring(self._linked[link])
        if link not in self._by_id:
            self.missing.add(link)
        return self._by_id.get(link)

    def _shape(self, polygons: dict[Element, bool]) -> Shape:
        shape = Shape()
        for polygon, is_floor in polygons.items():
            (shape.floors if is_floor else shape.faces).append(self._face(polygon))
        return shape

    def _face(self, polygon: Element) -> Face:
        rings = (ring for boundary in polygon for ring in boundary if _name(ring) in ("LinearRing", "Ring"))
        return [read_ring(ring, self._follow) for ring in rings] or [np.zeros((0, 3))]


def _attributes(building: Element) -> dict[str, Any]:
    """Simple properties and generic attributes."""
    found: dict[str, Any] = {}
    for child in building:
        name, text = _name(child), child.text
        if name == "genericAttribute" and len(child):
            name, text = child[0].findtext("{*}name") or name, child[0].findtext("{*}value")
        elif name.endswith("Attribute"):
            name, text = child.get("name", name), child.findtext("{*}value")
        elif name == "height":
            name, text = "measuredHeight", child.findtext(".//{*}value")
        if text and text.strip():
            found[name] = number(text) if name == "measuredHeight" else text.strip()
    return found


def _id(element: Element) -> str | None:
    return element.get(_IDS[0]) or element.get(_IDS[1]) or None


def _name(element: Element) -> str:
    return _local(element.tag)


@lru_cache(1024)
def _local(tag: object) -> str:
    return str(tag).rpartition("}")[2]
