"""`rig_config.json`, in COLMAP's form: which photos the cameras of a rig took together, and how those are mounted."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import pydantic
from pydantic import Field, FiniteFloat

from urbanloc.errors import InputError
from urbanloc.ingest.listing import normal_name
from urbanloc.ingest.options import MAX_LEVER_ARM_M
from urbanloc.ingest.stored import Readable, read_whole
from urbanloc.vision.camera import Camera

FILE_NAME = "rig_config.json"
MAX_BYTES = 2**20
MAX_NORM_ERROR = 0.01  # Of a quaternion that was rounded. One that is further from 1 is something else, such as angles.


class _Camera(pydantic.BaseModel, extra="forbid"):
    image_prefix: str = Field(min_length=1)
    ref_sensor: bool = False
    cam_from_rig_rotation: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = None
    cam_from_rig_translation: tuple[FiniteFloat, FiniteFloat, FiniteFloat] | None = None
    camera_model_name: str | None = None
    camera_params: list[float] = []

    @pydantic.model_validator(mode="after")
    def _is_consistent(self) -> Self:
        rotation, translation = self.cam_from_rig_rotation, self.cam_from_rig_translation
        if (rotation is None) != (translation is None):
            raise ValueError("cam_from_rig_rotation and cam_from_rig_translation must be given together")
        if rotation and abs(math.hypot(*rotation) - 1) > MAX_NORM_ERROR:
            raise ValueError("cam_from_rig_rotation must be a unit quaternion: w, x, y and z")
        if translation and math.hypot(*translation) > MAX_LEVER_ARM_M:
            raise ValueError(f"cam_from_rig_translation must be in metres, and at most {MAX_LEVER_ARM_M:g}")
        if self.camera_params and not self.camera_model_name:
            raise ValueError("camera_params needs a camera_model_name")
        return self


class _Rig(pydantic.BaseModel, extra="forbid"):
    cameras: list[_Camera] = Field(min_length=1)

    @pydantic.model_validator(mode="after")
    def _has_one_reference(self) -> Self:
        if sum(camera.ref_sensor for camera in self.cameras) != 1:
            raise ValueError("exactly one camera must have ref_sensor")
        return self


def read_rigs(
    file: Readable, folder: str, names: Iterable[str], warn: Callable[[str], None]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the photos that are in a rig, each with its fields of `PhotoTags`.

    `folder` is the file's own, with which the names begin. The rest of a name after its camera's prefix is its frame.
    """
    cameras = {}
    for number, rig in enumerate(_parse(file), 1):
        for camera in rig.cameras:
            if (prefix := folder + normal_name(camera.image_prefix + "_")[:-1]) in cameras:
                raise InputError(f"{file}: two cameras have the image_prefix {camera.image_prefix}.")
            cameras[prefix] = _fields(file, camera, f"{folder}{number}")
    unused, longest_first = set(cameras), sorted(cameras, key=len, reverse=True)
    for name in names:
        if prefix := next(filter(name.startswith, longest_first), ""):
            unused.discard(prefix)
            mount = cameras[prefix]["rig"] | {"camera": prefix, "frame": name.removeprefix(prefix)}
            yield name, cameras[prefix] | {"rig": mount}
    for prefix in sorted(unused):
        warn(f"{file}: no photo's name begins with {prefix}")


def _parse(file: Readable) -> list[_Rig]:

    try:
        return pydantic.TypeAdapter(list[_Rig]).validate_json(read_whole(file, MAX_BYTES).removeprefix(b"\xef\xbb\xbf"))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
        raise InputError(f"{file}{place}: {first['msg'].removeprefix('Value error, ')}. See docs/rigs.md.") from None


def _fields(file: Readable, camera: _Camera, rig: str) -> dict[str, Any]:
    mount: dict[str, Any] = {"name": rig, "is_reference": camera.ref_sensor}
    if camera.cam_from_rig_rotation or camera.ref_sensor:
        mount["rotation"] = camera.cam_from_rig_rotation or (1, 0, 0, 0)
        mount["translation"] = camera.cam_from_rig_translation or (0, 0, 0)
    if not (model := (camera.camera_model_name or "").upper()):
        return {"rig": mount}
    try:
        Camera.from_colmap(model, camera.camera_params, 2, 1)
    except InputError as error:
        raise InputError(f"{file}: {camera.image_prefix}: {error}") from None
    return {"rig": mount, "camera_model": model, "camera_params": camera.camera_params, "camera_source": "given"}
