"""Localizes aerial photos, or masks of their buildings, on the city model."""

from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import NamedTuple

import cv2
import numpy as np

from urbanloc.geo.tiles import Bounds
from urbanloc.ingest import pixels
from urbanloc.jobs.localize.methods import Localizer, Query
from urbanloc.jobs.settings import parse_settings
from urbanloc.jobs.stages.render_scene import Content, RenderScene
from urbanloc.storage import buildings
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL, Camera
from urbanloc.vision.locating import Pose, Prior, Refusal
from urbanloc.vision.lod.locate import Ambiguity, estimate_pose
from urbanloc.vision.lod.model import CityModel
from urbanloc.vision.lod.options import MASK_PX
from urbanloc.vision.lod.search_bounds import search_radius
from urbanloc.vision.pose import Lens
from urbanloc.vision.priors import LENS_SIGMAS

NEEDS = "ingest buildings, and then give --masks or --method lod"
FOCAL_SIGMAS = {"given": 0.0, "exif": LENS_SIGMAS["exif"][0]}
MAX_GREY_SHARE = 0.4  # An image with more of its lit pixels grey is a photo, and not a mask.
MAX_ASPECT = 8
BOX_STEP_M, BOX_REACH_M = 1024.0, 2560.0


class Published(NamedTuple):
    model: str
    segmenter: str | None
    """Its blob, if the queries are photos and the region has one."""


def published(stores: Stores, region: RegionRecord, masks: bool) -> Published | None:
    if not (model := stores.db.value("lod.model_stamp", region=region.id)):
        return None
    if masks:
        return Published(model, None)
    choice = parse_settings(region.settings).segmenter
    owner = {"own": region.name, "none": None}.get(choice, choice.removeprefix("from:"))
    return Published(model, stores.db.value("segmenter.published", name=owner))


def load(stores: Stores, region: RegionRecord, masks: bool, published: Published) -> Localizer:
    model_at = _models(stores, region)
    if masks:
        return partial(_by_mask, model_at, _read_mask)
    if published.segmenter is None:
        return partial(_by_edges, model_at)
    from urbanloc.vision.lod.segmenter import Segmenter

    segment = Segmenter(stores.blobs.get(published.segmenter))

    def get_mask(query: Query, camera: Camera) -> Array:
        return segment(query.image(MASK_PX)[0], camera.width, camera.height)

    def localize(query: Query) -> Pose:
        try:
            return _by_mask(model_at, get_mask, query)
        except Ambiguity:
            raise
        except Refusal:
            return _by_edges(model_at, query)

    return localize


def _by_mask(model_at: Callable[[Prior], CityModel], get_mask: Callable[[Query, Camera], Array], query: Query) -> Pose:
    mask = get_mask(query, camera := _scaled_camera(query))
    return estimate_pose(model_at(query.prior), mask, camera, query.prior, FOCAL_SIGMAS[query.camera_source])


def _by_edges(model_at: Callable[[Prior], CityModel], query: Query) -> Pose:
    from urbanloc.vision.lod.edge_alignment import estimate_pose_by_edges

    camera = _scaled_camera(query)
    image = cv2.resize(query.image(MASK_PX)[0], (camera.width, camera.height))
    return estimate_pose_by_edges(model_at(query.prior), image, Lens.of(camera, query.camera_source, 2), query.prior)


def _scaled_camera(query: Query) -> Camera:
    """Returns the camera at `MASK_PX`, or refuses a query that no search could place."""
    if query.camera.projection == SPHERICAL:
        raise Refusal("it is a panorama")
    longer, shorter = sorted((query.camera.width, query.camera.height), reverse=True)
    if longer > MAX_ASPECT * shorter:
        raise Refusal(f"it is a strip, over {MAX_ASPECT} times as long as it is wide")
    if query.camera_source not in FOCAL_SIGMAS:
        raise Refusal("its focal length is unknown; give camera_model and camera_params in cameras.csv")
    search_radius(query.prior)
    return query.camera.resized(*(round(side * MASK_PX / longer) for side in (query.camera.width, query.camera.height)))


def _read_mask(query: Query, camera: Camera) -> Array:
    """Buildings are the brighter of two levels, be it 1, 255 or a colour."""
    levels = reduce(cv2.max, cv2.split(pixels.decode(query.data)))
    levels = cv2.convertScaleAbs(levels, alpha=255 / max(int(levels.max()), 1))
    if cv2.countNonZero(cv2.inRange(levels, np.array(16), np.array(192))) > MAX_GREY_SHARE * cv2.countNonZero(levels):
        raise Refusal("it is not a mask of two levels, with buildings bright on black")
    smoothing = cv2.INTER_AREA if levels.shape[1] > camera.width else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(levels, (camera.width, camera.height), interpolation=smoothing) > 127)


def _models(stores: Stores, region: RegionRecord) -> Callable[[Prior], CityModel]:
    """The whole model if it fits in memory, and else the part around each prior."""
    scene = RenderScene(stores, region)
    content = Content(scene.available("ground"), buildings=True, ortho=False)

    @lru_cache(maxsize=2)
    def within(box: Bounds) -> CityModel:
        return CityModel(scene.renderer(content, box), buildings.read_triangles(stores.db, region, box)[0])

    def around(prior: Prior) -> CityModel:
        middle = np.round(np.array(prior.xy) / BOX_STEP_M) * BOX_STEP_M
        return within(Bounds(*(middle - BOX_REACH_M).tolist(), *(middle + BOX_REACH_M).tolist()))

    if not scene.fits_in_memory(content):
        return around
    whole = within(scene.extent(content))
    return lambda prior: whole
