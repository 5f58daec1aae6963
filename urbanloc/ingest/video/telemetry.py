"""A video's embedded GPS track and lens, as ExifTool reads them from GoPro's GPMF, CAMM and dashcams' own formats."""

import json
import math
import os
import re
import subprocess
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from urbanloc.errors import InputError
from urbanloc.ingest.tags.blocks import as_number
from urbanloc.ingest.tracks.track import FIX, Fix, Track, accuracy_of_dop
from urbanloc.storage.programs import installed
from urbanloc.vision.camera import PANORAMA

PACKAGES = ["exiftool>=13"]
GOPRO_WIDE_DEG = 135.0
"""The diagonal field of view of the wide mode, for the older models that do not state it."""
TIME_LAPSE_RATIO = 1.5
"""Where the GPS clock runs this much faster or slower than the video, it is a time lapse or slow motion."""

_SLOWEST_BYTES_PER_S = 1_000_000
_TAGS = (
    *("SampleTime", "SampleDuration", "GPSDateTime", "GPSLatitude", "GPSLongitude", "GPSAltitude", "GPSMeasureMode"),
    *("GPSStatus", "GPSDOP", "GPSHPositioningError", "GPSHorizontalAccuracy", "GPSAltitudeSystem", "MetaFormat"),
    *("Make", "Model", "SerialNumber", "CameraSerialNumber", "FieldOfView", "DiagonalFieldOfView", "LensProjection"),
    *("ProjectionType", "ProjectionBounds*", "LayoutID", "StereoMode", "Stereoscopic3D", "HandlerDescription"),
)

Tags = dict[str, Any]


class Telemetry(NamedTuple):
    tags: Tags
    """Those of the whole file."""
    track: Track | None
    utc_start: float | None = None
    """When the video starts by the GPS clock, in seconds since 1970."""
    rate: float = 1.0
    """The real seconds in a second of video."""

    @property
    def device(self) -> str:
        names = "Make", "Model", "SerialNumber", "CameraSerialNumber"
        return " ".join(str(self.tags[name]).replace("\0", "").strip() for name in names if self.tags.get(name))


def read_telemetry(path: Path) -> Telemetry:
    documents = _run_exiftool(path)
    tags, samples = documents.pop("Main", {}), defaultdict(list)
    for name, document in documents.items():
        if "GPSLatitude" in document and "GPSLongitude" in document:
            samples[name.partition("-")[0]].append(document)
    is_gopro, fixes, utc = _is_gopro(tags), [], []
    for name, sample in samples.items():
        shared = documents.get(name, {})
        start, duration = _number(shared, "SampleTime"), np.nan_to_num(_number(shared, "SampleDuration"))
        for index, own in enumerate(sample):
            if fix := _fix(start + duration * index / len(sample), shared | own, is_gopro):
                fixes.append(fix)
                utc.append(_seconds(own.get("GPSDateTime")))
    is_above_sea = not is_gopro or any("MSL" in str(each.get("GPSAltitudeSystem")) for each in documents.values())
    with suppress(InputError):
        return _timed(tags, np.array(fixes, FIX), np.array(utc), "sea_level" if is_above_sea else "ellipsoid")
    return Telemetry(tags, None)


def read_camera(tags: Tags, width: int, height: int) -> dict[str, Any]:
    """Returns fields of `PhotoTags`, or none if the video says nothing of its lens."""
    projection = str(tags.get("ProjectionType", "")).lower()
    is_stereo = tags.get("Stereoscopic3D") or tags.get("StereoMode", "mono") != "mono"
    if is_stereo or "LayoutID" in tags or projection not in ("", "equirectangular"):
        raise InputError("it is stereoscopic or a cube map. Export it as one equirectangular view")
    if projection or "ProjectionBoundsTop" in tags:
        top, bottom, left, right = (
            tags.get(f"ProjectionBounds{side}", 0) for side in ("Top", "Bottom", "Left", "Right")
        )
        params: list[float] = [width, height]
        if (top or bottom or left or right) and max(top + bottom, left + right) < 1:
            full_width, full_height = width / (1 - left - right), height / (1 - top - bottom)
            params = [full_width, full_height, left * full_width, top * full_height]
        return {"camera_model": PANORAMA, "camera_params": params, "camera_source": "given"}
    if not _is_gopro(tags):
        return {}
    stated, radius = as_number(tags.get("DiagonalFieldOfView")), math.hypot(width, height) / 2
    half_angle = math.radians(stated if stated and 30 < stated < 180 else GOPRO_WIDE_DEG) / 2
    if tags.get("FieldOfView") in ("L", "N") or tags.get("LensProjection") == "RECT":
        params = [radius / math.tan(half_angle), width / 2, height / 2]
        return {"camera_model": "SIMPLE_PINHOLE", "camera_params": params} if stated else {}
    return {"camera_model": "SIMPLE_FISHEYE", "camera_params": [radius / half_angle, width / 2, height / 2]}


