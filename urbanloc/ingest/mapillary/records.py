"""Mapillary's record of an image as columns of `image`. Any field may be absent."""

import math
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any

import pydantic
from scipy.spatial.transform import Rotation

from urbanloc.errors import InputError
from urbanloc.geo.attitude import from_rotations
from urbanloc.vision.camera import PANORAMA
from urbanloc.vision.priors import SENSORS

LICENCE = "CC BY-SA 4.0"
USUAL_FOCAL = 0.85
"""In units of the longer side: what Mapillary itself assumes."""
WILD_M = 100.0
"""A computed position this far from the GPS fix is a failed reconstruction."""
COMPUTED_ACCURACY = {"accuracy_m": SENSORS.mapillary_sfm_m, "accuracy_deg": SENSORS.mapillary_sfm_deg}
GPS_ACCURACY = {"accuracy_m": None, "accuracy_deg": SENSORS.mapillary_compass_deg}

_MODELS = {"perspective": "RADIAL", "fisheye": "RADIAL_FISHEYE", "spherical": PANORAMA, "equirectangular": PANORAMA}
_TURNS_DEG = {0: 0, 1: 0, 6: 90, 3: 180, 8: 270}


def time_of(value: object) -> datetime | None:
    """From milliseconds since 1970, or from ISO text."""
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(value, int | float) and value > 0:
            return datetime.fromtimestamp(value / 1000, UTC)
        if isinstance(value, str):
            return (time := datetime.fromisoformat(value)).replace(tzinfo=time.tzinfo or UTC)
    return None


class _Part(pydantic.BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    @pydantic.field_validator("*", mode="wrap")
    @classmethod
    def _absent_if_unusable(cls, value: Any, check: pydantic.ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(value.replace("\0", "") if isinstance(value, str) else value)
        except pydantic.ValidationError:
            return None


class _Place(_Part):
    coordinates: (
        tuple[Annotated[float, pydantic.Field(ge=-180, le=180)], Annotated[float, pydantic.Field(ge=-90, le=90)]] | None
    ) = None


class _Creator(_Part):
    username: str | None = None
    id: str | None = None


class Image(_Part):
    id: str
    sequence: str | None = None
    captured_at: Annotated[datetime | None, pydantic.BeforeValidator(time_of)] = None
    creator: _Creator | None = None
    make: str | None = None
    model: str | None = None
    width: pydantic.PositiveInt | None = None
    height: pydantic.PositiveInt | None = None
    exif_orientation: int | None = None
    is_pano: bool | None = None
    camera_type: str | None = None
    camera_parameters: tuple[pydantic.PositiveFloat, float, float] | None = None
    geometry: _Place | None = None
    altitude: float | None = None
    compass_angle: float | None = None
    computed_geometry: _Place | None = None
    computed_altitude: float | None = None
    computed_compass_angle: float | None = None
    computed_rotation: tuple[float, float, float] | None = None

    @property
    def creator_names(self) -> list[str]:
        return [name.casefold() for name in (self.creator.username, self.creator.id) if name] if self.creator else []

    def columns(self, pixel_size: tuple[int, int] | None) -> dict[str, Any]:
        """For the upright image, at the size of its downloaded pixels if it has any."""
        turn = _TURNS_DEG.get(self.exif_orientation or 1)
        if turn is None:
            raise InputError("it is stored mirrored")
        return {
            "uid": self.id,
            "name": self.id,
            "captured_at": self.captured_at,
            "sequence": self.sequence or self.id,
            "device": " ".join(filter(None, (self.make, self.model))),
            "author": self.creator and self.creator.username,
            "licence": LICENCE,
            **self._camera(turn, pixel_size),
            **self._pose(turn),
        }

    def _camera(self, turn: int, pixel_size: tuple[int, int] | None) -> dict[str, Any]:
        size = pixel_size
        if self.width and self.height:
            upright = (self.height, self.width) if turn % 180 else (self.width, self.height)
            size = pixel_size or upright
            if abs(size[0] / size[1] * upright[1] / upright[0] - 1) > 0.02:
                raise InputError("its pixels have another shape than its record says")
        if size is None:
            raise InputError("its record has no size")
        # Mapillary's own viewer takes any other type for perspective. Its parameters may mean something else.
        is_known = self.camera_type is None or self.camera_type in _MODELS
        model = _MODELS.get(self.camera_type or "", PANORAMA if self.is_pano else "RADIAL")
        focal, k1, k2 = self.camera_parameters or (USUAL_FOCAL, 0, 0)
        return {
            "width": size[0],
            "height": size[1],
            "camera_model": model,
            "camera_params": size if model == PANORAMA else [focal * max(size), size[0] / 2, size[1] / 2, k1, k2],
            "camera_source": "given" if model == PANORAMA or (self.camera_parameters and is_known) else "guess",
        }

    def _pose(self, turn: int) -> dict[str, Any]:
        fix, computed = (place.coordinates if place else None for place in (self.geometry, self.computed_geometry))
        if fix and computed and _metres_apart(fix, computed) > WILD_M:
            computed = None
        if not (position := computed or fix):
            raise InputError("its record has no position")
        pose: dict[str, Any] = {"lon": position[0], "lat": position[1]}
        if computed and self.computed_rotation:
            heading, pitch, roll = attitude(self.computed_rotation, turn)
            if turn and abs(roll) > 45:
                raise InputError("its pose and its EXIF orientation disagree")
            pose |= {"alt": self.computed_altitude, "heading": heading, "pitch": pitch, "roll": roll}
            return pose | {"pose_source": "mapillary", **COMPUTED_ACCURACY}
        headings = (self.computed_compass_angle if computed else None, self.compass_angle)
        compass = next((angle % 360 for angle in headings if angle is not None and angle >= 0), None)
        pose |= {"alt": self.altitude, "heading": compass, "pitch": None, "roll": None}
        return pose | {"pose_source": "gps", **GPS_ACCURACY}


def attitude(rotation: tuple[float, float, float], turn: int = 0) -> tuple[float, float, float]:
    """True heading, pitch and roll from an axis-angle `cam_from_enu`, for an image turned clockwise to be upright."""
    cam_from_enu = (Rotation.from_euler("z", turn, degrees=True) * Rotation.from_rotvec(rotation)).as_matrix()
    heading, pitch, roll = from_rotations(cam_from_enu)[0].tolist()
    return heading % 360, pitch, roll


def _metres_apart(first: tuple[float, float], second: tuple[float, float]) -> float:
    return 111_200 * math.hypot((first[0] - second[0]) * math.cos(math.radians(first[1])), first[1] - second[1])
