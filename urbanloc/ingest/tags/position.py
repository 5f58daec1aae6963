"""A photo's position, its altitude and what that is measured from, and its accuracy."""

import re
from collections.abc import Iterator
from typing import Any

from urbanloc.ingest.tags.blocks import Block, Blocks, as_number, as_text, most_precise
from urbanloc.vision.priors import SENSORS

# Writers round degrees, minutes or seconds. Less than a decimetre is not worth preferring.
DEGREE_STEPS = (1 / 60, 1e-2, 1 / 600, 1e-3, 1 / 3600, 1 / 6000, 1e-4, 1 / 36_000, 1 / 60_000, 1e-5, 1 / 360_000, 1e-6)
METRE_STEPS = (1.0, 0.1)
ALTITUDES_M = (-600, 20_000)  # From below the Dead Sea's shore to above a survey aircraft.
MAX_DOP = 50  # Receivers write 99.99 and the like when they have none.
MAX_ACCURACY_M = 9000  # And 9999 or 65535 for an error.
RTK_FLOAT = 32  # DJI's `RtkFlag` from which a fix is differential.


def read_position(blocks: Blocks) -> dict[str, Any]:
    """Returns fields of `PhotoTags`."""
    fixes = [block for block in blocks.standard if not as_text(block.get("GPSStatus")).upper().startswith("V")]
    readings = [(_degrees(block, "GPSLongitude"), _degrees(block, "GPSLatitude")) for block in fixes]
    lon_names = "dji:GpsLongitude", "dji:GpsLongtitude", "dji:GPSLongitude", "dji:Longitude", "skydio:Longitude"
    lat_names = "dji:GpsLatitude", "dji:GPSLatitude", "dji:Latitude", "skydio:Latitude"
    readings.append((blocks.vendor(*lon_names), blocks.vendor(*lat_names)))
    # Receivers write (0, 0) or a pole until they have a fix.
    possible = (
        (lon, lat)
        for lon, lat in readings
        if lon is not None and lat is not None and abs(lon) <= 180 and abs(lat) < 90 and (lon or lat)
    )
    if (position := most_precise(possible, DEGREE_STEPS)) is None:
        return {}
    return {"lon": position[0], "lat": position[1], "accuracy_m": _accuracy(blocks), **_altitude(blocks, fixes)}


def _degrees(block: Block, name: str) -> float | None:
    """EXIF has three numbers and a reference. XMP has text such as `33,52.2S`."""
    value, hemisphere = block.get(name), as_text(block.get(f"{name}Ref"))
    if isinstance(value, str):
        hemisphere = "".join(re.findall(r"(?<![a-z])[NSEW]\b", value.upper()))[-1:] or hemisphere
        value = tuple(re.findall(r"-?\d[\d./]*", value))
    numbers = [as_number(part) for part in (value if isinstance(value, tuple) else [value])][:3]
    if not numbers or numbers[0] is None:
        return None
    degrees = sum(abs(number or 0) / 60.0**place for place, number in enumerate(numbers))
    if degrees > abs(numbers[0]) + 1:
        return None
    is_negative = hemisphere.upper().startswith(("S", "W")) or any((number or 0) < 0 for number in numbers)
    return -degrees if is_negative else degrees


def _altitude(blocks: Blocks, fixes: list[Block]) -> dict[str, Any]:
    tagged = list(_altitudes(blocks, fixes))
    readings = [(alt, ref) for alt, ref in tagged if alt and ALTITUDES_M[0] < alt < ALTITUDES_M[1]]
    if (best := most_precise(([alt] for alt, _ in readings), METRE_STEPS)) is None:
        # Only the camera's other photos can tell whether 0 is a placeholder.
        return {"alt": 0.0} if any(alt == 0 for alt, _ in tagged) else {}
    stated = blocks.xmp.get("pix4d:VertCS", "").lower()
    # An RTK receiver measures from the ellipsoid, even while it has no corrections.
    is_by_rtk = blocks.vendor("dji:RtkFlag") or blocks.xmp.get("dji:AltitudeType", "").lower() == "rtkalt"
    if "ellips" in stated or is_by_rtk:
        reference: str | None = "ellipsoid"
    else:
        reference = "sea_level" if re.search("egm|geoid|ortho|msl|5773|3855", stated) else readings[0][1]
    return {"alt": best[0], "alt_reference": reference}


def _altitudes(blocks: Blocks, fixes: list[Block]) -> Iterator[tuple[float | None, str | None]]:
    """An odd `GPSAltitudeRef` is negative. Exif 3 made 0 and 1 ellipsoidal, and gave sea level 2 and 3."""
    for block in fixes:
        if (alt := as_number(block.get("GPSAltitude"))) is None or as_text(block.get("GPSMeasureMode")) == "2":
            continue
        code = block.get("GPSAltitudeRef")
        code = code[0] % ord("0") if code and isinstance(code, bytes) else as_number(code)
        is_ellipsoidal = code in (0, 1) and blocks.text("ExifVersion").startswith("03")
        reference = "ellipsoid" if is_ellipsoidal else "sea_level" if code in (0, 1, 2, 3) else None
        yield -abs(alt) if code in (1, 3) else alt, reference
    yield blocks.vendor("dji:AbsoluteAltitude", "skydio:AbsoluteAltitude"), None


def _is_rtk(blocks: Blocks) -> bool:
    return (blocks.vendor("dji:RtkFlag") or 0) >= RTK_FLOAT


def _accuracy(blocks: Blocks) -> float | None:
    rtk = max(blocks.vendor("dji:RtkStdLon") or 0, blocks.vendor("dji:RtkStdLat") or 0)
    dop = blocks.positive("GPSDOP")
    accuracies = (
        2 * rtk if _is_rtk(blocks) else 0,  # Receivers flatter themselves.
        blocks.vendor("pix4d:GPSXYAccuracy"),
        blocks.positive("GPSHPositioningError"),
        SENSORS.gnss_m_per_dop * dop if dop < MAX_DOP else 0,
    )
    return next((accuracy for accuracy in accuracies if accuracy and 0 < accuracy < MAX_ACCURACY_M), None)