def _run_exiftool(path: Path) -> dict[str, Tags]:
    """Returns the tags of the file as `Main`, those of each sample as `Doc1`, and of its further fixes as `Doc1-1`."""
    programs = installed("exiftool", PACKAGES) / "bin"
    options = "-config", "", "-ee", "-n", "-j", "-G3", "-api", "LargeFileSupport=1", *(f"-{tag}" for tag in _TAGS)
    command = [str(programs / "perl"), str(programs / "exiftool"), *options, str(path.absolute())]
    seconds = 120 + path.stat().st_size / _SLOWEST_BYTES_PER_S
    try:
        # Where it has no GPS time, ExifTool makes one from the file's, by the machine's time zone.
        done = subprocess.run(command, capture_output=True, env=os.environ | {"TZ": "UTC"}, timeout=seconds)
        (found,) = json.loads(done.stdout.decode(errors="replace"), strict=False)
    except subprocess.TimeoutExpired:
        raise InputError(f"ExifTool did not get through it in {seconds:.0f} s, so it is likely damaged") from None
    except ValueError:
        raise InputError(f"ExifTool cannot read it ({done.stderr.decode(errors='replace').strip()})") from None
    documents: dict[str, Tags] = defaultdict(dict)
    for key, value in found.items():
        document, _, name = key.rpartition(":")
        documents[document or "Main"][name] = value
    return dict(documents)


def _is_gopro(tags: Tags) -> bool:
    return bool(re.search("GoPro|HERO", f"{tags.get('Model')} {tags.get('HandlerDescription')}"))


def _fix(seconds: float, tags: Tags, is_gopro: bool) -> Fix | None:
    mode = _number(tags, "GPSMeasureMode")
    if mode < 2 or tags.get("GPSStatus") == "V":
        return None
    # What ExifTool calls a GoPro's positioning error is its dilution of precision.
    dop = as_number(tags.get("GPSDOP", tags.get("GPSHPositioningError") if is_gopro else None))
    accuracy = as_number(tags.get("GPSHorizontalAccuracy")) or accuracy_of_dop(dop)
    alt = math.nan if mode == 2 else _number(tags, "GPSAltitude")
    return Fix(seconds, _number(tags, "GPSLongitude"), _number(tags, "GPSLatitude"), alt, accuracy)


def _timed(tags: Tags, fixes: np.ndarray, utc: np.ndarray, reference: str) -> Telemetry:
    """Fixes count from the start of the video if their samples say where in it they lie, and are dated otherwise."""
    seconds = fixes["seconds"].copy()
    both = np.flatnonzero(np.isfinite(seconds + utc))
    if not np.isfinite(seconds).any():
        fixes["seconds"] = utc
        return Telemetry(tags, Track.of(fixes, is_dated=True, alt_reference=reference))
    rate, start = 1.0, None
    if len(both):
        early, late = both[: len(both) // 2], both[len(both) - len(both) // 2 :]
        if len(early) and (seconds[late] > seconds[early]).all():
            measured = float(np.median((utc[late] - utc[early]) / (seconds[late] - seconds[early])))
            rate = measured if measured > 0 and abs(math.log(measured)) > math.log(TIME_LAPSE_RATIO) else 1.0
        start = float(np.median((utc - rate * seconds)[both]))
    fixes["seconds"] = np.where(np.isfinite(seconds), rate * seconds, utc - (start or 0))
    return Telemetry(tags, Track.of(fixes, is_dated=False, alt_reference=reference), start, rate)


def _number(tags: Tags, name: str) -> float:
    return math.nan if (number := as_number(tags.get(name))) is None else number


def _seconds(text: object) -> float:
    with suppress(ValueError):
        time = datetime.fromisoformat(str(text).replace(":", "-", 2))
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return math.nan
