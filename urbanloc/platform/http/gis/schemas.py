"""A collection's columns and their types, in the two forms that clients read."""

from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from urbanloc.platform.http.gis.collection import SCALARS, Collection

_XSD = {
    "int2": "int",
    "int4": "int",
    "int8": "long",
    "float4": "double",
    "float8": "double",
    "numeric": "double",
    "bool": "boolean",
    "date": "date",
    "timestamptz": "dateTime",
}


def queryables(collection: Collection) -> dict[str, Any]:
    """JSON Schema."""
    properties = {}
    for column in collection.columns:
        if column.type in SCALARS:
            described = zip(("type", "format", "description"), (*SCALARS[column.type], column.description), strict=True)
            properties[column.name] = {name: value for name, value in described if value}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": collection.name,
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
    }


def xml_schema(collection: Collection) -> bytes:
    """For GDAL, which otherwise guesses the types from the first features, and gives JSON Schema's integers 32 bits."""
    spaces = {"xs": "http://www.w3.org/2001/XMLSchema", "gml": "http://www.opengis.net/gml/3.2", "map": "urn:urbanloc"}
    root = Element("xs:schema", {f"xmlns:{prefix}": name for prefix, name in spaces.items()})
    root.set("targetNamespace", spaces["map"])
    row = f"{collection.name}Type"  # GDAL accepts no other name.
    SubElement(root, "xs:import", namespace=spaces["gml"])
    SubElement(root, "xs:element", name=collection.name, type=f"map:{row}", substitutionGroup="gml:AbstractFeature")
    content = SubElement(SubElement(root, "xs:complexType", name=row), "xs:complexContent")
    fields = SubElement(SubElement(content, "xs:extension", base="gml:AbstractFeatureType"), "xs:sequence")
    types = {column.name: column.type for column in collection.columns}
    for name, kind in (types | {"alt": "float8"} if collection.shape == "Point" else types).items():
        item = kind.removeprefix("_")  # PostgreSQL's name for an array starts so.
        declared = "gml:GeometryPropertyType" if kind == "geometry" else f"xs:{_XSD.get(item, 'string')}"
        most = "1" if item == kind else "unbounded"
        SubElement(fields, "xs:element", name=name, type=declared, minOccurs="0", maxOccurs=most)
    return bytes(tostring(root, "utf-8", xml_declaration=True))
