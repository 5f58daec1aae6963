"""Vector tiles of the views and raster tiles of the orthophoto, each with its TileJSON."""

import hashlib
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Header, Query, Request, Response

from urbanloc.errors import NotFoundError
from urbanloc.platform.http.gis import ortho_tiles
from urbanloc.platform.http.gis.collection import Collection
from urbanloc.platform.http.gis.requests import NamedCollection, NamedTile, Period, property_filters
from urbanloc.platform.http.gis.vector_tiles import MAX_ZOOM, vector_layers, vector_tile
from urbanloc.platform.http.sessions import LentStores
from urbanloc.storage import regions

router = APIRouter(tags=["tiles"])

Properties = Annotated[
    str | None, Query(description="The properties to include, separated by commas. By default, all.")
]

_TEMPLATE = {name: f"{{{name}}}" for name in "zxy"}
_EMPTY: dict[int | str, dict[str, Any]] = {204: {"description": "There is nothing in the tile."}}


class VectorTileResponse(Response):
    media_type = "application/vnd.mapbox-vector-tile"


@router.get("/tiles/{collection}.json")
def describe_vector_tiles(
    request: Request, found: NamedCollection, stores: LentStores, period: Period = None, properties: Properties = None
) -> dict[str, Any]:
    """TileJSON. Its tiles have the filters of this request."""
    values = property_filters(request, "datetime", "properties")
    found.condition(values, period=period)
    url = request.url_for("get_vector_tile", collection=found.name, **_TEMPLATE).replace(query=request.url.query)
    bounds = stores.db.value("collections.extent", regions=values.get("region"))
    return {
        "tilejson": "3.0.0",
        "name": found.name,
        "description": found.description,
        "tiles": [str(url)],
        "minzoom": 0,
        "maxzoom": MAX_ZOOM,
        "vector_layers": vector_layers(found, _chosen(found, properties)),
        **({"center": [(bounds[0] + bounds[2]) / 2, (bounds[1] + bounds[3]) / 2, 14]} if bounds else {}),
    }


@router.get("/tiles/{collection}/{z}/{x}/{y}.mvt", response_class=VectorTileResponse, responses=_EMPTY)
def get_vector_tile(
    request: Request,
    found: NamedCollection,
    tile: NamedTile,
    stores: LentStores,
    period: Period = None,
    properties: Properties = None,
) -> Response:
    """All its features, or their counts in the layer `<collection>_counts`. Other parameters filter by property."""
    values = property_filters(request, "datetime", "properties")
    content = vector_tile(stores.db, found, tile, values, period, _chosen(found, properties))
    return VectorTileResponse(content) if content else Response(status_code=204)


@router.get("/regions/{region}/ortho.json")
def describe_ortho_tiles(request: Request, region: str, stores: LentStores) -> dict[str, Any]:
    """TileJSON."""
    if not (pyramid := ortho_tiles.pyramid(stores.db, regions.get(stores.db, region))):
        raise NotFoundError(f"The region {region} has no orthophoto. Ingest one first.")
    url = request.url_for("get_ortho_tile", region=quote(region), **_TEMPLATE)
    return {"tilejson": "3.0.0", "tiles": [str(url)], "tileSize": ortho_tiles.TILE_PX, **pyramid._asdict()}


@router.get(
    "/regions/{region}/ortho/{z}/{x}/{y}",
    response_class=Response,
    responses=_EMPTY | {200: {"content": {"image/jpeg": {}, "image/png": {}}}, 304: {"description": "Not modified."}},
)
def get_ortho_tile(
    region: str, tile: NamedTile, stores: LentStores, if_none_match: Annotated[str | None, Header()] = None
) -> Response:
    cogs = ortho_tiles.cogs_in(stores.db, regions.get(stores.db, region), tile)
    version = hashlib.sha256(" ".join(cog.blob for cog in cogs).encode()).hexdigest()
    headers = {"ETag": f'"{version}"', "Cache-Control": "private, no-cache"}
    if if_none_match == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    if not (content := cogs and ortho_tiles.draw(stores.blobs, cogs, tile)):
        return Response(status_code=204)
    return Response(content, headers=headers, media_type="image/png" if content[1:4] == b"PNG" else "image/jpeg")


def _chosen(collection: Collection, properties: str | None) -> list[str]:
    return list(dict.fromkeys(properties.split(",") if properties else collection.scalars))
