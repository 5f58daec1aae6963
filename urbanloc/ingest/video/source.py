"""Stores the chosen frames of a source's videos as its photos.

A frame that was chosen once stays chosen, since labels may be drawn on it. Another track only moves it, and adds
frames where there are none.
"""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import shapely

from urbanloc.errors import InputError, NotFoundError, WorkerError
from urbanloc.ingest import holds, images
from urbanloc.ingest.distribute import distribute
from urbanloc.ingest.folder import PhotoFolder, row_text
from urbanloc.ingest.options import PhotoOptions
from urbanloc.ingest.run import Ingestion
from urbanloc.ingest.same_shot import is_same_shot
from urbanloc.ingest.stored import Stored, UnreadableError
from urbanloc.ingest.tracks.sources import TrackSources
from urbanloc.ingest.video.clip import NO_TRACK, Clip, frame_name, synchronize
from urbanloc.ingest.video.frames import Part, choose_frames, split
from urbanloc.ingest.video.probe import Probe, probe_all
from urbanloc.ingest.video.selection import Window, measure_progress, select_windows
from urbanloc.storage.database import Row
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import batched

BATCH = 64
"""So many videos are decoded together. It keeps a cluster busy, and bounds the rows that wait in memory."""
BRIEF_PARTS = 8


class _Task(NamedTuple):
    name: str
    part: Part
    prefix: str


@dataclass
class _Video:
    name: str
    stamp: str
    clip: Clip
    stored: dict[int, Row]
    """The frames that the region has of it, by their numbers."""
    windows: list[Window]
    is_recoded: bool
    """Whether the stored frames are of another encoding, so that their pixels are replaced."""
    blobs: dict[int, str] = field(default_factory=dict)
    fault: Exception | None = None


def ingest_videos(run: Ingestion, folder: PhotoFolder, options: PhotoOptions, tracks: TrackSources) -> None:
    reader = _Reader(run, folder, options, tracks)
    for batch in batched(filter(reader.is_to_be_read, folder.videos), BATCH):
        names = {folder.videos[name]: name for name in batch}
        videos: list[_Video] = []
        probes = dict(probe_all(run.stores, run.workers, list(names)))
        for file, name in names.items():
            try:
                if isinstance(found := probes.pop(file), Exception):
                    raise found
                if video := reader.plan(name, found, videos):
                    videos.append(video)
            except Exception as error:
                reader.skip(name, error)
        _decode(run, videos)
        for video in videos:
            if video.fault or holds.is_being_written(video.clip.probe.file):
                reader.skip(video.name, video.fault or UnreadableError("it is still being written"))
            else:
                with run.stores.db.transaction():
                    reader.store(video)


def _decode(run: Ingestion, videos: list[_Video]) -> None:
    by_name, prefix = {video.name: video for video in videos}, run.region.prefix
    tasks = [_Task(video.name, part, prefix) for video in videos for part in split(video.clip.probe, video.windows)]
    outcomes = distribute(
        run.stores, run.workers, _store_frames, tasks, len(tasks), _files_of, len(tasks) <= BRIEF_PARTS
    )
    for done, (task, blobs) in enumerate(outcomes, 1):
        if isinstance(blobs, Exception):
            by_name[task.name].fault = blobs
        else:
            by_name[task.name].blobs |= blobs
        run.progress("video", done, len(tasks))


def _files_of(task: _Task) -> list[Stored]:
    return [task.part.file]


def _store_frames(stores: Stores, task: _Task) -> dict[int, str]:
    frames = dict(choose_frames(task.part))
    return dict(zip(frames, stores.blobs.put_all(task.prefix, list(frames.values())), strict=True))


def _frame_uid(video_uid: str, frame: int) -> str:
    return hashlib.sha256(f"{video_uid} {frame}".encode()).hexdigest()


