"""Which files of a source hold buildings, and which reader each needs. That is told by content, not by suffix."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from urbanloc.ingest.buildings import citygml, cityjson
from urbanloc.ingest.buildings.model import Building, NonBuilding
from urbanloc.ingest.files import GEODATABASE, VECTOR_SUFFIXES, SourceFile
from urbanloc.ingest.options import BuildingOptions

SUFFIXES = {
    *(
        ".xml",
        ".citygml",
        ".jsonl",
        ".cityjson",
        ".geojsonl",
        ".geojsons",
        ".ndjson",
        ".sqlite",
        ".mif",
        ".osm",
        ".pbf",
    ),
    *VECTOR_SUFFIXES,
    GEODATABASE,
}
HEAD_BYTES = 2**20


class ParsedFile(NamedTuple):
    items: Iterator[Building | NonBuilding]
    is_model: bool


def open_reading(file: SourceFile, is_named: bool, options: BuildingOptions) -> ParsedFile | None:
    """None for the code lists, schemas and metadata that come in a folder with the data."""
    head = file.head(HEAD_BYTES).decode("ascii", "ignore").replace("\0", "")  # Every sign is in ASCII.
    start = head.lstrip()[:1]
    if start == "<" and re.search(r"<(\w+:)?CityModel\b|xmlns(:\w+)?=.http://www.opengis.net/citygml/building", head):
        return ParsedFile(citygml.read_citygml(file.open), True)
    if start in ("{", "\x1e") and '"CityJSONFeature"' in head:
        return ParsedFile(cityjson.read_cityjson_seq(file.open), True)
    if start == "{" and '"Feature' not in head and cityjson.is_cityjson(file.open):
        return ParsedFile(cityjson.read_cityjson(file.open), True)
    may_be_anything = file.suffix in (".xml", ".json") and not is_named
    if may_be_anything and not any(sign in head for sign in ('"Feature', '"rings"', "posList")):
        return None
    from urbanloc.ingest.buildings import footprints

    if head.startswith("PAR1"):
        return ParsedFile(footprints.read_geoparquet(file.open, options), False)
    return ParsedFile(footprints.read_vectors(file, options), False)
