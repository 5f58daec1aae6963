"""Which track files may describe a photo or a video of a folder. Each is read only when it is first needed."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from urbanloc.errors import InputError
from urbanloc.ingest.coordinates import ToLonLat
from urbanloc.ingest.folder import PhotoFolder
from urbanloc.ingest.listing import list_location
from urbanloc.ingest.options import PhotoOptions
from urbanloc.ingest.photo_files import SIDECAR_SUFFIXES
from urbanloc.ingest.stored import Stored
from urbanloc.ingest.tracks.track import Track

CACHED_TRACKS = 4


class TrackFiles(NamedTuple):
    given: tuple[Stored, ...]
    """Those that the user names."""
    beside: tuple[Stored, ...]
    """Those with a video's name."""
    loose: tuple[Stored, ...]
    """The folder's others."""


class TrackSources:
    def __init__(
        self,
        folder: PhotoFolder,
        options: PhotoOptions,
        warn: Callable[[str], None],
        to_lonlat: ToLonLat,
        other_videos: int = 0,
    ) -> None:
        """`other_videos` counts those of other folders that share the track which the options name."""
        self._folder, self._options, self._warn, self._to_lonlat = folder, options, warn, to_lonlat
        self._listed = lru_cache(None)(list_tracks)
        self._cached = lru_cache(CACHED_TRACKS)(self._read)
        self._videos_of = Counter(options.of_file(name).track for name in folder.videos)
        self._videos_of[options.track] += other_videos if options.track else 0

    def files(self, name: str) -> TrackFiles:
        location = self._options.of_file(name).track
        given = self._listed(location) if location else ()
        return TrackFiles(given, tuple(self._folder.sidecars.get(name, ())), tuple(self._folder.tracks))

    def read(self, files: Sequence[Stored]) -> Track:
        if isinstance(track := self._cached(tuple(files)), InputError):
            raise track.with_traceback(None)
        return track

    def read_given(self, name: str) -> Track:
        if not (track := self.read(files := self.files(name).given)).is_dated and not self.is_only_video(name):
            raise InputError(f"{files[0]} has no dates, so it fits only one video. Put it beside that, with its name")
        return track

    def is_only_video(self, name: str) -> bool:
        """Whether no other video shares the track that the user names, or else the folder's."""
        return self._videos_of[self._options.of_file(name).track] == 1

    def _read(self, files: tuple[Stored, ...]) -> Track | InputError:
        try:
            return read_tracks(files, self._to_lonlat, self._warn)
        except InputError as error:
            return error


def read_tracks(files: Sequence[Stored], to_lonlat: ToLonLat, warn: Callable[[str], None]) -> Track:
    """Several files make one track. Those of them that cannot be used get a warning."""
    from urbanloc.ingest.tracks.formats import read_track

    tracks, faults = [], []
    for file in files:
        try:
            track = read_track(file, to_lonlat)
            if len(files) > 1 and not track.is_dated:
                raise InputError(f"{file}: it has no dates, so it must lie beside its video, with the same name")
            tracks.append(track)
        except InputError as error:
            faults.append(error)
    if not tracks:
        raise faults[0]
    for fault in faults:
        warn(f"Not used as a track: {fault}")
    return Track.joined(tracks)


def list_tracks(location: str) -> tuple[Stored, ...]:
    """A track that has gone, or an empty folder, is a file that cannot be read, so that other photos still go in."""
    try:
        listing = list_location(location)
    except InputError:
        return (Stored.at(location),)
    if listing.only:
        return (listing.named,)
    files = [file for name, file in listing.files.items() if name.lower().endswith(SIDECAR_SUFFIXES)]
    return tuple(files) or (Stored.at(location),)
