"""Turns videos into photos to localize. The chosen frames wait in a temporary folder, so memory stays flat."""

import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from urbanloc.errors import InputError
from urbanloc.ingest.distribute import distribute
from urbanloc.ingest.folder import PhotoFolder
from urbanloc.ingest.stored import Stored
from urbanloc.ingest.tags import PhotoTags
from urbanloc.ingest.video.clip import synchronize
from urbanloc.ingest.video.frames import Part, choose_frames, split
from urbanloc.ingest.video.probe import probe_all
from urbanloc.ingest.video.selection import Window, measure_progress, select_windows
from urbanloc.jobs.localize.tracks import QueryTracks
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Workers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class VideoFrame:
    number: int
    tags: PhotoTags
    folder: tempfile.TemporaryDirectory[str]
    """It is removed with the last of its frames."""

    def read(self) -> bytes:
        return Path(self.folder.name, str(self.number)).read_bytes()


def extract_frames(
    stores: Stores, workers: Workers, folder: PhotoFolder, name: str, tracks: QueryTracks, ignore_gps: bool
) -> list[VideoFrame]:
    """Where GPS is absent, frozen or not to be used, time takes the place of distance."""
    ((_, found),) = probe_all(stores, workers, [folder.videos[name]])
    if isinstance(found, Exception):
        raise found
    row, clock_offset_s = folder.rows.get(name, {}), tracks.options.clock_offset_s
    clip, faults = synchronize(name, found, row, tracks.of_folder(folder), clock_offset_s)
    for fault in faults:
        log.warning("Warning: a track of %s is not used: %s", name, fault)
    windows: list[Window] = []
    for track in (None if ignore_gps else clip.track, None):
        progress = measure_progress(clip.track_seconds, track, None)
        windows = windows or select_windows(progress, np.ones(len(progress), bool))
    parts, frames, kept = split(found, windows or [Window((0,))]), [], tempfile.TemporaryDirectory(prefix="urbanloc-")
    for _, chosen in distribute(stores, workers, _choose_frames, parts, len(parts), _files_of):
        if isinstance(chosen, Exception):
            raise chosen
        for (number, data), (_, tags) in zip(chosen.items(), clip.describe(list(chosen)), strict=True):
            Path(kept.name, str(number)).write_bytes(data)
            frames.append(VideoFrame(number, tags.model_copy(update={"sequence": tags.sequence or name}), kept))
    if not frames:
        raise InputError("none of its frames can be decoded")
    return sorted(frames, key=lambda frame: frame.number)


def _files_of(part: Part) -> list[Stored]:
    return [part.file]


def _choose_frames(_: Stores, part: Part) -> dict[int, bytes]:
    return dict(choose_frames(part))
