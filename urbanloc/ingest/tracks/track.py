"""A GPS track, and the position that it gives for any moment."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy.interpolate import PchipInterpolator

from urbanloc.errors import InputError
from urbanloc.ingest.outliers import EARTH_RADIUS_M, JUMP_M, find_track_outliers
from urbanloc.ingest.tags.position import ALTITUDES_M, MAX_DOP
from urbanloc.vision.arrays import Array
from urbanloc.vision.priors import SENSORS


class TrackOptions(NamedTuple):
    max_gap_s: float = 15.0  # Loggers that save space pause this long on a straight road. A tunnel takes longer.
    max_pause_m: float = 20.0  # A longer gap is a stop if its ends are this close.
    max_pause_s: float = 900.0  # After a longer one, the camera may have been anywhere.
    margin_s: float = 1.5  # A track of one fix a second is continued so far, to reach the ends of its video.
    max_repeat_s: float = 1.5  # A position that is repeated for less is waiting for the receiver's next fix.
    speed_span_s: float = 3.0  # Speed is measured over this long, so that the noise of single fixes averages out.
    top_speed_m_s: float = 340.0  # No survey aircraft is faster than sound, so a faster step is a jump.
    max_burst_s: float = 10.0  # A receiver's wild fixes last less. A longer piece is a clip that was joined on.
    max_seconds: float = 5e9  # A later time, after the year 2128, is a damaged one.
    max_accuracy_m: float = 1e5


OPTIONS = TrackOptions()


class Fix(NamedTuple):
    """NaN stands for what is unknown."""

    seconds: float
    lon: float
    lat: float
    alt: float = np.nan
    accuracy_m: float = np.nan
    heading: float = np.nan
    pitch: float = np.nan
    roll: float = np.nan
    height: float = np.nan  # Metres above the place of take-off.


FIX = np.dtype([(name, float) for name in Fix._fields])


def accuracy_of_dop(dop: float | None) -> float:
    return SENSORS.gnss_m_per_dop * dop if dop and 0 < dop < MAX_DOP else np.nan


def as_time(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds, 4), UTC)


@dataclass(frozen=True)
class Track:
    fixes: Array
    """Records of `FIX`, in order of time."""
    is_dated: bool
    """Whether seconds count from 1970 in UTC, and not from the start of a video."""
    alt_reference: Literal["ellipsoid", "sea_level"] | None = None
    device: str = ""

    @classmethod
    def of(cls, found: Iterable[Fix] | Array, is_dated: bool, **facts: Any) -> Self:
        """Sorts the fixes, and drops placeholders, repetitions and wild ones."""
        fixes = found if isinstance(found, np.ndarray) else np.fromiter(found, FIX)
        lon, lat = fixes["lon"], fixes["lat"]
        is_position = (abs(lon) <= 180) & (abs(lat) < 90) & ((lon != 0) | (lat != 0))
        fixes = fixes[is_position & (abs(fixes["seconds"]) < OPTIONS.max_seconds)]
        fixes = fixes[np.unique(fixes["seconds"], return_index=True)[1]]
        fixes = fixes[~find_track_outliers(fixes["lon"], fixes["lat"], fixes["seconds"], np.zeros(len(fixes)))]
        if len(fixes) < 2 or len(fixes := _without_bursts(fixes)) < 2:
            raise InputError("it has fewer than two GPS fixes with a time")
        is_new = np.append(True, (np.diff(fixes["lon"]) != 0) | (np.diff(fixes["lat"]) != 0))
        repeated_s = fixes["seconds"] - np.maximum.accumulate(np.where(is_new, fixes["seconds"], -np.inf))
        is_new[-1] = True
        fixes = fixes[is_new | (repeated_s > OPTIONS.max_repeat_s)]
        is_possible = (fixes["alt"] > ALTITUDES_M[0]) & (fixes["alt"] < ALTITUDES_M[1]) & fixes["alt"].any()
        fixes["alt"][~is_possible] = np.nan
        fixes["accuracy_m"] = np.where(
            fixes["accuracy_m"] > 0, fixes["accuracy_m"].clip(max=OPTIONS.max_accuracy_m), np.nan
        )
        return cls(fixes, is_dated, **facts)

    @classmethod
    def joined(cls, tracks: Sequence[Self]) -> Self:
        """Altitudes above another reference than the first track's count as unknown."""
        parts = [track.fixes.copy() for track in tracks]
        for part, track in zip(parts, tracks, strict=True):
            if track.alt_reference != tracks[0].alt_reference:
                part["alt"] = np.nan
        fixes = np.concatenate(parts)
        return replace(tracks[0], fixes=fixes[np.unique(fixes["seconds"], return_index=True)[1]])

    @property
    def start(self) -> float:
        return float(self.fixes["seconds"][0])

    @property
    def end(self) -> float:
        return float(self.fixes["seconds"][-1])

    @property
    def period(self) -> str:
        if not self.is_dated:
            return f"from {self.start:.0f} s to {self.end:.0f} s"
        return f"from {as_time(self.start):%Y-%m-%d %H:%M:%S} to {as_time(self.end):%Y-%m-%d %H:%M:%S} UTC"

    def covers(self, seconds: Array) -> Array:
        times = self.fixes["seconds"]
        before = (np.searchsorted(times, seconds) - 1).clip(0, len(times) - 2)
        to_nearest = np.minimum(abs(seconds - times[before]), abs(seconds - times[before + 1]))
        is_inside = (seconds >= times[0]) & (seconds <= times[-1]) & self._is_bridged[before]
        is_in_jump = (seconds > times[before]) & (seconds < times[before + 1]) & self._is_jump[before]
        return np.asarray((is_inside | (to_nearest <= OPTIONS.margin_s)) & ~is_in_jump)

    def velocities(self, seconds: Array) -> Array:
        """Returns metres a second, as east plus i times north."""
        ends = [(seconds + side * OPTIONS.speed_span_s / 2).clip(self.start, self.end) for side in (-1, 1)]
        return np.asarray(_metres(*map(self._positions, ends)) / np.maximum(ends[1] - ends[0], 1e-3))

    def at(self, seconds: Array, time_sigma_s: Array | float) -> list[dict[str, Any]]:
        """Returns fields of `PhotoTags` for each moment, or none where it is not covered. An error of `time_sigma_s`
        in a moment adds the way that is travelled meanwhile to the error of its position.
        """
        lon, lat = self._positions(seconds).T
        stated = np.nan_to_num(self.values("accuracy_m", seconds), nan=SENSORS.gnss_m)
        columns = {"lon": ((lon + 180) % 360 - 180).round(9), "lat": lat.round(9)}
        columns["accuracy_m"] = np.hypot(stated, abs(self.velocities(seconds)) * time_sigma_s).round(3)
        columns |= {name: self.values(name, seconds).round(3) for name in ("alt", "heading", "pitch", "roll")}
        columns["heading"] %= 360
        columns["barometer_m"] = self.values("height", seconds).round(2)
        found: list[dict[str, Any]] = []
        for is_covered, *values in zip(self.covers(seconds), *(c.tolist() for c in columns.values()), strict=True):
            fields = {name: value for name, value in zip(columns, values, strict=True) if value == value}
            reference = {"alt_reference": self.alt_reference} if "alt" in fields else {}
            found.append(fields | reference | {"is_tracked": True} if is_covered else {})
        return found

    def values(self, name: str, seconds: Array) -> Array:
        """Interpolates a field of `Fix` linearly. It is NaN where the fixes on either side lack it."""
        values = self.fixes[name].copy()
        if name in ("heading", "roll"):
            known = np.isfinite(values)
            values[known] = np.unwrap(values[known], period=360)
            return np.asarray((np.interp(seconds, self.fixes["seconds"], values) + 180) % 360 - 180)
        return np.asarray(np.interp(seconds, self.fixes["seconds"], values))

    @cached_property
    def _lonlat(self) -> Array:
        return np.column_stack([np.unwrap(self.fixes["lon"], period=360), self.fixes["lat"]])

    @cached_property
    def _is_bridged(self) -> Array:
        """Whether the way from each fix to the next is known."""
        gaps_s, steps_m = np.diff(self.fixes["seconds"]), abs(_metres(self._lonlat[:-1], self._lonlat[1:]))
        return (gaps_s <= OPTIONS.max_gap_s) | ((steps_m <= OPTIONS.max_pause_m) & (gaps_s <= OPTIONS.max_pause_s))

    @cached_property
    def _is_jump(self) -> Array:
        return _find_jumps(self.fixes)

    @cached_property
    def _curve(self) -> Any:
        """A cubic follows a turn between two fixes, and a monotone one does not overshoot at a stop."""
        return PchipInterpolator(self.fixes["seconds"] - self.start, self._lonlat)

    def _positions(self, seconds: Array) -> Array:
        inside = seconds.clip(self.start, self.end)
        inward = (inside + np.sign(inside - seconds) * OPTIONS.margin_s).clip(self.start, self.end)
        at_end, further_in = self._curve(inside - self.start), self._curve(inward - self.start)
        share = abs(seconds - inside) / np.maximum(abs(inward - inside), 1e-3)
        return np.asarray(at_end + (at_end - further_in) * share[:, None])


def _metres(first: Array, second: Array) -> Array:
    east, north = np.radians(second - first).T * EARTH_RADIUS_M
    return np.asarray(east * np.cos(np.radians(first[:, 1])) + 1j * north)


def _find_jumps(fixes: Array) -> Array:
    """Masks the steps from each fix to the next that nothing could travel."""
    lonlat = np.column_stack([np.unwrap(fixes["lon"], period=360), fixes["lat"]])
    reach_m = JUMP_M + OPTIONS.top_speed_m_s * np.diff(fixes["seconds"])
    return np.asarray(abs(_metres(lonlat[:-1], lonlat[1:])) > reach_m)


def _without_bursts(fixes: Array) -> Array:
    """Drops the brief pieces between jumps, such as a receiver gives before it locks, and keeps the longest."""
    pieces = np.split(fixes, np.flatnonzero(_find_jumps(fixes)) + 1)
    longest = max(pieces, key=len)
    return np.concatenate([each for each in pieces if each is longest or np.ptp(each["seconds"]) > OPTIONS.max_burst_s])
