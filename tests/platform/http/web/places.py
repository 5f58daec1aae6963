"""Tiles as a client finds and decodes them, with libraries that share no code with the server."""

import mapbox_vector_tile
import morecantile

WEB = morecantile.tms.get("WebMercatorQuad")
HOSTILE = "<img src=x onerror=alert(1)>'%s\"{}"
LONG_ID = "9007199254740993"


def read_tile(service, collection, tile, **query):
    """Each layer's features."""
    reply = service.get(f"/tiles/{collection}/{tile.z}/{tile.x}/{tile.y}.mvt", params=query)
    assert reply.status_code in (200, 204), reply.text
    layers = mapbox_vector_tile.decode(reply.content, default_options={"y_coord_down": True})
    return {name: layer["features"] for name, layer in layers.items()}


def counted(layers):
    """How many rows a tile stands for."""
    return sum(
        feature["properties"]["count"] if name.endswith("_counts") else 1
        for name, features in layers.items()
        for feature in features
    )


def position(tile, feature):
    left, bottom, right, top = WEB.xy_bounds(tile)
    column, row = feature["geometry"]["coordinates"]
    return tuple(WEB.lnglat(left + (right - left) * (column + 0.5) / 4096, top - (top - bottom) * (row + 0.5) / 4096))
