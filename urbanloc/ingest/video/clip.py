"""A video laid on its track: when and where each of its frames was taken."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from urbanloc.errors import InputError
from urbanloc.ingest.folder import with_row
from urbanloc.ingest.tags import PhotoTags
from urbanloc.ingest.tracks.geotag import TIME_SIGMA_S
from urbanloc.ingest.tracks.sources import TrackSources
from urbanloc.ingest.tracks.track import Track, as_time
from urbanloc.ingest.tracks.zones import find_zone
from urbanloc.ingest.video.probe import Probe

SAME_LENGTH_S = 3.0
"""A track that is as long as its video to within this, and was recorded for it, starts with it."""
NO_TRACK = "it has no GPS track. Put a GPX, NMEA or SRT file of the same name beside it, or name one with --track"


@dataclass(frozen=True)
class Clip:
    probe: Probe
    row: dict[str, Any]
    """The video's row of `cameras.csv`."""
    utc_start: float | None
    """When its first frame was taken, in seconds since 1970."""
    track: Track | None = None
    is_loose: bool = False
    """Whether the track is made of those that merely lie in its folder."""

    @property
    def track_seconds(self) -> np.ndarray:
        """Each frame's time on the track's clock."""
        return self.probe.seconds + ((self.utc_start or 0) if self.track and self.track.is_dated else 0)

    def describe(self, frames: Sequence[int]) -> list[tuple[PhotoTags, PhotoTags]]:
        """Returns each frame's own tags, and those with the row of `cameras.csv` on top."""
        row = {name: value for name, value in self.row.items() if name not in ("captured_at", "lon", "lat")}
        fixes = self.track.at(self.track_seconds[list(frames)], TIME_SIGMA_S) if self.track else [{}] * len(frames)
        shared = {"device": self.probe.tags.device or (self.track.device if self.track else "")}
        described = []
        for frame, fix in zip(frames, fixes, strict=True):
            time = None if self.utc_start is None else as_time(self.utc_start + self.probe.seconds[frame])
            tags = self.probe.tags.model_copy(update=shared | fix | {"captured_at": time, "frame": frame})
            described.append((tags, with_row(tags, row)))
        return described


def frame_name(video: str, frame: int) -> str:
    return f"{video}/{frame:06}.jpg"


def synchronize(
    name: str, probe: Probe, row: dict[str, Any], tracks: TrackSources, clock_offset_s: float | None
) -> tuple[Clip, list[str]]:
    """Takes the first track that covers the video. Also returns why each better one was of no use."""
    start = _known_start(probe, row, clock_offset_s)
    faults: list[str] = []
    for read, is_own, is_loose in _candidates(name, probe, tracks):
        try:
            track = read()
            begins = _start_on(track, probe, is_own) if track.is_dated and start is None else start
            clip = Clip(probe, row, _by_clock(probe) if begins is None else begins, track, is_loose)
            if track.covers(clip.track_seconds).any():
                return clip, faults
            when = f"starts at {as_time(begins or 0):%Y-%m-%d %H:%M:%S} UTC" if track.is_dated else "starts at 0 s"
            faults.append(f"it {when} and lasts {probe.seconds[-1]:.0f} s, but its track runs {track.period}")
        except InputError as error:
            faults.append(str(error))
    return Clip(probe, row, _by_clock(probe) if start is None else start), faults


class _Candidate(NamedTuple):
    read: Callable[[], Track]
    is_own: bool = True
    """Whether it is known to belong to this video."""
    is_loose: bool = False


def _candidates(name: str, probe: Probe, tracks: TrackSources) -> Iterator[_Candidate]:
    given, beside, loose = tracks.files(name)
    if given:
        yield _Candidate(partial(tracks.read_given, name), tracks.is_only_video(name))
    for file in beside:
        yield _Candidate(partial(tracks.read, [file]))
    if embedded := probe.telemetry.track:
        yield _Candidate(lambda: embedded)
    if loose:
        yield _Candidate(partial(tracks.read, loose), tracks.is_only_video(name), is_loose=True)


def _known_start(probe: Probe, row: dict[str, Any], clock_offset_s: float | None) -> float | None:
    if "captured_at" in row:
        return float(row["captured_at"].timestamp())
    if probe.clock and clock_offset_s is not None:
        return probe.clock.replace(tzinfo=UTC).timestamp() - clock_offset_s
    return probe.telemetry.utc_start


def _by_clock(probe: Probe) -> float | None:
    return probe.clock.replace(tzinfo=probe.clock.tzinfo or UTC).timestamp() if probe.clock else None


def _start_on(track: Track, probe: Probe, is_own: bool) -> float:
    """When the video starts on a dated track, by its clock or else by their lengths."""
    starts_with_it = is_own and abs(track.end - track.start - probe.seconds[-1]) <= SAME_LENGTH_S
    try:
        if (start := _by_clock(probe)) is None:
            raise InputError("it does not say when it was taken. Give its start as captured_at in cameras.csv")
        if probe.clock and not probe.clock.tzinfo:
            moments = start + np.linspace(0, probe.seconds[-1], 200)
            start -= find_zone(moments, track, may_be_utc=True, may_be_any=is_own)
    except InputError:
        if not starts_with_it:
            raise
        return track.start
    return track.start if starts_with_it and abs(start - track.start) > SAME_LENGTH_S else start
