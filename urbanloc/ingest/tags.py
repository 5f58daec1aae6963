"""What a photo's EXIF and XMP say of its camera, position and attitude."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal
from xml.etree.ElementTree import ParseError

import pydantic
from defusedxml import DefusedXmlException, ElementTree
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from urbanloc.geo.magnetic import declination
from urbanloc.ingest.formats.text import decoded
from urbanloc.ingest.pixels import opened, orientation_of
from urbanloc.vision.camera import PANORAMA
from urbanloc.vision.priors import SENSORS

FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
GUESSED_FOCAL_OVER_DIAGONAL = 0.7

_ZONE_STEP = timedelta(minutes=30)
_NAMESPACES = {
    "dji.com/drone-dji": "dji",
    "autel": "dji",
    "parrot.com/drone-parrot": "parrot",
    "pix4d.com/camera": "pix4d",
    "ns.google.com/photos/1.0/panorama": "gpano",
}


class PhotoTags(pydantic.BaseModel):
    """Sizes and intrinsics are those of the upright image. See docs/coordinates.md for the angles."""

    width: int
    height: int
    orientation: int = 1
    device: str = ""
    camera_model: str
    camera_params: list[float]
    camera_source: Literal["given", "exif", "guess"]
    lon: float | None = None
    lat: float | None = None
    alt: float | None = None
    heading: float | None = None
    pitch: float | None = None
    roll: float | None = None
    accuracy_m: float | None = None
    accuracy_deg: float | None = None
    captured_at: datetime | None = None
    sequence: str | None = None
    author: str | None = None
    licence: str | None = None


def read_tags(data: bytes) -> PhotoTags:
    """Raises `InputError` unless the whole image decodes. A tag that makes no sense counts as absent."""
    with opened(data) as image:
        exif = image.getexif()
        tags, gps = {**exif, **exif.get_ifd(IFD.Exif)}, exif.get_ifd(IFD.GPSInfo)
        xmp = _read_xmp(image)
        orientation = orientation_of(image)
        # Pillow already reports a TIFF's size as displayed.
        width, height = image.size[::-1] if orientation >= 5 and image.format != "TIFF" else image.size
        image.draft("L", (1, 1))
        image.load()
    device = (_text(tags.get(tag)) for tag in (Base.Make, Base.Model, Base.BodySerialNumber))
    position, time = _position(gps, xmp), _capture_time(tags, gps)
    return PhotoTags(
        width=width,
        height=height,
        orientation=orientation,
        device=" ".join(filter(None, device)),
        captured_at=time,
        author=_text(tags.get(Base.Artist)),
        licence=_text(tags.get(Base.Copyright)),
        **_camera(tags, xmp, width, height),
        **position,
        **_attitude(gps, xmp, position, time),
    )


def _read_xmp(image: Image.Image) -> dict[str, str]:
    """Values by `vendor:Name`, whether they come as attributes or as elements, and whatever their prefix."""
    packet = image.info.get("xmp") or b""
    found = {}
    with suppress(ParseError, DefusedXmlException, ValueError):
        for element in ElementTree.fromstring(packet[: packet.rfind(b">") + 1].lstrip()).iter():
            for qualified, value in (*element.attrib.items(), (element.tag, element.text or "")):
                namespace, _, name = qualified.rpartition("}")
                for part, vendor in _NAMESPACES.items():
                    if part in namespace.lower():
                        found[f"{vendor}:{name}"] = value.strip()
    return found


def _text(value: object) -> str | None:
    """Pillow gives each byte as a character, though most cameras write UTF-8."""
    data = value if isinstance(value, bytes) else str(value or "").encode("latin-1", "replace")
    return str(decoded(data, "latin_1")).replace("\0", "").strip() or None


def _number(value: Any) -> float | None:
    try:
        top, _, bottom = value.partition("/") if isinstance(value, str) else (value, "", "")
        number = float(top) / float(bottom or 1)
    except (TypeError, ValueError, ZeroDivisionError):
        return None
    return number if math.isfinite(number) else None


def _first(xmp: Mapping[str, str], *names: str) -> float | None:
    return next((number for name in names if (number := _number(xmp.get(name))) is not None), None)


def _degrees(parts: Any, reference: object, negative: str) -> float | None:
    numbers = [_number(part) for part in (parts if isinstance(parts, tuple) else [parts])]
    if not numbers or numbers[0] is None:
        return None
    degrees = sum((number or 0) / 60.0**place for place, number in enumerate(numbers))
    return -abs(degrees) if (_text(reference) or "").upper().startswith(negative) else degrees


def _position(gps: Mapping[int, Any], xmp: Mapping[str, str]) -> dict[str, Any]:
    lon = _degrees(gps.get(GPS.GPSLongitude), gps.get(GPS.GPSLongitudeRef), "W")
    lat = _degrees(gps.get(GPS.GPSLatitude), gps.get(GPS.GPSLatitudeRef), "S")
    if lon is None or lat is None:
        lon = _first(xmp, "dji:GpsLongitude", "dji:GpsLongtitude", "dji:Longitude")
        lat = _first(xmp, "dji:GpsLatitude", "dji:Latitude")
    if lon is None or lat is None or abs(lon) > 180 or abs(lat) > 90:
        return {}
    if (alt := _number(gps.get(GPS.GPSAltitude))) is None:
        alt = _first(xmp, "dji:AbsoluteAltitude")
    elif gps.get(GPS.GPSAltitudeRef) in (1, b"\x01", "1", b"1"):
        alt = -abs(alt)
    rtk = max(_first(xmp, "dji:RtkStdLon") or 0, _first(xmp, "dji:RtkStdLat") or 0)
    accuracies = (
        2 * rtk if (_first(xmp, "dji:RtkFlag") or 0) >= 32 else 0,  # Receivers flatter themselves.
        _first(xmp, "pix4d:GPSXYAccuracy"),
        _number(gps.get(GPS.GPSHPositioningError)),
        SENSORS.gnss_m_per_dop * (_number(gps.get(GPS.GPSDOP)) or 0),
    )
    return {"lon": lon, "lat": lat, "alt": alt, "accuracy_m": next((a for a in accuracies if a and a > 0), None)}


def _attitude(
    gps: Mapping[int, Any], xmp: Mapping[str, str], position: Mapping[str, Any], time: datetime | None
) -> dict[str, Any]:
    heading = _first(xmp, "dji:GimbalYawDegree", "parrot:CameraYawDegree", "pix4d:Yaw", "gpano:PoseHeadingDegrees")
    pitch = _first(xmp, "dji:GimbalPitchDegree", "parrot:CameraPitchDegree", "gpano:PosePitchDegrees")
    roll = _first(xmp, "dji:GimbalRollDegree", "parrot:CameraRollDegree", "pix4d:Roll", "gpano:PoseRollDegrees")
    if pitch is None and (from_nadir := _first(xmp, "pix4d:Pitch")) is not None:
        pitch = from_nadir - 90
    accuracy = None
    if heading is None and (heading := _number(gps.get(GPS.GPSImgDirection))) is not None:
        is_magnetic = (_text(gps.get(GPS.GPSImgDirectionRef)) or "").upper().startswith("M")
        if is_magnetic and (position.get("lon") or position.get("lat")):
            heading += declination(position["lon"], position["lat"], time)
        elif is_magnetic:
            accuracy = SENSORS.magnetic_compass_deg
    return {
        "heading": None if heading is None else heading % 360,
        "pitch": pitch,
        "roll": roll,
        "accuracy_deg": accuracy,
    }


def _capture_time(tags: Mapping[int, Any], gps: Mapping[int, Any]) -> datetime | None:
    """The camera's clock. Without a stated zone, the GPS clock gives one; without either, it is taken as UTC."""
    gps_time = _gps_time(gps)
    clock = _clock(tags.get(Base.DateTimeOriginal), tags.get(Base.SubsecTimeOriginal))
    if clock is None:
        # Editors overwrite DateTime, so it comes last.
        return gps_time or _clock(tags.get(Base.DateTimeDigitized)) or _clock(tags.get(Base.DateTime))
    with suppress(ValueError):
        return clock.replace(tzinfo=datetime.strptime(_text(tags.get(Base.OffsetTimeOriginal)) or "", "%z").tzinfo)
    if gps_time and abs(clock - gps_time) < timedelta(hours=14.2):
        return clock - round((clock - gps_time) / _ZONE_STEP) * _ZONE_STEP
    return clock


