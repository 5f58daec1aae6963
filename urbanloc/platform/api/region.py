import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from urbanloc.errors import InputError
from urbanloc.jobs.requests import Request, build, export, ingest, localize, reviews
from urbanloc.jobs.requests.regions import DeletePhoto
from urbanloc.jobs.session import Session
from urbanloc.platform.cluster import dask_scheduler
from urbanloc.storage import regions
from urbanloc.storage.regions import RegionRecord

if TYPE_CHECKING:
    import dask_geopandas
    import geopandas as gpd

    from urbanloc.jobs.export.mosaics import Mosaic
    from urbanloc.jobs.settings import RegionSettings

Result = TypeVar("Result", covariant=True)


class _Runs(Protocol[Result]):
    def run(self, session: Session) -> Result: ...


def bind(model: type[Request], region: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Request:
    """The request that a call of one of `Region`'s methods stands for."""
    values = (arguments,) if model.positional == ("paths",) else arguments
    if len(values) > len(model.positional):
        raise InputError(f"Give only these by position: {', '.join(model.positional) or 'none'}.")
    return model.parse(region=region, **dict(zip(model.positional, values, strict=False)), **options)


def _method(runs: type[_Runs[Result]]) -> Callable[..., Result]:
    """A method that runs a request. `help()` shows the request's options as its own."""
    model, kinds = cast(type[Request], runs), inspect.Parameter

    def method(self: "Region", /, *arguments: Any, **options: Any) -> Result:
        return cast(Result, bind(model, self.name, arguments, options).run(self._session))

    parameters, lines = [kinds("self", kinds.POSITIONAL_ONLY)], [inspect.getdoc(model) or "", ""]
    for name in dict.fromkeys([*model.positional, *(name for name in model.model_fields if name != "region")]):
        field = model.model_fields[name]
        lines.append(f"{name}: {field.description or ''}")
        kind = kinds.POSITIONAL_OR_KEYWORD if name in model.positional else kinds.KEYWORD_ONLY
        one = kinds(name, kind, default=kinds.empty if field.is_required() else field.default)
        parameters.append(kinds(name, kinds.VAR_POSITIONAL) if name == "paths" else one)
    method.__doc__ = "\n".join(lines)
    vars(method).update(__signature__=inspect.Signature(parameters))
    return method


class Region:
    """One map, with one CRS, its sources and its settings."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self.name = session, name

    def __repr__(self) -> str:
        return f"Region({self.name!r})"

    @property
    def _record(self) -> RegionRecord:
        return self._session.region(self.name)

    ingest_photos = _method(ingest.IngestPhotos)
    ingest_detections = _method(ingest.IngestDetections)
    ingest_mapillary = _method(ingest.IngestMapillary)
    ingest_signs = _method(ingest.IngestSigns)
    ingest_ortho = _method(ingest.IngestOrtho)
    ingest_dsm = _method(ingest.IngestDsm)
    ingest_lidar = _method(ingest.IngestLidar)
    ingest_buildings = _method(ingest.IngestBuildings)
    ingest_assets = _method(ingest.IngestAssets)
    ingest_control = _method(ingest.IngestControl)
    ingest_streets = _method(ingest.IngestStreets)
    refresh = _method(build.RefreshSources)
    rollback = _method(build.Rollback)
    delete_photo = _method(DeletePhoto)
    plan = _method(build.Plan)
    build = _method(build.Build)
    localize = _method(localize.Localize)
    views = _method(export.RenderViews)
    render = _method(export.Render)
    _raster = _method(export.ReadRaster)
    report = _method(export.WriteReport)
    export = _method(export.Export)
    add_object = _method(reviews.AddObject)
    confirm = _method(reviews.Confirm)
    reject = _method(reviews.Reject)
    move = _method(reviews.Move)
    relabel = _method(reviews.Relabel)
    annotate = _method(reviews.Annotate)
    merge = _method(reviews.Merge)
    split = _method(reviews.Split)
    decide_entry = _method(reviews.DecideEntry)
    decide_change = _method(reviews.DecideChange)
    undo_review = _method(reviews.UndoReview)
    reset_reviews = _method(reviews.ResetReviews)

    def layer(self, name: str) -> "gpd.GeoDataFrame":
        """This region's rows of a view, such as `objects`, `cameras` or `sightings`."""
        from urbanloc.jobs.export.frames import to_frame
        from urbanloc.jobs.export.views import View

        with View.open(self._session.stores.db, self._record, name).answer() as answer:
            return to_frame(answer, answer.rows)

    def lazy_layer(self, name: str) -> "dask_geopandas.GeoDataFrame":
        """Like `layer`, as it is now, but read part by part on Ray when computed. Arrays and JSON come as text."""
        from urbanloc.jobs.export.views import View

        dask_scheduler.make_default(self._session)
        stores = self._session.stores
        return View.open(stores.db, self._record, name).lazy(stores.snapshot())

    def raster(self, layer: str, **options: Any) -> "Mosaic":
        """`ortho`, `dsm` or `ground`, whose `array` is read on Ray. The options are `crs`, `bbox` and `resolution`."""
        dask_scheduler.make_default(self._session)
        return self._raster(layer, **options)

    def sources(self) -> list[dict[str, Any]]:
        from urbanloc.jobs.sources import list_sources

        return list_sources(self._session, self.name)

    def remove_source(self, source_id: int) -> None:
        """Delete a source's data. The next build takes what came of it off the map."""
        from urbanloc.jobs.sources import remove_source

        remove_source(self._session, self.name, source_id)

    def describe(self) -> dict[str, Any]:
        """Its CRS, height reference and extent, how much it holds, and when it was last built."""
        return regions.describe(self._session.stores.db, self.name)

    @property
    def settings(self) -> "RegionSettings":
        from urbanloc.jobs.settings import parse_settings

        return parse_settings(self._record.settings)

    def configure(self, /, **settings: Any) -> None:
        """Change settings. None restores a default."""
        from urbanloc.jobs.settings import parse_settings

        record = self._record
        checked = parse_settings(
            {name: value for name, value in (record.settings | settings).items() if value is not None}
        )
        self._session.stores.db.execute(
            "regions.set_settings", region=record.id, settings=checked.model_dump(exclude_unset=True)
        )

    def remove(self) -> None:
        """Delete the region and everything in it. The files that it was read from are not touched."""
        from urbanloc.jobs.build.run import exclusively

        stores, record = self._session.stores, self._record
        with exclusively(stores.db, record):
            stores.db.execute("regions.remove", region=record.id)
        stores.collect(record)
