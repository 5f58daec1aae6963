"""Trains the region's building segmenter on renders of its own orthophoto, labelled by its own city model."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from urbanloc.errors import InputError
from urbanloc.geo.tiles import Bounds
from urbanloc.jobs.stages.render_scene import Look, Scenery
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array
from urbanloc.vision.lod.lessons import PIXEL_M, Lesson, Site, take_lesson
from urbanloc.vision.lod.segmenter import train
from urbanloc.vision.models.backbone import backbone

SITES = 16
SITE_M = 128.0
VIEW_M = 100.0
MODEL_MARGIN_M = 20.0
MIN_KNOWN = 0.25
TRIES = 4


def compute(task: Task) -> Output:
    count, seed = task.settings.segmenter_views, task.settings.segmenter_seed
    weights, iou = train(backbone(), lessons(task.stores, task.region, count, seed), seed)
    return Output(weights, summary={"buildings": task.unit.wanted["buildings"], "training_iou": round(iou, 3)})


def lessons(stores: Stores, region: RegionRecord, count: int, seed: int) -> Iterator[Lesson]:
    """From a few squares of the region, so that neither time nor memory grows with it."""
    random, taken = np.random.default_rng(seed), 0
    rows = stores.db.rows("segmenter.sites", region=region.id, side=SITE_M, sites=SITES)
    for row in rows:
        site = _site(Scenery(stores, region), np.array(row.targets))
        share = -(-count * len(row.targets) // sum(len(each.targets) for each in rows))
        tried = (take_lesson(site, random) for _ in range(TRIES * share))
        for lesson in islice((each for each in tried if each.known.mean() > MIN_KNOWN), share):
            taken += 1
            yield lesson
    if taken < count / TRIES:
        raise InputError(
            "The orthophoto shows too little of the buildings to train a segmenter on. Check that their places and "
            "heights agree, or borrow one: segmenter=from:OTHER_REGION."
        )


def _site(scenery: Scenery, targets: Array) -> Site:
    assert scenery.buildings
    box = Bounds(*(targets[:, :2].min(axis=0) - VIEW_M).tolist(), *(targets[:, :2].max(axis=0) + VIEW_M).tolist())
    return Site(
        scenery.renderer(Look(scenery.having("dsm", "ground"), buildings=True, ortho=True), box, PIXEL_M[0]),
        scenery.renderer(Look(scenery.having("ground"), buildings=True, ortho=False), box),
        targets,
        np.reshape(scenery.buildings.bounds, (2, 2)) + np.array([[-MODEL_MARGIN_M], [MODEL_MARGIN_M]]),
    )
