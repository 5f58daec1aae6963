"""The stages, in the order that they run, and the products that they make."""

from collections.abc import Collection

from urbanloc.errors import InputError
from urbanloc.jobs.stages import halos
from urbanloc.jobs.stages.stage import Stage
from urbanloc.vision.models.weights import (
    DINOV2,
    LIGHTGLUE,
    OWL_VIT,
    XFEAT,
    aliked_weights,
    detector_weights,
    has_xfeat,
)

STAGES = (
    Stage(
        "features",
        "image",
        2,
        reach_m=0,
        settings=("features", "aliked_weights", "max_keypoints", "max_image_px"),
        weights=lambda settings: aliked_weights(settings.aliked_weights) if settings.features == "aliked" else None,
        batch=16,
        gpu=True,
    ),
    Stage(
        "match",
        "tile",
        2,
        after=("features",),
        reach_m=halos.MATCH_M,
        settings=("matcher",),
        weights=lambda settings: LIGHTGLUE if settings.matcher == "lightglue" else None,
        gpu=True,
        has_parts=True,
    ),
    Stage("reconstruct", "tile", 4, after=("match",), reach_m=halos.WALLS_M, settings=("anchor",), has_parts=True),
    Stage("align", "tile", 3, after=("reconstruct",), reach_m=halos.ALIGN_M),
    Stage("learn", "region", 1, settings=("detector",), weights=lambda _: DINOV2, gpu=True),
    Stage(
        "detect",
        "image",
        2,
        after=("align", "learn"),
        reach_m=0,
        settings=("detector", "detect_classes", "min_score", "detect_tiles"),
        weights=lambda settings: None if settings.detector == "none" else detector_weights(settings.detector),
        batch=32,
        gpu=True,
    ),
    Stage("redetect", "image", 1, after=("learn", "detect"), reach_m=0, weights=lambda _: DINOV2, batch=16, gpu=True),
    Stage(
        "verify",
        "tile",
        2,
        after=("align", "redetect"),
        reach_m=halos.OBJECTS_M,
        settings=("verifier", "detect_classes"),
        weights=lambda settings: (
            None if "none" in (settings.detector, settings.verifier) else detector_weights(settings.verifier)
        ),
        gpu=True,
    ),
    Stage("coverage", "tile", 1, after=("align", "redetect"), reach_m=halos.OBJECTS_M, batch=8, is_light=True),
    Stage("objects", "tile", 3, after=("align", "redetect", "verify"), reach_m=halos.OBJECTS_M, is_light=True),
    Stage("patches", "image", 3, after=("align",), reach_m=0, weights=lambda _: DINOV2, batch=16, gpu=True),
    Stage(
        "instances",
        "tile",
        3,
        after=("patches",),
        reach_m=halos.OBJECTS_M,
        settings=("features",),
        weights=lambda _: XFEAT if has_xfeat() else None,
        gpu=True,
    ),
    Stage("references", "tile", 1, weights=lambda _: DINOV2, batch=8, gpu=True),
    Stage("segmenter", "region", 1, settings=("segmenter_views", "segmenter_seed"), weights=lambda _: DINOV2, gpu=True),
    Stage("blur", "image", 1, reach_m=0, weights=lambda _: OWL_VIT, batch=16, gpu=True),
)

PRODUCTS = {
    "poses": ("align",),
    "objects": ("coverage", "objects"),
    "street": ("instances",),
    "ortho": ("references",),
    "lod": ("segmenter",),
    "blur": ("blur",),
}
"""Each product's last stages."""


def stages_for(products: Collection[str]) -> list[Stage]:
    """The stages that these products need, or all of them."""
    if unknown := set(products) - PRODUCTS.keys():
        raise InputError(f"There is no product {min(unknown)!r}. Use one of: {', '.join(PRODUCTS)}.")
    return _with_earlier({name for product in products or PRODUCTS for name in PRODUCTS[product]})


def earlier_stages(stage: Stage) -> list[str]:
    """The stages whose results it may read."""
    return [earlier.name for earlier in _with_earlier(stage.after)]


def _with_earlier(names: Collection[str]) -> list[Stage]:
    needed = set(names)
    for stage in reversed(STAGES):
        if stage.name in needed:
            needed.update(stage.after)
    return [stage for stage in STAGES if stage.name in needed]
