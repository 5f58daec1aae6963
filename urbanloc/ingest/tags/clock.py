"""When a photo was taken. Where no tag states the zone of the camera's clock, the GPS clock implies it."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from urbanloc.ingest.tags.blocks import Block, Blocks, as_text
from urbanloc.vision.arrays import Array

ZONES_S = 3600 * np.array(
    [*range(-12, 15), -9.5, -4.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75]
)
"""The offsets from UTC that clocks anywhere are set to."""
MAX_OFFSET_S = 15 * 3600  # The farthest zone, with a fix that is an hour old.
SLOW_CLOCK_PENALTY = 4  # An old fix is likelier than a camera clock that is slow by as much.
TICK_S = 30  # Two photos whose clocks differ alike, to within this, both have a fresh fix.
CLOCK_ERROR_S = 300  # A camera's clock is finer than a fix's, and is preferred while it is right to within this.
OUTING_GAP_S = 3 * 3600  # After a longer pause, the camera may have been set anew.

UNSET_DAYS = {date(1904, 1, 1), date(1970, 1, 1), date(1980, 1, 1), date(1980, 1, 6), date(2000, 1, 1)}
_ZONE = re.compile(r"(Z|[+-]\d\d:?\d\d)$")


def read_time(blocks: Blocks) -> dict[str, Any]:
    """Returns fields of `PhotoTags`."""
    exif = blocks.standard[0]
    gps_time = next(filter(None, map(_gps_time, blocks.standard)), None)
    originals = [_stamp(block, "Original") for block in blocks.standard]
    originals.append(_parse(blocks.xmp.get("photoshop:DateCreated", "")))
    # Editors overwrite DateTime, so it comes last.
    others = [_stamp(exif, "Digitized"), _stamp(exif, "")]
    if (clock := next(filter(None, originals), None)) is None:
        time = gps_time or next(filter(None, others), None)
        return {"captured_at": time and time.replace(tzinfo=time.tzinfo or UTC)}
    local = clock.replace(tzinfo=UTC)
    for other in filter(None, (*originals, *others)):
        if other.tzinfo and abs(other.replace(tzinfo=UTC) - local) <= timedelta(seconds=1):
            return {"captured_at": clock.replace(tzinfo=other.tzinfo)}
    (offset,) = clock_offsets(np.array([local.timestamp()]), np.array([gps_time.timestamp() if gps_time else np.nan]))
    return {"captured_at": local - timedelta(seconds=offset), "local_time": local, "gps_time": gps_time}


def clock_offsets(local: Array, gps: Array) -> Array:
    """Returns by how many seconds one camera's clock is ahead of UTC at each photo. The arguments are seconds since
    1970, in the order of the camera's clock, and NaN where a photo has no GPS time.

    A GPS time is that of the last fix, and stands still without one. So a photo takes the offset of the nearest whose
    GPS clock was seen to run, or else of the freshest fix of its outing.
    """
    measured = np.where(local - gps < MAX_OFFSET_S, local - gps, np.nan)
    is_new_outing = (np.diff(local) > OUTING_GAP_S) & (np.diff(gps) != 0)
    offsets = np.zeros(len(local))
    for outing in np.split(np.arange(len(local)), np.flatnonzero(is_new_outing) + 1):
        known = outing[np.isfinite(measured[outing])]
        ticks = (np.diff(gps[known]) > 0) & (np.abs(np.diff(measured[known])) < TICK_S)
        if len(fresh := np.union1d(known[:-1][ticks], known[1:][ticks])):
            nearest = np.rint(np.interp(outing, fresh, np.arange(len(fresh)))).astype(int)
            zones = _zones(measured[fresh])
            is_wrong = np.abs(measured[fresh] - zones) > CLOCK_ERROR_S
            offsets[outing] = np.where(is_wrong, measured[fresh].round(), zones)[nearest]
        elif len(known):
            least = measured[known].min(keepdims=True)
            # No fix comes from the future, so a clock that is so far behind was never set.
            offsets[outing] = _zones(least) if least > -MAX_OFFSET_S else least.round()
    return offsets


def _zones(offsets: Array) -> Array:
    ages = offsets[:, None] - ZONES_S
    return np.asarray(ZONES_S[np.maximum(ages, -SLOW_CLOCK_PENALTY * ages).argmin(axis=1)])


def _stamp(block: Block, suffix: str) -> datetime | None:
    time, fraction, zone = (as_text(block.get(name + suffix)) for name in ("DateTime", "SubsecTime", "OffsetTime"))
    return _parse(time, fraction, zone)


def _parse(text: str, fraction: str = "", zone: str = "") -> datetime | None:
    """Reads a time with any separators. The result is naive unless a possible zone is stated."""
    stated = _ZONE.search(text)
    numbers = re.findall(r"\d+", text[: stated.start()] if stated else text)
    decimals = (re.sub(r"\D", "", fraction) or "".join(numbers[6:7]))[:6] or "0"
    try:
        time = datetime.strptime(f"{' '.join(numbers[:6])}.{decimals}", "%Y %m %d %H %M %S.%f")
    except ValueError:
        return None
    if len(numbers) < 6 or not 1826 < time.year < 2100 or time.date() in UNSET_DAYS:
        return None
    with suppress(ValueError):
        zoned = datetime.strptime(stated[0] if stated else zone, "%z")
        if abs(zoned.utcoffset() or timedelta()) < timedelta(seconds=MAX_OFFSET_S):
            return time.replace(tzinfo=zoned.tzinfo)
    return time


def _gps_time(block: Block) -> datetime | None:
    """EXIF has a date and three numbers. The other blocks have one text."""
    if isinstance(stamp := block.get("GPSTimeStamp"), str):
        time = _parse(stamp)
        return time and time.replace(tzinfo=time.tzinfo or UTC)
    with suppress(ValueError, TypeError, OverflowError):
        hours, minutes, seconds = map(float, stamp or ())
        midnight = _parse(f"{as_text(block.get('GPSDateStamp'))} 0:0:0")
        if midnight and 0 <= hours < 24:
            return midnight.replace(tzinfo=UTC) + timedelta(hours=hours, minutes=minutes, seconds=seconds)
    return None
