"""Finds the time zone of a camera's clock, from the place and the hours that a track covers."""

import re
from datetime import timedelta
from functools import cache
from importlib import resources
from zoneinfo import ZoneInfo

import numpy as np
import pyproj

from urbanloc.errors import InputError
from urbanloc.ingest.tags.clock import ZONES_S
from urbanloc.ingest.tracks.track import Track, as_time
from urbanloc.vision.arrays import Array

ZONE_REACH = 2.0, 300_000.0
"""A place may lie in the zone of any city within this multiple of the nearest one's distance, plus these metres."""
RIVAL_SHARE = 0.9
"""A zone in which the track covers this share of what it covers in the best one cannot be ruled out."""


def find_zone(wall: Array, track: Track, *, may_be_utc: bool, may_be_any: bool = False) -> float:
    """Returns the seconds by which a clock is ahead of UTC. `wall` holds its readings, as if they were in UTC.

    The clock shows the local time of the track's place. It shows UTC if that alone fits, or with equal right if
    `may_be_utc`. Other zones count only if `may_be_any`, since a track of other hours fits one of them by chance.
    """
    covered = {float(zone): int(track.covers(wall - zone).sum()) for zone in sorted(ZONES_S)}
    local, most = _local_zones(track, float(np.median(wall))), max(covered.values())
    fitting = [zone for zone, count in covered.items() if count and count >= RIVAL_SHARE * most]
    tiers = [local | {0.0}] if may_be_utc else [local, {0.0}]
    for tier in (*tiers, *([set(fitting)] if may_be_any else [])):
        if len(zones := [zone for zone in fitting if zone in tier]) == 1:
            return zones[0]
        if zones:
            raise InputError(f"the clock's time zone may be {_listed(zones)}. Name it with --clock-offset")
    # The track may have been started late or stopped early, so that another zone covers more by chance.
    if len(zones := [zone for zone in local if covered.get(zone)]) == 1:
        return zones[0]
    hint = f"If the clock was set to {_listed(fitting)}, name that" if fitting else "Give the clock's error"
    raise InputError(
        f"the camera's clock reads {as_time(wall.min()):%Y-%m-%d %H:%M:%S}, and the track runs {track.period}. "
        f"{hint} with --clock-offset"
    )


def spelled(zone: float) -> str:
    return f"{'-' if zone < 0 else '+'}{abs(zone) // 3600:02.0f}:{abs(zone) % 3600 / 60:02.0f}"


def _listed(zones: list[float]) -> str:
    return " or ".join(map(spelled, zones))


def _local_zones(track: Track, seconds: float) -> set[float]:
    names, lon, lat = _cities()
    fix = track.fixes[min(int(np.searchsorted(track.fixes["seconds"], seconds)), len(track.fixes) - 1)]
    metres = pyproj.Geod(ellps="WGS84").inv(lon, lat, np.full_like(lon, fix["lon"]), np.full_like(lat, fix["lat"]))[2]
    near = names[metres <= ZONE_REACH[0] * metres.min() + ZONE_REACH[1]]
    return {(as_time(seconds).astimezone(ZoneInfo(name)).utcoffset() or timedelta()).total_seconds() for name in near}


@cache
def _cities() -> tuple[Array, Array, Array]:
    """The time zone database's names, each with the longitude and latitude of its city to the minute."""
    table = resources.files("tzdata").joinpath("zoneinfo/zone.tab").read_text("utf-8")
    rows = re.findall(r"^\w\w\t([+-]\d\d)(\d\d)\d*([+-]\d\d\d)(\d\d)\d*\t(\S+)", table, re.MULTILINE)
    numbers = np.array([row[:4] for row in rows], float)
    lat, lon = (numbers[:, i] + np.copysign(numbers[:, i + 1] / 60, numbers[:, i]) for i in (0, 2))
    return np.array([row[4] for row in rows]), lon, lat
