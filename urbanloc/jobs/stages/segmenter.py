"""Trains the region's building segmenter on renders of its own orthophoto, labelled by its own city model."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from urbanloc.errors import InputError
from urbanloc.geo.tiles import Bounds
from urbanloc.jobs.stages.render_scene import Content, RenderScene
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.arrays import Array
from urbanloc.vision.lod.segmenter import train
from urbanloc.vision.lod.training_samples import PIXEL_M, TrainingArea, TrainingSample, render_training_sample
from urbanloc.vision.models.backbone import backbone

AREAS = 16  # Samples come from at most this many squares, so that training does not grow with the region.
AREA_M = 128.0  # The side of each square.
VIEW_M = 100.0  # Oblique views see this far beyond their targets.
MODEL_MARGIN_M = 20.0  # The model is trusted to have every building this far beyond its extent.
MIN_KNOWN = 0.25  # A sample needs labels on this fraction of its pixels.
TRIES = 4  # At most this many views are rendered for each sample.


def compute(task: Task) -> Output:
    count, seed = task.settings.segmenter_views, task.settings.segmenter_seed
    weights, iou = train(backbone(), training_samples(task.stores, task.region, count, seed), seed)
    return Output(weights, summary={"buildings": task.unit.wanted["buildings"], "training_iou": round(iou, 3)})


def training_samples(stores: Stores, region: RegionRecord, count: int, seed: int) -> Iterator[TrainingSample]:
    """Render about `count` samples, from squares in proportion to their buildings."""
    random, taken = np.random.default_rng(seed), 0
    rows = stores.db.rows("segmenter.sites", region=region.id, side=AREA_M, sites=AREAS)
    for row in rows:
        area = _load_area(RenderScene(stores, region), np.array(row.targets))
        share = -(-count * len(row.targets) // sum(len(each.targets) for each in rows))
        tried = (render_training_sample(area, random) for _ in range(TRIES * share))
        for sample in islice((each for each in tried if each.known.mean() > MIN_KNOWN), share):
            taken += 1
            yield sample
    if taken < count / TRIES:
        raise InputError(
            "The orthophoto shows too little of the buildings to train a segmenter on. Check that their places and "
            "heights agree, or borrow one: segmenter=from:OTHER_REGION."
        )


def _load_area(scene: RenderScene, targets: Array) -> TrainingArea:
    assert scene.buildings
    box = Bounds(*(targets[:, :2].min(axis=0) - VIEW_M).tolist(), *(targets[:, :2].max(axis=0) + VIEW_M).tolist())
    return TrainingArea(
        scene.renderer(Content(scene.available("dsm", "ground"), buildings=True, ortho=True), box, PIXEL_M[0]),
        scene.renderer(Content(scene.available("ground"), buildings=True, ortho=False), box),
        targets,
        np.reshape(scene.buildings.bounds, (2, 2)) + np.array([[-MODEL_MARGIN_M], [MODEL_MARGIN_M]]),
    )
