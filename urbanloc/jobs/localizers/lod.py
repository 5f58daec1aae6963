"""Localizes aerial photos, or masks of their buildings, on the city model."""

from collections.abc import Hashable
from functools import partial, reduce

import cv2
import numpy as np

from urbanloc.geo.tiles import Bounds
from urbanloc.ingest import pixels
from urbanloc.jobs.localizers import Localizer, Query
from urbanloc.jobs.scenery import Look, Scenery
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL, Camera
from urbanloc.vision.locating import Pose, Prior, Refusal
from urbanloc.vision.lod.locate import MASK_PX, locate
from urbanloc.vision.lod.windows import reach_of
from urbanloc.vision.render import Renderer

NEEDS = "ingest buildings, and give --masks"
FOCAL_SIGMAS = {"given": 0.0, "exif": 0.015}
MAX_GREY_SHARE = 0.4
BOX_STEP_M, BOX_REACH_M = 1024.0, 2560.0


def published(stores: Stores, region: RegionRecord, masks: bool) -> Hashable | None:
    model: str | None = stores.db.value("lod.model_stamp", region=region.id)
    return model if masks else None


def load(stores: Stores, region: RegionRecord, masks: bool, published: Hashable) -> Localizer:
    return partial(_localize, Scenery(stores, region))


def _localize(scenery: Scenery, query: Query) -> Pose:
    if query.camera.projection == SPHERICAL:
        raise Refusal("it is a panorama")
    if query.camera_source not in FOCAL_SIGMAS:
        raise Refusal("its focal length is unknown; give camera_model and camera_params in cameras.csv")
    reach_of(query.prior)
    scale = MASK_PX / max(query.camera.width, query.camera.height)
    camera = query.camera.resized(round(query.camera.width * scale) or 1, round(query.camera.height * scale) or 1)
    mask = _read_mask(query, camera)
    return locate(_renderer(scenery, query.prior), mask, camera, query.prior, FOCAL_SIGMAS[query.camera_source])


def _read_mask(query: Query, camera: Camera) -> Array:
    """Buildings are the brighter of two levels, be it 1, 255 or a colour."""
    levels = reduce(cv2.max, cv2.split(pixels.decode(query.data)))
    levels = cv2.convertScaleAbs(levels, alpha=255 / max(int(levels.max()), 1))
    if cv2.countNonZero(cv2.inRange(levels, np.array(16), np.array(192))) > MAX_GREY_SHARE * cv2.countNonZero(levels):
        raise Refusal("it is not a mask of two levels, with buildings bright on black")
    smoothing = cv2.INTER_AREA if levels.shape[1] > camera.width else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(levels, (camera.width, camera.height), interpolation=smoothing) > 127)


def _renderer(scenery: Scenery, prior: Prior) -> Renderer:
    look = Look(("ground",) if "ground" in scenery.rasters else (), buildings=True, ortho=False)
    if scenery.fits_at_once(look):
        return scenery.renderer(look, scenery.extent(look))
    middle = np.round(np.array(prior.xy) / BOX_STEP_M) * BOX_STEP_M
    return scenery.renderer(look, Bounds(*(middle - BOX_REACH_M).tolist(), *(middle + BOX_REACH_M).tolist()))
