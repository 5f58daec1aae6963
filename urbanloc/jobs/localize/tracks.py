"""The GPS tracks of the photos and videos that are to be localized."""

import logging

from urbanloc.errors import InputError
from urbanloc.ingest.coordinates import X_Y
from urbanloc.ingest.folder import PhotoFolder
from urbanloc.ingest.options import GeotagOptions, PhotoOptions
from urbanloc.ingest.tags import PhotoTags
from urbanloc.ingest.tracks.geotag import fixes_at
from urbanloc.ingest.tracks.sources import TrackSources, list_tracks, read_tracks
from urbanloc.vision.arrays import Array

log = logging.getLogger(__name__)


class QueryTracks:
    def __init__(self, options: GeotagOptions, videos: int) -> None:
        """A track that is named and cannot be read stops the batch before any work is done."""
        self.options, self._videos = PhotoOptions(**options.values_of(GeotagOptions)), videos
        self._warned: set[str] = set()
        self._folders: dict[PhotoFolder, TrackSources] = {}
        self._given = read_tracks(list_tracks(options.track), _in_degrees, self._warn) if options.track else None

    def of_folder(self, folder: PhotoFolder) -> TrackSources:
        if folder not in self._folders:
            others = self._videos - len(folder.videos)
            self._folders[folder] = TrackSources(folder, self.options, self._warn, _in_degrees, others)
        return self._folders[folder]

    def geotagged(self, name: str, tags: PhotoTags) -> PhotoTags:
        """A photo with a time and no position takes one from the track that is named."""
        if self._given is None or tags.lon is not None or tags.captured_at is None:
            return tags
        local_time = None if "captured_at" in tags.overridden else tags.local_time
        readings, offset_s = [local_time or tags.captured_at], self.options.clock_offset_s
        try:
            (fix,) = fixes_at(self._given, readings, not local_time, offset_s, self._warn)
        except InputError as error:
            self._warn(f"{name} takes no position from the track: {error}")
            return tags
        own = {field for field in ("heading", "pitch", "roll") if getattr(tags, field) is not None}
        return tags.model_copy(update={field: fix[field] for field in fix.keys() - own - {*tags.overridden}})

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("Warning: %s", message)


def _in_degrees(axes: tuple[str, str], x: Array, y: Array, alt: Array) -> tuple[Array, Array, Array]:
    """`--crs` is that of the results, so it cannot be the track's too."""
    if axes == X_Y:
        raise InputError("a track for localize needs the columns lon and lat")
    return x, y, alt
