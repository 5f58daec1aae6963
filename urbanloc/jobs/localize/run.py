"""Has photos localized, here or on the cluster, and turns the outcomes into rows."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

from urbanloc.errors import InputError, SetupError, UrbanlocError, writing_to
from urbanloc.geo.attitude import split_side_tilt
from urbanloc.geo.frame import Frame
from urbanloc.ingest.options import GeotagOptions
from urbanloc.ingest.tags import PhotoTags
from urbanloc.jobs.localize.flights import Shot, find_flights, solve_flight
from urbanloc.jobs.localize.methods import Query, method_named
from urbanloc.jobs.localize.options import METHODS, LocalizeOptions
from urbanloc.jobs.localize.queries import QueryReader, list_photos, with_frames
from urbanloc.jobs.localize.worker import Batch, Outcome, draw, localize
from urbanloc.jobs.session import Session
from urbanloc.storage.database import storable
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores

BRIEF_PHOTOS = 64

TEXTS = ("name", "status", "reason", "method", "buildings")
NUMBERS = ("lon", "lat", "alt", "heading", "pitch", "roll", "sigma_m", "sigma_z_m", "sigma_deg", "seconds")
NUMBERS_OF_GPS = ("gps_error_m", "gps_error_z_m")
COLUMNS = (*TEXTS[:-1], *NUMBERS, *NUMBERS_OF_GPS, TEXTS[-1], "side_tilt")


def new_batch(stores: Stores, region: RegionRecord, options: LocalizeOptions, overlays: bool = False) -> Batch:
    """Chooses the methods, and the published versions that they are to read."""
    names, masks = METHODS if options.method == "auto" else (options.method,), options.masks
    published = {name: method_named(name).published(stores, region, masks) for name in names}
    if options.method == "auto" and not masks and not getattr(published["lod"], "segmenter", None):
        published["lod"] = None  # A search by edges would only slow the refusal of every photo from the street.
    if not (usable := tuple((name, found) for name, found in published.items() if found is not None)):
        advice = "".join(f"\n  For --method {name}, {method_named(name).NEEDS}." for name in names)
        raise InputError(f"The region {region.name} cannot localize {'masks' if masks else 'photos'} yet.{advice}")
    return Batch(region, usable, LocalizeOptions(**options.values_of(LocalizeOptions)), overlays)


def localize_photos(
    session: Session,
    region: RegionRecord,
    options: LocalizeOptions,
    paths: Sequence[str],
    overlays: Path | None,
    one_by_one: bool,
    geotag: GeotagOptions,
) -> gpd.GeoDataFrame:
    """Each photo's row is stored as soon as it is known, and is replaced if the photo's flight improves on it."""
    db, reader = session.stores.db, QueryReader(session.stores.db, region, options)
    rows: dict[str, dict[str, Any]] = {}
    shots: list[Shot] = []

    def finish(name: str, outcome: Outcome, tags: PhotoTags | None) -> None:
        with db.transaction():
            id = db.value("localize.reserve_id", replaced=rows.get(name, {}).get("id"))
            rows[name] = result_row(region.frame, name, outcome, tags) | {"id": id}
            db.copy("localization", [{"region_id": region.id, **rows[name]}])
        if overlays and outcome.overlay:
            _write_overlay(overlays, name, outcome.overlay)
        session.progress("localize", len(rows), len(photos))

    def requests() -> Iterator[tuple[Batch, Query, PhotoTags]]:
        for photo in photos.values():
            try:
                yield batch, *reader.read(photo)
            except InputError as error:
                finish(photo.name, Outcome(reason=str(error)), None)

    with session.stores.reading(region), session.workers(urgent=True) as workers:
        batch = new_batch(session.stores, region, options, overlays is not None)
        listed = with_frames(list_photos(paths), session.stores, workers, options.ignore_gps, geotag)
        photos = {photo.name: photo for photo in listed}
        session.progress("localize", 0, count := len(photos))
        is_brief = count <= BRIEF_PHOTOS
        for (_, query, tags), outcome in workers.map(localize, requests(), count, gpu=True, is_brief=is_brief):
            finish(query.name, failed(outcome) if isinstance(outcome, Exception) else outcome, tags)
            if tags.captured_at and isinstance(outcome, Outcome) and not (one_by_one or options.masks):
                shots.append(Shot.of(photos[query.name], tags, outcome))
        for flight in find_flights(shots):
            changed = list(solve_flight(workers, region, reader, flight, is_brief, session.progress))
            for shot in changed:
                finish(shot.photo.name, shot.outcome, shot.tags)
            drawn = ((batch, reader.read(shot.photo)[0], shot.outcome) for shot in changed)
            for (_, query, _), picture in workers.map(draw, drawn, len(changed), is_brief=is_brief) if overlays else ():
                if isinstance(picture, Exception):
                    raise picture
                if overlays and picture:
                    _write_overlay(overlays, query.name, picture)
    return to_table([rows[name] for name in photos])


def to_table(rows: Sequence[dict[str, Any]]) -> gpd.GeoDataFrame:
    table = pd.DataFrame(rows, columns=COLUMNS).astype({name: "string" if name in TEXTS else float for name in COLUMNS})
    points = np.where(table.lon.isna(), None, shapely.points(table[["lon", "lat", "alt"]].fillna(0)))
    return gpd.GeoDataFrame(table.assign(geom=points), geometry="geom", crs=4326)


def failed(error: Exception) -> Outcome:
    """A photo's refusal for an error. One that is no fault of the photo's is raised again."""
    if isinstance(error, SetupError):
        raise error
    known = isinstance(error, UrbanlocError)
    return Outcome(reason=str(error) if known else f"it failed ({type(error).__name__}: {error})")


def result_row(frame: Frame, name: str, outcome: Outcome, tags: PhotoTags | None) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys(COLUMNS) | {"status": "refused", "method": outcome.method}
    row |= {"name": storable(name), "reason": outcome.reason}
    row["seconds"] = outcome.seconds and round(outcome.seconds, 3)
    if (pose := outcome.pose) is None or tags is None:
        return row
    (lon, lat), alt = map(float, frame.to_lonlat(*pose.center[:2])), float(pose.center[2])
    variances = np.diag(pose.covariance)
    angles = split_side_tilt(frame.attitudes(lon, lat, pose.rotation))[0]
    numbers = dict(zip(("heading", "pitch", "roll", "side_tilt"), angles, strict=True))
    numbers |= {"alt": alt, "sigma_m": math.sqrt(variances[3:].sum()), "sigma_z_m": math.sqrt(variances[5])}
    numbers["sigma_deg"] = math.degrees(math.sqrt(variances[:3].sum()))
    if tags.lon is not None:
        numbers["gps_error_m"] = pyproj.Geod(ellps="WGS84").inv(lon, lat, tags.lon, tags.lat)[2]
    if tags.alt is not None and not pose.is_above_ground:
        numbers["gps_error_z_m"] = tags.alt - alt
    row |= {column: round(float(number), 4) for column, number in numbers.items()}
    row["buildings"] = " ".join(map(str, pose.buildings)) or None
    return row | {"status": "localized", "lon": round(lon, 9), "lat": round(lat, 9)}


def _write_overlay(folder: Path, name: str, picture: bytes) -> None:
    """Its name is never that of the photo, even in the photos' own folder."""
    path = folder / f"{PurePosixPath(name.lstrip('/'))}.overlay.jpg"
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture)