def _clock(value: object, fraction: object = None) -> datetime | None:
    digits = " ".join(re.findall(r"\d+", _text(value) or "")[:6])
    decimals = re.sub(r"\D", "", _text(fraction) or "")[:6] or "0"
    with suppress(ValueError):
        time = datetime.strptime(f"{digits}.{decimals}", "%Y %m %d %H %M %S.%f").replace(tzinfo=UTC)
        return time if 1826 < time.year < 2200 else None
    return None


def _gps_time(gps: Mapping[int, Any]) -> datetime | None:
    with suppress(ValueError, TypeError, KeyError, OverflowError):
        hours, minutes, seconds = map(float, gps[GPS.GPSTimeStamp])
        if midnight := _clock(f"{_text(gps[GPS.GPSDateStamp])} 0:0:0"):
            return midnight + timedelta(hours=hours, minutes=minutes, seconds=seconds)
    return None


def _camera(tags: Mapping[int, Any], xmp: Mapping[str, str], width: int, height: int) -> dict[str, Any]:
    def camera(model: str, params: list[float], source: str) -> dict[str, Any]:
        return {"camera_model": model, "camera_params": params, "camera_source": source}

    if xmp.get("gpano:ProjectionType", "").lower() == "equirectangular":
        return camera(PANORAMA, _panorama(xmp, width, height), "given")
    if dewarp := _dewarp(tags, xmp, width, height):
        return camera("FULL_OPENCV", dewarp, "given")
    diagonal = math.hypot(width, height)
    relative = _focal_over_diagonal(tags)
    params = [(relative or GUESSED_FOCAL_OVER_DIAGONAL) * diagonal, width / 2, height / 2]
    return camera("SIMPLE_PINHOLE", params, "exif" if relative else "guess")


