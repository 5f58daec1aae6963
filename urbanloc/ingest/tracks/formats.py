"""Reads a track from GPX, NMEA, DJI's subtitles or a table. The content tells the format, not the suffix."""

import re
from datetime import UTC

import gpxpy
import gpxpy.gpx
import numpy as np

from urbanloc.errors import InputError
from urbanloc.ingest.coordinates import ToLonLat, needs_crs
from urbanloc.ingest.formats.text import decoded
from urbanloc.ingest.stored import Stored, read_whole
from urbanloc.ingest.tracks.dji import read_subtitles
from urbanloc.ingest.tracks.nmea import SENTENCE, read_nmea
from urbanloc.ingest.tracks.track import Fix, Track, accuracy_of_dop
from urbanloc.ingest.tracks.trajectory import read_trajectory

MAX_BYTES = 2**28
SNIFFED_BYTES = 2**14

_SUBTITLES = re.compile(r"\d:\d\d[,.]\d+ *-->|\[latitude *:")


def read_track(file: Stored, to_lonlat: ToLonLat = needs_crs) -> Track:
    """Its errors name the file."""
    data = read_whole(file, MAX_BYTES)
    # A receiver's log has binary messages between its sentences, so it is no text in any encoding.
    text = str(decoded(data) or data.decode("latin-1")).lstrip("\ufeff")
    start = text[:SNIFFED_BYTES]
    try:
        if start.startswith("DEVC"):
            raise InputError("it is GoPro telemetry that was cut out of its video. Ingest the video, which has it too")
        if _SUBTITLES.search(start) or file.name.lower().endswith(".srt"):
            return read_subtitles(text)
        if start.lstrip().startswith("<") or file.name.lower().endswith(".gpx"):
            return _read_gpx(text)
        if SENTENCE.search(start) or file.name.lower().endswith((".nmea", ".nma")):
            return read_nmea(text)
        return read_trajectory(file, to_lonlat)
    except InputError as error:
        raise error if str(error).startswith(str(file)) else InputError(f"{file}: {error}") from None


def _read_gpx(text: str) -> Track:
    try:
        # The text is decoded already, so its declaration of an encoding no longer holds.
        document = gpxpy.parse(re.sub(r"^\s*<\?xml.*?\?>", "", text))
    except (gpxpy.gpx.GPXException, ValueError) as error:
        raise InputError(f"it is not whole or not GPX ({error})") from None
    points = [point for point in document.walk(only_points=True) if point.type_of_gpx_fix != "none"]
    if not (timed := [(point, point.time) for point in points if point.time]):
        raise InputError("it has no track points with a time. A planned route or a list of waypoints is no track")
    fixes = (
        Fix(
            time.replace(tzinfo=time.tzinfo or UTC).timestamp(),
            point.longitude,
            point.latitude,
            np.nan if point.elevation is None or point.type_of_gpx_fix == "2d" else point.elevation,
            accuracy_of_dop(point.horizontal_dilution or point.position_dilution),
        )
        for point, time in timed
    )
    return Track.of(fixes, is_dated=True, alt_reference="sea_level")
