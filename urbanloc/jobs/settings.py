"""A region's settings. Changing one makes the stages that read it stale."""

import math
from typing import Any, Literal

import pydantic

from urbanloc.errors import InputError


class RegionSettings(pydantic.BaseModel, extra="forbid", frozen=True, use_attribute_docstrings=True):
    tile_m: int = pydantic.Field(256, ge=32, le=1024)
    """The width of a tile of street work: a power of two."""
    features: Literal["sift", "aliked"] = "sift"
    """Local features."""
    matcher: Literal["nearest", "lightglue"] = "nearest"
    """How features are matched. LightGlue needs ALIKED."""
    aliked_weights: str = ""
    """A file to load in place of the published ALIKED weights, at the same path on every worker."""
    max_keypoints: int = pydantic.Field(2048, ge=256, le=16384)
    """For each photo. A panorama gets twice as many."""
    max_image_px: int = pydantic.Field(1280, ge=320, le=8192)
    """Photos are shrunk to this on their longer side, and panoramas to twice this."""
    detector: str = "facebook/detr-resnet-50"
    """The Hugging Face model, by name or folder, for photos that bring no detections; or `none`."""
    min_score: float = pydantic.Field(0.5, ge=0, le=1)
    """The least score at which a model's detection is kept."""

    @pydantic.field_validator("tile_m")
    @classmethod
    def _power_of_two(cls, size: int) -> int:
        if size & (size - 1):
            raise ValueError("use a power of two, such as 128 or 256")
        return size

    @pydantic.field_validator("matcher")
    @classmethod
    def _suits_features(cls, matcher: str, info: pydantic.ValidationInfo) -> str:
        if matcher == "lightglue" and info.data.get("features") != "aliked":
            raise ValueError("LightGlue needs features=aliked")
        return matcher

    @property
    def level(self) -> int:
        return round(math.log2(self.tile_m))


def parse_settings(values: dict[str, Any]) -> RegionSettings:
    if unknown := values.keys() - RegionSettings.model_fields.keys():
        raise InputError(f"There is no setting {min(unknown)}. Use one of: {', '.join(RegionSettings.model_fields)}.")
    try:
        return RegionSettings(**values)
    except pydantic.ValidationError as error:
        raise InputError.invalid(error) from None
