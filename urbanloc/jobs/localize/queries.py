"""From files and options to queries."""

import logging
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from urbanloc.errors import InputError
from urbanloc.geo.frame import Frame
from urbanloc.ingest.altitudes import in_region
from urbanloc.ingest.folder import PhotoFolder, with_row
from urbanloc.ingest.listing import is_file, list_location
from urbanloc.ingest.options import GeotagOptions
from urbanloc.ingest.stored import resolved
from urbanloc.ingest.tags import PhotoTags, read_tags
from urbanloc.jobs.localize.methods import Query
from urbanloc.jobs.localize.options import LocalizeOptions
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Workers
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import Prior

if TYPE_CHECKING:
    from urbanloc.jobs.localize.tracks import QueryTracks
    from urbanloc.jobs.localize.videos import VideoFrame

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Photo:
    name: str
    """As it is reported: its path inside its folder, or its whole path if another photo has the same."""
    folder: PhotoFolder
    key: str
    frame: "VideoFrame | InputError | None" = None
    """If `key` names a video, one of its frames, or why it gives none."""
    tracks: "QueryTracks | None" = None


def list_photos(paths: Sequence[str | os.PathLike[str]]) -> list[Photo]:
    """Each path is a photo, a video or a folder, on a disk or on S3. A video is listed as one, for `with_frames`."""
    locations = list(dict.fromkeys(map(resolved, paths)))
    folders, singles = [], defaultdict(list)
    for location in locations:
        if is_file(location):
            parent, _, name = location.rpartition("/")
            singles[parent or "/"].append(name)
        else:
            folders.append(PhotoFolder(list_location(location)))
    folders += [PhotoFolder(list_location(parent, recurse=False), names) for parent, names in singles.items()]
    found: dict[str, tuple[PhotoFolder, str]] = {}
    for folder in folders:
        for warning in (*folder.warnings, *(f"Cannot read {error.filename}" for error in folder.unreadable)):
            log.warning("Warning: %s", warning)
        for path, fault in folder.faults:
            log.warning("Skipped %s: %s", path, fault)
        found |= {
            file.url: (folder, key)
            for key, file in chain(folder.files.items(), folder.videos.items())
            if file.url not in found
        }
    if not found:
        raise InputError(f"There are no photos in {', '.join(locations) or 'no paths'}.")
    counts = Counter(key for _, key in found.values())
    return [Photo(key if counts[key] == 1 else url, folder, key) for url, (folder, key) in found.items()]


def with_frames(
    photos: list[Photo], stores: Stores, workers: Workers, ignore_gps: bool, geotag: GeotagOptions
) -> Iterator[Photo]:
    """Puts the chosen frames of each video in its place, and gives each other photo the track that is named."""
    videos = sum(photo.key in photo.folder.videos for photo in photos)
    if not videos and not geotag.track:
        yield from photos
        return
    from urbanloc.jobs.localize.tracks import QueryTracks

    tracks = QueryTracks(geotag, videos)
    for photo in photos:
        if photo.key not in photo.folder.videos:
            yield replace(photo, tracks=tracks)
            continue
        from urbanloc.ingest.video.clip import frame_name
        from urbanloc.jobs.localize.videos import extract_frames

        try:
            frames = extract_frames(stores, workers, photo.folder, photo.key, tracks, ignore_gps)
        except InputError as error:
            yield replace(photo, frame=error)
        else:
            yield from (replace(photo, name=frame_name(photo.name, frame.number), frame=frame) for frame in frames)


class QueryReader:
    def __init__(self, db: Database, region: RegionRecord, options: LocalizeOptions) -> None:
        self._middle = tuple(db.row("localize.middle", region=region.id))
        self._region, self._frame, self._options = region, region.frame, options
        if (near := options.near) and not region.frame.is_true_to_scale(near[0], near[1]):
            raise InputError(f"{near[0]}, {near[1]} is far from the region {region.name}. Longitude comes first.")

    def read(self, photo: Photo) -> tuple[Query, PhotoTags]:
        if isinstance(photo.frame, InputError):
            raise photo.frame
        if photo.frame:
            return self._query(photo.name, photo.frame.read(), photo.frame.tags)
        tags = with_row(read_tags(data := photo.folder.read(photo.key)), photo.folder.rows.get(photo.key, {}))
        return self._query(photo.name, data, photo.tracks.geotagged(photo.name, tags) if photo.tracks else tags)

    def query(self, name: str, data: bytes, row: dict[str, Any]) -> tuple[Query, PhotoTags]:
        """Also returns what the photo and its `row` of `cameras.csv` say, whether or not that is believed."""
        return self._query(name, data, with_row(read_tags(data), row))

    def _query(self, name: str, data: bytes, stated: PhotoTags) -> tuple[Query, PhotoTags]:
        believed = tags = in_region(stated, self._region)
        if self._options.ignore_gps:
            believed = believed.model_copy(update=dict.fromkeys(("lon", "lat", "alt", "accuracy_m")))
        if self._options.near:
            place = dict(zip(("lon", "lat", "alt"), self._options.near, strict=False))
            believed = believed.model_copy(update=place | {"accuracy_m": self._options.within / 2})
        camera = Camera.from_colmap(tags.camera_model, tags.camera_params, tags.width, tags.height)
        return Query(name, data, camera, tags.camera_source, _prior(self._frame, self._middle, believed)), tags


def _prior(frame: Frame, middle: tuple[float, float], tags: PhotoTags) -> Prior:
    """A fix on another part of the globe counts as none. Without one, north is that of the region's `middle`."""
    place, xy, rotation = middle, None, None
    if tags.lon is not None and tags.lat is not None and frame.is_true_to_scale(tags.lon, tags.lat):
        place = tags.lon, tags.lat
        x, y = frame.from_lonlat(*place)
        xy = float(x), float(y)
    if tags.pitch is not None:
        rotation = frame.rotations(*place, [tags.heading or 0, tags.pitch, tags.roll or 0])[0]
    if tags.heading is None:
        return Prior(xy, tags.alt, rotation, tags.accuracy_m, 180.0)
    east, north, _ = frame.rotations(*place, [tags.heading, 0, 0])[0][2]
    return Prior(xy, tags.alt, rotation, tags.accuracy_m, tags.accuracy_deg, math.degrees(math.atan2(east, north)))
