"""A region's settings. Changing one makes the stages that read it stale."""

import math
from pathlib import Path
from typing import Any, Literal

import pydantic

from urbanloc.errors import InputError
from urbanloc.ingest.classes import CLASSES, MINOR_CLASSES, class_of
from urbanloc.vision.models.weights import OWL_VIT, SIGLIP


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
    anchor: bool = True
    """Tie the walls in the photos to those of the region's buildings, or else of its surface model. With
    neither, tie the road to the orthophoto."""
    detector: str = pydantic.Field(OWL_VIT.name, min_length=1)
    """The Hugging Face model, by name, NAME@REVISION or folder, for classes that no labels cover; or `none`."""
    detect_classes: str = pydantic.Field(
        ",".join(CLASSES + MINOR_CLASSES), pattern=r"^[\w ,-]*[^\W_][\w ,-]*$", max_length=1000
    )
    """What the detector looks for, separated by commas."""
    min_score: float | None = pydantic.Field(None, ge=0, le=1)
    """The least score at which a model's detection is kept. By default, what suits its kind."""
    detect_tiles: int | None = pydantic.Field(None, ge=1, le=8)
    """How many tiles across a photo the detector sees, besides the whole. By default, what suits its kind."""
    detect_spacing_m: float = pydantic.Field(3, ge=0, le=100)
    """Of the photos that one pass takes this near each other, facing one way, one is searched. With 0, all are."""
    verifier: str = pydantic.Field(SIGLIP.name, min_length=1)
    """The SigLIP model, named as the detector is, that takes a second look at what that is unsure of; or `none`."""
    learn: Literal["auto", "always", "never"] = "auto"
    """When a build learns from labels and reviews. With `auto`, a large region waits until there is much to learn."""
    reference_pixel_m: float = pydantic.Field(0.3, ge=0.02, le=100)
    """The finest pixel of the references that aerial photos are sought among. Half of it is four times the work."""
    segmenter: str = pydantic.Field("own", pattern=r"^(own|none|from:.+)$")
    """What finds buildings in aerial photos: one trained on this region, `from:REGION` to borrow one, or `none`."""
    segmenter_views: int = pydantic.Field(256, ge=16, le=4096)
    """How many renders the segmenter is trained on."""
    segmenter_seed: int = pydantic.Field(0, ge=0, le=10**9)
    """Draws those renders. Change it to have the segmenter trained again, on the region as it is today."""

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

    @pydantic.field_validator("detector", "verifier")
    @classmethod
    def _whole_path(cls, name: str) -> str:
        if name.strip().casefold() == "none":
            return "none"
        folder = Path(name).expanduser()
        return str(folder.absolute()) if (folder / "config.json").is_file() else name.strip()

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, map(class_of, self.detect_classes.split(",")))))

    @property
    def needed_classes(self) -> tuple[str, ...]:
        """The detector runs on the photos whose labels do not cover one of these."""
        return self.classes if "detect_classes" in self.model_fields_set else CLASSES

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
