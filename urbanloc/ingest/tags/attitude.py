"""A photo's heading, pitch and roll."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from urbanloc.geo.attitude import from_rotations, to_rotations
from urbanloc.geo.magnetic import declination
from urbanloc.ingest.tags.blocks import Blocks, as_number, as_text
from urbanloc.vision.priors import SENSORS

_CAMERA_ANGLES = (
    ("dji:GimbalYawDegree", "dji:GimbalPitchDegree", "dji:GimbalRollDegree"),
    ("parrot:CameraYawDegree", "parrot:CameraPitchDegree", "parrot:CameraRollDegree"),
    tuple(f"skydio:CameraOrientationNED/{angle}" for angle in ("Yaw", "Pitch", "Roll")),
)
_PIX4D_ANGLES = "pix4d:Yaw", "pix4d:Pitch", "pix4d:Roll"
_PANORAMA_ANGLES = "gpano:PoseHeadingDegrees", "gpano:PosePitchDegrees", "gpano:PoseRollDegrees"
_AIRFRAME_YAWS = "dji:FlightYawDegree", "parrot:DroneYawDegree", "skydio:VehicleOrientationNED/Yaw"
_LIMITS_DEG = 360, 180, 360


class Reading(NamedTuple):
    heading: float | None
    pitch: float | None = None
    roll: float | None = None
    accuracy_deg: float | None = None


def read_attitude(blocks: Blocks, position: Mapping[str, Any], time: datetime | None) -> dict[str, Any]:
    """Returns fields of `PhotoTags`. Angles that are all 0 are placeholders, as is a heading of 0 beside another."""
    airframe = (Reading(yaw) for yaw in map(blocks.vendor, _AIRFRAME_YAWS) if yaw is not None and abs(yaw) <= 360)
    compasses = _directions(blocks, "GPSImgDirection", position, time)
    readings = [each for each in (*_cameras(blocks), *airframe, *compasses) if each.pitch != 0 or any(each[:3])]
    tilt = next((each for each in readings if each.pitch is not None), None)
    headed = [each for each in readings if each.heading is not None]
    best = next((each for each in headed if each.heading), headed[0] if headed else None)
    # The direction of travel is no match for a sensor that measured the tilt too. At rest it is noise.
    is_at_rest = any(as_number(block.get("GPSSpeed")) == 0 for block in blocks.standard)
    if not (best and (best.heading or tilt)) and not is_at_rest:
        tracks = (each for each in _directions(blocks, "GPSTrack", position, time) if each.heading)
        best = next((each._replace(accuracy_deg=SENSORS.track_deg) for each in tracks), best)
    return {
        "heading": None if best is None or best.heading is None else best.heading % 360,
        "pitch": tilt and tilt.pitch,
        "roll": tilt.roll if tilt else next((each.roll for each in readings if each.roll is not None), None),
        "accuracy_deg": best and best.accuracy_deg,
    }


def _angles(blocks: Blocks, names: tuple[str, ...]) -> Reading:
    values = zip(map(blocks.vendor, names), _LIMITS_DEG, strict=True)
    return Reading(*(value if value is not None and abs(value) <= limit else None for value, limit in values))


def _cameras(blocks: Blocks) -> Iterator[Reading]:
    yield from (_angles(blocks, names) for names in _CAMERA_ANGLES)
    yield _from_pix4d(_angles(blocks, _PIX4D_ANGLES), is_mirrored="sensefly" in blocks.text("Make").lower())
    yield _angles(blocks, _PANORAMA_ANGLES)
    for block in blocks.standard:
        if (pitch := as_number(block.get("CameraElevationAngle"))) and abs(pitch) <= 90:
            yield Reading(None, pitch)


def _from_pix4d(airframe: Reading, is_mirrored: bool) -> Reading:
    """Pix4D's angles are those of an airframe whose camera looks straight down, with the image's top to the front."""
    heading, pitch, roll, _ = airframe
    if pitch is None or not roll:
        return Reading(heading, None if pitch is None else pitch - 90, None if pitch is None else roll)
    if heading is None:  # A rolled camera's heading is not the airframe's, so no other tag could supply it.
        return Reading(None)
    right, down, forward = to_rotations(np.array([[heading, pitch, -roll if is_mirrored else roll]]))[0]
    return Reading(*from_rotations(np.array([right, -forward, down]))[0].round(6).tolist())


def _directions(blocks: Blocks, name: str, position: Mapping[str, Any], time: datetime | None) -> Iterator[Reading]:
    for block in blocks.standard:
        if (heading := as_number(block.get(name))) is None or not 0 <= heading <= 360:
            continue
        if not as_text(block.get(f"{name}Ref")).upper().startswith("M"):
            yield Reading(heading)
        elif heading and position:
            yield Reading(heading + declination(position["lon"], position["lat"], time))
        elif heading:
            yield Reading(heading, accuracy_deg=SENSORS.magnetic_compass_deg)
