"""NMEA 0183 logs. RMC and ZDA sentences give the date, GGA the altitude and the kind of fix, and GST its error."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time
from itertools import groupby
from typing import Any

import pynmea2

from urbanloc.errors import InputError
from urbanloc.ingest.tracks.track import Fix, Track, accuracy_of_dop

SENTENCE = re.compile(r"\$[A-Z]{2}(?:RMC|GGA|GST|ZDA),[ -)+-~]*(?:\*[0-9A-Fa-f]{2})?")
DAY_S = 86_400
RTK_ACCURACY_M = {4: 0.05, 5: 0.5}
"""By GGA's quality, for a fixed and a float solution, where no GST sentence states it."""


def read_nmea(text: str) -> Track:
    epochs = [
        (clock, {sentence.sentence_type: sentence for sentence in sentences})
        for clock, sentences in groupby(_sentences(text), lambda sentence: sentence.timestamp)
    ]
    if not epochs:
        raise InputError("it has no valid NMEA sentence of the types RMC or GGA")
    dated = ((day, clock) for clock, sentences in epochs if (day := _date(sentences)))
    if (first := next(dated, None)) is None:
        raise InputError("its NMEA sentences have no date. Set the receiver to log RMC or ZDA too")
    fixes: list[Fix] = []
    seconds = datetime.combine(*first, UTC).timestamp()
    for clock, sentences in epochs:
        if day := _date(sentences):
            seconds = datetime.combine(day, clock, UTC).timestamp()
        else:  # The nearest moment with this time of day, which may lie across midnight.
            of_day = datetime.combine(date(1970, 1, 1), clock, UTC).timestamp()
            seconds = of_day + DAY_S * round((seconds - of_day) / DAY_S)
        with suppress(ValueError, TypeError, AttributeError):
            fixes += _fixes(seconds, sentences)
    return Track.of(fixes, is_dated=True, alt_reference="sea_level")


def _sentences(text: str) -> Iterator[Any]:
    """A serial line garbles some, and the last may be cut short. Their checksums tell, in a log that has any."""
    has_checksums = re.search(r"\*[0-9A-Fa-f]{2}", text) is not None
    for found in SENTENCE.finditer(text):
        with suppress(pynmea2.ParseError):
            if isinstance((sentence := pynmea2.parse(found[0], check=has_checksums)).timestamp, time):
                yield sentence


def _date(sentences: dict[str, Any]) -> date | None:
    """Until it has a fix, a receiver counts from a date of its own."""
    with suppress(ValueError, TypeError):
        day = sentences["RMC"].status == "A" and sentences["RMC"].datestamp if "RMC" in sentences else None
        day = sentences["ZDA"].datestamp if day is None and "ZDA" in sentences else day
        return day if isinstance(day, date) else None
    return None


def _fixes(seconds: float, sentences: dict[str, Any]) -> Iterator[Fix]:
    gga, rmc, gst = map(sentences.get, ("GGA", "RMC", "GST"))
    if gga and gga.gps_qual and gga.lat and gga.lon:
        accuracy = RTK_ACCURACY_M.get(gga.gps_qual) or accuracy_of_dop(float(gga.horizontal_dil or 0))
        if gst and gst.std_dev_latitude and gst.std_dev_longitude:
            accuracy = 2 * max(gst.std_dev_latitude, gst.std_dev_longitude)  # Receivers flatter themselves.
        yield Fix(
            seconds, gga.longitude, gga.latitude, math.nan if gga.altitude is None else float(gga.altitude), accuracy
        )
    elif rmc and rmc.status == "A" and rmc.lat and rmc.lon:
        yield Fix(seconds, rmc.longitude, rmc.latitude)
