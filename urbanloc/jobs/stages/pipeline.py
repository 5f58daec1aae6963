"""The stages, in the order that they run, and the products that they make."""

from collections.abc import Collection

from urbanloc.errors import InputError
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
        1,
        settings=("features", "aliked_weights", "max_keypoints", "max_image_px"),
        weights=lambda settings: aliked_weights(settings.aliked_weights) if settings.features == "aliked" else None,
        batch=16,
        gpu=True,
    ),
    Stage(
        "match",
        "tile",
        1,
        after=("features",),
        settings=("matcher",),
        weights=lambda settings: LIGHTGLUE if settings.matcher == "lightglue" else None,
        gpu=True,
    ),
    Stage("reconstruct", "tile", 2, after=("match",), settings=("anchor",)),
    Stage("align", "tile", 2, after=("reconstruct",)),
    Stage("learn", "region", 1, settings=("detector",), weights=lambda _: DINOV2, gpu=True),
    Stage(
        "detect",
        "image",
        2,
        after=("align", "learn"),
        settings=("detector", "detect_classes", "min_score", "detect_tiles"),
        weights=lambda settings: None if settings.detector == "none" else detector_weights(settings.detector),
        batch=32,
        gpu=True,
    ),
    Stage("redetect", "image", 1, after=("learn", "detect"), weights=lambda _: DINOV2, batch=16, gpu=True),
    Stage(
        "verify",
        "tile",
        1,
        after=("align", "redetect"),
        settings=("verifier", "detect_classes"),
        weights=lambda settings: (
            None if "none" in (settings.detector, settings.verifier) else detector_weights(settings.verifier)
        ),
        gpu=True,
    ),
    Stage("coverage", "tile", 1, after=("align", "redetect"), batch=8, is_light=True),
    Stage("objects", "tile", 2, after=("align", "redetect", "verify", "coverage"), is_light=True),
    Stage("patches", "image", 2, after=("align",), weights=lambda _: DINOV2, batch=16, gpu=True),
    Stage(
        "instances",
        "tile",
        2,
        after=("patches",),
        settings=("features",),
        weights=lambda _: XFEAT if has_xfeat() else None,
        gpu=True,
    ),
    Stage("references", "tile", 1, weights=lambda _: DINOV2, batch=8, gpu=True),
    Stage("segmenter", "region", 1, settings=("segmenter_views", "segmenter_seed"), weights=lambda _: DINOV2, gpu=True),
    Stage("blur", "image", 1, weights=lambda _: OWL_VIT, batch=16, gpu=True),
)

PRODUCTS = {
    "poses": "align",
    "objects": "objects",
    "street": "instances",
    "ortho": "references",
    "lod": "segmenter",
    "blur": "blur",
}
"""Each product's last stage."""


def stages_for(products: Collection[str]) -> list[Stage]:
    """The stages that these products need, or all of them."""
    if unknown := set(products) - PRODUCTS.keys():
        raise InputError(f"There is no product {min(unknown)!r}. Use one of: {', '.join(PRODUCTS)}.")
    needed = {PRODUCTS[product] for product in products or PRODUCTS}
    for stage in reversed(STAGES):
        if stage.name in needed:
            needed.update(stage.after)
    return [stage for stage in STAGES if stage.name in needed]
