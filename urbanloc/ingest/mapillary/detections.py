"""Mapillary's detections, whose geometry is a small vector tile in base64."""

import base64
from collections.abc import Iterable
from typing import Any

import mapbox_vector_tile
import numpy as np

from urbanloc.ingest.classes import mapillary_class
from urbanloc.ingest.images import ring_area
from urbanloc.ingest.mapillary.client import Record
from urbanloc.vision.arrays import Array

_UNTYPED_SIGNS = ("object--traffic-sign--", "general--traffic-sign--")


def street_objects(records: Iterable[Record], is_panorama: bool) -> tuple[list[dict[str, Any]], int]:
    """The detections of street furniture as columns of `detection`, and how many more were unreadable."""
    found: list[dict[str, Any]] = []
    unreadable = 0
    for record in records:
        if name := mapillary_class(label := str(record.get("value"))):
            if shape := _shape(_rings(record.get("geometry")), is_panorama):
                found.append({"class": name, "label": label, "score": None, **shape})
            else:
                unreadable += 1
    typed = [d["box"] for d in found if d["class"] == "traffic_sign" and not d["label"].startswith(_UNTYPED_SIGNS)]
    # A sign that was recognized may be reported a second time, as just a sign.
    return [
        detection
        for detection in found
        if not (detection["label"].startswith(_UNTYPED_SIGNS) and any(_same(detection["box"], box) for box in typed))
    ], unreadable


def _rings(geometry: Any) -> list[Array]:
    """Outer rings, as fractions of the image's width and height."""
    rings = []
    try:
        # The decoder would otherwise turn the image upside down.
        layers = mapbox_vector_tile.decode(base64.b64decode(geometry), default_options={"y_coord_down": True})
    except Exception:  # It lets protobuf's, index and assertion errors through alike.
        return []
    for layer in layers.values():
        for feature in layer["features"]:
            kind, coordinates = feature["geometry"]["type"], feature["geometry"]["coordinates"]
            polygons = {"Polygon": [coordinates], "MultiPolygon": coordinates}.get(kind, [])
            rings += [np.array(polygon[0][:-1]) / layer["extent"] for polygon in polygons if polygon and polygon[0]]
    return [ring for ring in rings if len(ring) >= 3]


def _shape(rings: list[Array], is_panorama: bool) -> dict[str, Any] | None:
    if not rings:
        return None
    rings = _across_seam(rings) if is_panorama else [ring.clip(0, 1) for ring in rings]
    corners = np.vstack(rings)
    box = np.concatenate([corners.min(axis=0), corners.max(axis=0)])
    if (box[2:] <= box[:2]).any():
        return None
    is_box = ((corners == box[:2]) | (corners == box[2:])).all() and len(corners) == 4
    outline = None if is_box else max(rings, key=ring_area).ravel().round(6).tolist()
    return {"box": box.round(6).tolist(), "outline": outline}


def _across_seam(rings: list[Array]) -> list[Array]:
    """Parts at a panorama's left edge continue those at its right edge, past 1."""
    columns = np.sort(np.vstack(rings)[:, 0])
    gaps = np.diff(columns)
    if gaps.max() > 0.5:
        return [ring + np.outer(ring[:, 0] <= columns[gaps.argmax()], (1, 0)) for ring in rings]
    return [ring - (np.floor(columns[0]), 0) for ring in rings]


def _same(first: list[float], second: list[float]) -> bool:
    boxes = np.array([first, second])
    shared = (boxes[:, 2:].min(axis=0) - boxes[:, :2].max(axis=0)).clip(0).prod()
    return bool(shared > 0.5 * ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1).sum() - shared))