class _Reader:
    def __init__(self, run: Ingestion, folder: PhotoFolder, options: PhotoOptions, tracks: TrackSources) -> None:
        self._run, self._db, self._folder, self._options, self._tracks = run, run.stores.db, folder, options, tracks
        self._known = {row.name: row for row in self._db.rows("videos.list", source=run.source_id)}
        self._deleted = self._db.rows("deleted_photos.list", region=run.region.id)

    def is_to_be_read(self, name: str) -> bool:
        if (known := self._known.get(name)) and known.stamp in (self._stamp(name, False), self._stamp(name, True)):
            self._run.report.counts["unchanged"] += known.frames
            return False
        if holds.is_being_written(self._folder.videos[name]):
            self.skip(name, UnreadableError("it is still being written"))
            return False
        return True

    def skip(self, name: str, error: Exception) -> None:
        if not isinstance(error, InputError | WorkerError):
            raise error
        self._run.report.skip(str(self._folder.videos[name]), error)

    def plan(self, name: str, found: Probe, others: Iterable[_Video]) -> _Video | None:
        """Returns None for a copy of another video."""
        twin = self._db.row("videos.with_uid", region=self._run.region.id, uid=found.uid)
        if original := self._original(name, found, twin, others):
            self._run.report.warn(f"{name} is a copy of {original}, which is already in the region")
            self._run.report.counts["duplicate"] += 1
            self._run.uses.add("images")
            return None
        options = self._options.of_file(name)
        clip, faults = synchronize(name, found, self._folder.rows.get(name, {}), self._tracks, options.clock_offset_s)
        if clip.track is None:
            raise InputError("; ".join(faults) or NO_TRACK)
        for fault in faults:
            self._run.report.warn(f"{name} is placed by another track than its first choice: {fault}")
        clip.describe([0])  # A calibration that does not fit is refused before anything is decoded.
        stored = self._frames_of(twin or self._known.get(name), len(found.seconds))
        if stored and not twin and not self._shows(found, stored):
            stored = {}
        deleted, seconds = self._deleted_frames(name, clip), clip.track_seconds
        usable = clip.track.covers(seconds)
        if not usable.all():
            self._run.report.warn(f"{name}: its track covers only {usable.mean():.0%} of it, and the rest is left out")
        progress = measure_progress(seconds, clip.track, options.spacing)
        windows = self._inside_area(clip, select_windows(progress, usable, [*stored, *deleted]))
        self._run.report.counts.update(["deleted earlier"] * len(deleted))
        is_recoded = bool(stored) and not twin
        windows += [Window((frame,)) for frame in stored if is_recoded]
        return _Video(name, self._stamp(name, clip.is_loose), clip, stored, windows, is_recoded)

    def store(self, video: _Video) -> None:
        run, name, uid = self._run, video.name, video.clip.probe.uid
        kept = [row.id for row in video.stored.values()]
        self._db.execute("videos.supersede", source=run.source_id, name=name, kept=kept)
        blobs = {frame: row.blob for frame, row in video.stored.items()} | video.blobs
        frames, records = sorted(blobs), []
        for frame, (tags, photo) in zip(frames, video.clip.describe(frames), strict=True):
            record = photo.columns() | {
                "uid": _frame_uid(uid, frame),
                "name": frame_name(name, frame),
                "is_superseded": False,
                "tags": tags.model_dump(mode="json") | {"overridden": photo.overridden},
                "blob": blobs[frame],
                "sequence": photo.sequence or f"{PurePosixPath(run.location).name}/{name}",
            }
            if video.is_recoded and (old := video.stored.get(frame)):
                self._db.execute("photos.change_uid", image=old.id, name=old.name, uid=record["uid"])
            records.append(record)
        run.report.counts.update(outcome for _, outcome in images.store(run, records))
        if not frames and not run.region.area:
            run.report.warn(f"{name} gives no frames, since its camera stands still")
        facts = {"uid": uid, "stamp": video.stamp, "frames": len(frames)}
        self._db.execute("videos.store", region=run.region.id, source=run.source_id, name=name, **facts)

    def _stamp(self, name: str, with_loose_tracks: bool) -> str:
        """The file's own stamp, and after a space, a hash of all else that its frames depend on."""
        file, (given, beside, loose) = self._folder.videos[name], self._tracks.files(name)
        tracks = given, beside, loose if with_loose_tracks else ()
        options = self._options.model_dump_json(exclude={"only", "files", "in_place"}), self._options.of_file(name)
        rest = repr((file.touched, tracks, options, row_text(self._folder.rows.get(name)), self._run.region.area_wkb))
        return f"{file.stamp} {hashlib.sha256(rest.encode(errors='replace')).hexdigest()[:16]}"

    def _original(self, name: str, found: Probe, twin: Row | None, others: Iterable[_Video]) -> str | None:
        """The path of a video with the same pictures, if that is still in its place."""
        if twin and (twin.source_id, twin.name) != (self._run.source_id, name):
            file = Stored.at(f"{twin.location}/{twin.name}")
            if file.stamp == twin.stamp.rpartition(" ")[0]:
                return file.url
        return next((str(other.clip.probe.file) for other in others if other.clip.probe.uid == found.uid), None)

    def _frames_of(self, video: Row | None, count: int) -> dict[int, Row]:
        if video is None:
            return {}
        rows = self._db.rows("videos.frames", source=video.source_id, name=video.name)
        return {row.frame: row for row in rows if row.frame < count and row.uid == _frame_uid(video.uid, row.frame)}

    def _shows(self, found: Probe, stored: dict[int, Row]) -> bool:
        """Whether another file under an old name is the same recording, compressed anew or cut at its end."""
        ordered = sorted(stored)
        samples = [Window((frame,)) for frame in {ordered[0], ordered[len(ordered) // 2]}]
        with suppress(NotFoundError):
            return all(
                is_same_shot(self._run.stores.blobs.get(stored[frame].blob), data, False, False)
                for part in split(found, samples)
                for frame, data in choose_frames(part)
            )
        return False

    def _deleted_frames(self, name: str, clip: Clip) -> list[int]:
        """No neighbour takes the place of a frame that was deleted for good, since it would show the same."""
        frames = set()
        for row in self._deleted:
            found = re.fullmatch(r"(.*)/(\d+)\.jpg", row.name)
            if found and (frame := int(found[2])) < len(clip.probe.seconds):
                is_recoded = found[1] == name and row.captured_at == clip.describe([frame])[0][0].captured_at
                if row.uid == _frame_uid(clip.probe.uid, frame) or is_recoded:
                    frames.add(frame)
        return sorted(frames)

    def _inside_area(self, clip: Clip, windows: list[Window]) -> list[Window]:
        if not (area := self._run.region.area) or not windows:
            return windows
        places = [(tags.lon, tags.lat) for tags, _ in clip.describe([window.candidates[0] for window in windows])]
        is_inside = shapely.intersects_xy(area, np.array(places, float))
        self._run.report.counts.update(["outside"] * int((~is_inside).sum()))
        return [window for window, inside in zip(windows, is_inside, strict=True) if inside]
