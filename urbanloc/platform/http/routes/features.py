"""OGC API Features, parts 1 and 3 (queryables as parameters), for every view."""

import json
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import JSONResponse
from starlette.datastructures import URL

from urbanloc.errors import InputError, NotFoundError
from urbanloc.platform.http.gis import schemas
from urbanloc.platform.http.gis.collection import Collection
from urbanloc.platform.http.gis.pages import MAX_ID, read_features, read_page
from urbanloc.platform.http.gis.requests import NamedCollection, Period, property_filters
from urbanloc.platform.http.sessions import LentStores

router = APIRouter(tags=["features"])

MAX_LIMIT = 10_000

_CRS84 = "http://www.opengis.net/def/crs/OGC/1.3/CRS84"
_RELATIONS = "http://www.opengis.net/def/rel/ogc/1.0"
_CLASSES = ("1/1.0/conf/core", "1/1.0/conf/geojson", "3/1.0/conf/queryables", "3/1.0/conf/queryables-query-parameters")


class GeoJSONResponse(Response):
    media_type = "application/geo+json"


class SchemaResponse(JSONResponse):
    media_type = "application/schema+json"


class XMLResponse(Response):
    media_type = "application/xml"


@router.get("/")
def landing_page(request: Request) -> dict[str, Any]:
    links = [
        _link(request.url_for("landing_page"), "self"),
        # Clients look for exactly this type, and read OpenAPI 3.1 all the same.
        _link(request.url_for("openapi"), "service-desc", "application/vnd.oai.openapi+json;version=3.0"),
        _link(request.url_for("conformance"), "conformance"),
        _link(request.url_for("list_collections"), "data"),
        _link(request.url_for("web_map"), "alternate", "text/html"),
    ]
    return {"title": request.app.title, "description": request.app.summary, "links": links}


@router.get("/conformance")
def conformance() -> dict[str, list[str]]:
    return {"conformsTo": [f"http://www.opengis.net/spec/ogcapi-features-{name}" for name in _CLASSES]}


@router.get("/collections")
def list_collections(request: Request, stores: LentStores) -> dict[str, Any]:
    bbox = stores.db.value("collections.extent", regions=None)
    described = [_describe(request, collection, bbox) for collection in Collection.all(stores.db)]
    return {"collections": described, "links": [_link(request.url_for("list_collections"), "self")]}


@router.get("/collections/{collection}")
def describe_collection(request: Request, found: NamedCollection, stores: LentStores) -> dict[str, Any]:
    return _describe(request, found, stores.db.value("collections.extent", regions=None))


@router.get("/collections/{collection}/queryables", response_class=SchemaResponse)
def queryables(request: Request, found: NamedCollection) -> dict[str, Any]:
    """The properties that `items` and tiles can be filtered by."""
    return {"$id": str(request.url.replace(query="")), **schemas.queryables(found)}


@router.get("/collections/{collection}/schema.xsd", response_class=XMLResponse)
def xml_schema(found: NamedCollection) -> Response:
    """The type of every property."""
    return XMLResponse(schemas.xml_schema(found))


@router.get("/collections/{collection}/items", response_class=GeoJSONResponse)
def list_features(
    request: Request,
    found: NamedCollection,
    stores: LentStores,
    limit: Annotated[int, Query(ge=1, description=f"A page holds at most {MAX_LIMIT}.")] = 100,
    bbox: Annotated[str | None, Query(description="West, south, east, north.", examples=["11,48,12,49"])] = None,
    period: Period = None,
    after: Annotated[int, Query(ge=0, le=MAX_ID, description="The last id of the page before.")] = 0,
    f: Literal["json", "geojson"] = "json",
) -> Response:
    """In the order of their ids. Any other parameter filters by the property of its name: `class=bench&class=pole`."""
    values = property_filters(request, "limit", "bbox", "datetime", "after", "f")
    if "offset" in values:
        raise InputError(
            "There is no offset. Follow each page's `next` link, or give the last id that you have as `after`."
        )
    page = read_page(stores.db, found, found.condition(values, bbox, period), after, min(limit, MAX_LIMIT))
    links = [_link(request.url, "self", GeoJSONResponse.media_type)]
    if page.continues_after is not None:
        following = request.url.include_query_params(after=page.continues_after)
        links.append(_link(following, "next", GeoJSONResponse.media_type))
    members = {"type": "FeatureCollection", "numberReturned": len(page.features), "links": links}
    if page.matched is not None and not after:
        members["numberMatched"] = page.matched
    return GeoJSONResponse(f'{json.dumps(members)[:-1]}, "features": [{",".join(page.features)}]}}')


@router.get("/collections/{collection}/items/{id}", response_class=GeoJSONResponse)
def get_feature(
    request: Request, found: NamedCollection, stores: LentStores, key: Annotated[str, Path(alias="id", examples=["1"])]
) -> Response:
    is_id = key.isascii() and key.isdigit() and len(key) <= len(str(MAX_ID)) and int(key) <= MAX_ID
    for feature in read_features(stores.db, found, [int(key)] if is_id else []):
        links = [
            _link(request.url, "self", GeoJSONResponse.media_type),
            _link(request.url_for("describe_collection", collection=found.name), "collection"),
        ]
        return GeoJSONResponse(f'{feature[:-1]},"links":{json.dumps(links)}}}')
    raise NotFoundError(f"The collection {found.name} has no feature {key}.")


def _describe(request: Request, collection: Collection, bbox: list[float] | None) -> dict[str, Any]:
    def url(route: str) -> URL:
        return request.url_for(route, collection=collection.name)

    links = [
        _link(url("describe_collection"), "self"),
        _link(url("list_features"), "items", GeoJSONResponse.media_type),
        _link(url("queryables"), f"{_RELATIONS}/queryables", SchemaResponse.media_type),
        _link(url("xml_schema"), "describedby", XMLResponse.media_type),
        _link(url("describe_vector_tiles"), "tiles"),
    ]
    about = {"id": collection.name, "title": collection.name, "description": collection.description}
    extent = {"extent": {"spatial": {"bbox": [bbox], "crs": _CRS84}}} if bbox else {}
    return about | extent | {"itemType": "feature", "crs": [_CRS84], "links": links}


def _link(url: URL, relation: str, media_type: str = "application/json") -> dict[str, str]:
    return {"href": str(url), "rel": relation, "type": media_type}
