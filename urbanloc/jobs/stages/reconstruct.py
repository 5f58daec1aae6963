"""The stage `reconstruct`: structure from motion on a tile and its halo, georeferenced on its own."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from urbanloc.jobs.stages import halos
from urbanloc.jobs.stages.anchoring_inputs import load_orthophoto, load_walls
from urbanloc.jobs.stages.control_marks import load_marks
from urbanloc.jobs.stages.reconstruction_io import unpack_pairs
from urbanloc.jobs.stages.sfm_inputs import Photos
from urbanloc.jobs.stages.stage import Output, Part, Task
from urbanloc.storage import rasters
from urbanloc.storage.blobs import pack, unpack
from urbanloc.vision.arrays import Array
from urbanloc.vision.sfm import partitioning
from urbanloc.vision.sfm.blend import Submodels
from urbanloc.vision.sfm.georeference import Ground
from urbanloc.vision.sfm.mapper import reconstruct
from urbanloc.vision.sfm.rig_mapper import hold_rigs
from urbanloc.vision.sfm.survey import tie_down
from urbanloc.vision.sfm.view_graph import Pair, ViewGraph

GROUND_CELL_M = 1.0  # The ground varies little within this, and heights from it are good to half of it.


def compute(task: Task) -> Output:
    photos = Photos(task, halos.RECONSTRUCT_M, with_descriptors=False)
    if not photos.views:
        return Output()
    parts = [unpack(blob) for blob in task.parts] or [_reconstruct(task, photos, Part())]
    submodels = [Submodels.from_arrays(part) for part in parts if "image_ids" in part]
    reasons = {image: why for part in parts for image, why in zip(part["left_out"], part["reasons"], strict=True)}
    arrays = _to_arrays(submodels, reasons)
    posed, pieces = (len(np.unique(arrays.get(name, []))) for name in ("image_ids", "piece"))
    return Output(pack(arrays), summary={"images": len(photos.views), "posed": posed, "pieces": pieces})


def compute_part(task: Task, part: Part) -> bytes:
    photos = Photos(task, halos.RECONSTRUCT_M, with_descriptors=False)
    return pack(_reconstruct(task, photos, part) if photos.views else {})


def _reconstruct(task: Task, photos: Photos, share: Part) -> dict[str, Array]:
    pairs = sorted(_pairs(task, photos), key=lambda pair: (pair.first, pair.second))
    ids = np.array([view.image_id for view in photos.views])
    places = np.array([view.position[:2] for view in photos.views])
    confidence = partitioning.halo_confidence(places, task.tile.bounds(), halos.RECONSTRUCT_M)
    ground, submodels = _ground(task), []
    marks, is_check = load_marks(task, halos.RECONSTRUCT_M, {view.image_id: view.camera for view in photos.views})
    mapped = (load_walls(task) or load_orthophoto(task)) if task.settings.anchor else None
    reasons: dict[int, str] = {}
    parts = list(partitioning.partition(places))
    for part, part_confidence in parts[share.of(len(parts))]:
        graph = ViewGraph.subset(part, [photos.views[i] for i in part], list(map(photos.keypoints, part)), pairs)
        found, left_out = hold_rigs(graph, *reconstruct(graph, ground), ground)
        reasons |= left_out
        for submodel in (tie_down(each, graph, marks[~is_check], mapped) for each in found):
            held = np.isin(ids[part], submodel.model.image_ids)
            weights, numbers = (confidence[part] * part_confidence)[held], np.zeros(held.sum(), int)
            submodels.append(Submodels(submodel.model, submodel.priors, numbers, weights, submodel.errors_px))
    return _to_arrays(submodels, reasons)


def _to_arrays(submodels: list[Submodels], reasons: dict[int, str]) -> dict[str, Array]:
    arrays = Submodels.joined(submodels).to_arrays() if submodels else {}
    return arrays | {
        "left_out": np.array(list(reasons), np.int64),
        "reasons": np.array(list(reasons.values()), np.str_),
    }


def _pairs(task: Task, photos: Photos) -> Iterator[Pair]:
    index = {view.image_id: number for number, view in enumerate(photos.views)}
    for blob in task.neighbours("match").values():
        for key, pair in unpack_pairs(task.stores.blobs.get(blob)).items():
            if len(pair.matches) and pair.first in index and pair.second in index:
                first, second = index[pair.first], index[pair.second]
                # A tile that failed keeps matches of features that may since have changed.
                if key == photos.pair_key(first, second):
                    yield replace(pair, first=first, second=second, matches=pair.matches.copy())


def _ground(task: Task) -> Ground | None:
    raster = rasters.read(task.stores, task.region, "ground", task.tile.bounds(halos.RECONSTRUCT_M), GROUND_CELL_M)
    return None if raster is None else lambda points: raster.at(points[:, 0], points[:, 1])
