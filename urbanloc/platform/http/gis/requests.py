"""What the routes of features and of tiles read from a request."""

from typing import Annotated

from fastapi import Depends, Path, Query, Request

from urbanloc.errors import NotFoundError
from urbanloc.platform.http.gis.collection import Collection
from urbanloc.platform.http.gis.pages import MAX_ID
from urbanloc.platform.http.gis.vector_tiles import MAX_ZOOM, WebTile
from urbanloc.platform.http.sessions import LentStores


def _collection(collection: Annotated[str, Path(examples=["objects", "buildings"])], stores: LentStores) -> Collection:
    return Collection.get(stores.db, collection)


async def _tile(
    z: Annotated[int, Path(ge=0, le=MAX_ZOOM)], x: Annotated[int, Path(ge=0)], y: Annotated[int, Path(ge=0)]
) -> WebTile:
    if max(x, y) >= 2**z:
        raise NotFoundError(f"At zoom {z}, x and y are below {2**z}.")
    return WebTile(z, x, y)


Id = Annotated[int, Path(ge=0, le=MAX_ID)]
NamedCollection = Annotated[Collection, Depends(_collection)]
NamedTile = Annotated[WebTile, Depends(_tile)]
Period = Annotated[
    str | None,
    Query(
        alias="datetime", description="A time, a day, or FROM/TO with `..` for an open end.", examples=["2026-05-01/.."]
    ),
]


def property_filters(request: Request, *parameters: str) -> dict[str, list[str]]:
    """Whatever else the query names is a property, and may be repeated."""
    given = request.query_params
    return {name: given.getlist(name) for name in given if name not in parameters}
