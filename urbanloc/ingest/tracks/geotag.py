"""Gives a source's photos that have no position the one that a track has for their time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import numpy as np

from urbanloc.errors import InputError
from urbanloc.ingest.options import PhotoOptions
from urbanloc.ingest.run import Ingestion
from urbanloc.ingest.tracks.sources import TrackSources
from urbanloc.ingest.tracks.track import Track, as_time
from urbanloc.ingest.tracks.zones import find_zone, spelled
from urbanloc.storage.database import Row

WHOLE_SECOND_SIGMA_S = 0.3
"""The standard deviation of rounding a time to a second."""
TIME_SIGMA_S = 0.01
"""What is left of the error of a finer time, once SfM has estimated the offset between the clocks."""


def geotag(run: Ingestion, options: PhotoOptions, tracks: TrackSources) -> Iterator[str]:
    """Yields the names of the photos that this moves. Where no track can be used, photos stay as they are."""
    photos = run.stores.db.stream("tracks.photos_to_locate", source=run.source_id)
    for _, in_folder in groupby(photos, lambda photo: photo.name.rpartition("/")[0]):
        yield from _geotag_folder(run, options, tracks, in_folder)


def _geotag_folder(run: Ingestion, options: PhotoOptions, tracks: TrackSources, found: Iterable[Row]) -> set[str]:
    outings = defaultdict(list)
    for photo in found:
        given, _, loose = tracks.files(photo.name)
        # A clock is seldom set during a day's work.
        camera = photo.device, _reading(photo).date(), photo.local_time is None
        outings[given or loose, options.of_file(photo.name).clock_offset_s, camera].append(photo)
    moved: set[str] = set()
    for (files, clock_offset_s, _), photos in outings.items():
        try:
            if files:
                moved |= _locate(run, photos, tracks.read(files), clock_offset_s)
        except InputError as error:
            run.report.problems.append(f"{len(photos)} photos such as {photos[0].name} got no position: {error}")
    return moved


def _reading(photo: Row) -> datetime:
    """The time as its tags or its row of `cameras.csv` state it."""
    time: datetime = photo.captured_at if photo.is_listed else datetime.fromisoformat(photo.local_time or photo.tagged)
    return time.astimezone(UTC) if photo.is_listed else time


def _locate(run: Ingestion, photos: list[Row], track: Track, clock_offset_s: float | None) -> set[str]:
    fixes = fixes_at(track, list(map(_reading, photos)), not photos[0].local_time, clock_offset_s, run.warn_once)
    changes = [
        fix | {"id": photo.id, "captured_at": fix["captured_at"].isoformat()}
        for photo, fix in zip(photos, fixes, strict=True)
    ]
    return {row.name for row in run.stores.db.rows("tracks.locate_photos", fixes={"rows": changes})}


def fixes_at(
    track: Track,
    readings: Sequence[datetime],
    is_zoned: bool,
    clock_offset_s: float | None,
    warn: Callable[[str], None],
) -> list[dict[str, Any]]:
    """Returns fields of `PhotoTags` for each reading of one camera's clock: its true time, and any position."""
    if not track.is_dated:
        raise InputError("the track counts seconds from the start of a video, and photos need one with dates")
    seconds = np.array([time.timestamp() for time in readings])
    if clock_offset_s is not None:
        seconds = np.array([time.replace(tzinfo=UTC).timestamp() for time in readings]) - clock_offset_s
    elif not is_zoned:
        seconds -= (zone := find_zone(seconds, track, may_be_utc=False))
        warn(f"photos that state no time zone are taken to be at {spelled(zone)}. If not, use --clock-offset.")
    has_fractions = any(time.microsecond for time in readings)
    fixes = track.at(seconds, TIME_SIGMA_S if has_fractions else WHOLE_SECOND_SIGMA_S)
    if not any(fixes):
        raise InputError(
            f"it was taken at {as_time(seconds[0]):%Y-%m-%d %H:%M:%S} UTC, and the track runs {track.period}. "
            "Give the clock's error with --clock-offset"
        )
    return [fix | {"captured_at": as_time(second)} for second, fix in zip(seconds.tolist(), fixes, strict=True)]
