"""The subtitles that DJI's drones write beside a video. Each model has a dialect of its own."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

from urbanloc.errors import InputError
from urbanloc.ingest.tracks.track import Fix, Track

_NUMBER = r"([-+]?\d+(?:\.\d+)?)"
_TRIPLE = rf" *\( *{_NUMBER}°? *, *{_NUMBER}°? *, *{_NUMBER}°?(M?)"
_CUE_NUMBER = re.compile(r"^[ \t]*\d+[ \t]*$", re.MULTILINE)
_CUE_TIME = re.compile(r"(\d+):(\d\d):(\d\d)[,.](\d+) *-->")
_CLOCK = re.compile(r"(\d{4})[-.](\d\d?)[-.](\d\d?) (\d\d?):(\d\d):(\d\d)(?:[,.](\d{3}))?")


def read_subtitles(text: str) -> Track:
    cues = [cue for cue in _CUE_NUMBER.split("\n".join(text.replace("\xa0", " ").splitlines())) if _position(cue)]
    if not cues:
        raise InputError("its subtitles have no GPS positions. Some drones, such as the first Mavic Air, write none")
    seconds = [_cue_seconds(cue) for cue in cues]
    if all(map(math.isnan, seconds)):
        clocks = [_clock_seconds(cue) for cue in cues]
        seconds = [clock - clocks[0] for clock in clocks]
    return Track.of(map(_fix, seconds, cues), is_dated=False, device="DJI")


def _fix(seconds: float, cue: str) -> Fix:
    """The plain `altitude` is left out, since it is above sea level in some models and above take-off in others."""
    angles = [_value(cue, f"gb_{name}") for name in ("pitch", "roll", "yaw")]
    if gimbal := re.search(rf"G\.PRY{_TRIPLE}", cue):
        angles = [float(angle) for angle in gimbal.groups()[:3]]
    pitch, roll, heading = angles if any(angles) else [math.nan] * 3
    lon, lat = _position(cue) or (math.nan, math.nan)
    height = _value(cue, "rel_alt|BAROMETER|Hb|H")
    return Fix(seconds, lon, lat, _value(cue, "abs_alt"), math.nan, heading, pitch, roll, height)


def _position(cue: str) -> tuple[float, float] | None:
    if found := re.search(rf"\b(?:GPS|RTK){_TRIPLE}", cue):
        first, second = float(found[1]), float(found[2])
        # The third number counts satellites. Models that write metres there put the latitude first.
        return (second, first) if (found[4] and abs(first) <= 90) or abs(second) > 90 else (first, second)
    lon, lat = _value(cue, "longt?itude"), _value(cue, "latitude")
    return None if math.isnan(lon + lat) else (lon, lat)


def _value(cue: str, names: str) -> float:
    """The number must be followed by something, or the file may have been cut inside it."""
    found = re.search(rf"(?<![\w.])(?:{names}) ?[: (] *{_NUMBER}(?=[^\d.])", cue)
    return float(found[1]) if found else math.nan


def _cue_seconds(cue: str) -> float:
    found = _CUE_TIME.search(cue)
    return 3600 * int(found[1]) + 60 * int(found[2]) + float(f"{found[3]}.{found[4]}") if found else math.nan


def _clock_seconds(cue: str) -> float:
    with suppress(ValueError):
        if found := _CLOCK.search(cue):
            year, month, day, hour, minute, second, milliseconds = map(int, found.groups("0"))
            return datetime(year, month, day, hour, minute, second, 1000 * milliseconds, UTC).timestamp()
    return math.nan