def _focal_over_diagonal(tags: Mapping[int, Any]) -> float | None:
    def tag(name: int) -> float:
        return _number(tags.get(name)) or 0

    relative = tag(Base.FocalLengthIn35mmFilm) / FULL_FRAME_DIAGONAL_MM
    if not relative and (sensor := math.hypot(tag(Base.ExifImageWidth), tag(Base.ExifImageHeight))):
        unit_mm = {3: 10, 4: 1, 5: 0.001}.get(int(tag(Base.FocalPlaneResolutionUnit)), 25.4)
        relative = tag(Base.FocalLength) * tag(Base.FocalPlaneXResolution) / unit_mm / sensor
    return relative if 0.15 < relative < 30 else None


def _panorama(xmp: Mapping[str, str], width: int, height: int) -> list[float]:
    # The tags keep their values when a file is resized.
    scale = width / (_first(xmp, "gpano:CroppedAreaImageWidthPixels") or width)
    full_width, full_height, left, top = (
        abs(scale * (_first(xmp, f"gpano:{name}Pixels") or 0))
        for name in ("FullPanoWidth", "FullPanoHeight", "CroppedAreaLeft", "CroppedAreaTop")
    )
    if not full_width or not full_height or (abs(full_width - width) < 2 and abs(full_height - height) < 2):
        return [width, height]
    return [full_width, full_height, left, top]


def _dewarp(tags: Mapping[int, Any], xmp: Mapping[str, str], width: int, height: int) -> list[float] | None:
    """DJI's factory calibration, which is in the pixels of the full-size image, about its centre."""
    values = [
        n for part in xmp.get("dji:DewarpData", "").partition(";")[2].split(",") if (n := _number(part)) is not None
    ]
    if len(values) != 9 or min(values[:2]) <= 0 or _first(xmp, "dji:DewarpFlag"):
        return None
    full_width = 2 * (_first(xmp, "dji:CalibratedOpticalCenterX") or 0) or _number(tags.get(Base.ExifImageWidth))
    fx, fy, cx, cy = (value * width / abs(full_width or width) for value in values[:4])
    return [fx, fy, width / 2 + cx, height / 2 + cy, *values[4:], 0, 0, 0]
