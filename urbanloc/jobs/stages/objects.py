"""The stage `objects`: a tile's detections fused into candidates, which `publish` turns into objects."""

import hashlib
import math
from typing import Any

import numpy as np
import shapely

from urbanloc.geo.frame import Frame
from urbanloc.jobs.stages.fusion_inputs import FusionInputs, load_fusion_inputs, load_looks
from urbanloc.jobs.stages.halos import CANDIDATES_M, OBJECTS_M
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.storage import rasters
from urbanloc.storage.database import point
from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import Detections, FusionResult, fuse_detections
from urbanloc.vision.fusion.bridges import find_deck_heights

TOLERANCE = 0.02
"""In metres, and of confidence."""
_GROUND_RESOLUTION_M = 0.5
MEASURES = ("sigma_m", "confidence", "width_m", "depth_m", "height_m", "above_ground_m")


def compute(task: Task) -> Output:
    candidates, times = [], b""
    if inputs := load_fusion_inputs(task):
        fused = fuse_detections(inputs.views, inputs.detections, inputs.points, load_looks(task, inputs))
        candidates = _candidates(task, inputs, fused)
        seen = np.isin(inputs.detection_ids, [each for row in candidates for each in row["detections"]])
        times = inputs.views.seconds[inputs.detections.view[seen]].tobytes()
    standing = sum(row["inset_m"] >= 0 and "gone" not in row["changes"] for row in candidates)
    # Publishing takes `first_seen` and `last_seen` from the photos, so corrected times must give a new result.
    summary = {"objects": standing, "times": hashlib.sha256(times).hexdigest()[:16]}
    return Output(rows={"candidate": candidates}, summary=summary)


def _candidates(task: Task, inputs: FusionInputs, fused: FusionResult) -> list[dict[str, Any]]:
    bounds, frame = task.tile.bounds(), task.region.frame
    x, y, _ = fused.objects["position"].T
    z = _altitudes(task, inputs, fused)
    inset = np.min([x - bounds.west, y - bounds.south, bounds.east - x, bounds.north - y], axis=0)
    lon, lat = frame.to_lonlat(x, y)
    facing = (fused.objects["facing"] - frame.north(lon, lat)).round(1) % 360
    order = np.argsort(fused.assignment, kind="stable")
    starts = np.searchsorted(fused.assignment[order], np.arange(len(x) + 1))
    rows = []
    for index in np.flatnonzero(inset > -CANDIDATES_M):
        found = fused.objects[index]
        measures = {name: found[name] for name in MEASURES} | {"facing": facing[index], "inset_m": inset[index]}
        rows.append(
            {
                "class": str(inputs.detections.classes[found["example"]]),
                "label": _label(inputs.detections, found["example"], order[starts[index] : starts[index + 1]]),
                "x": float(x[index]),
                "y": float(y[index]),
                "geom": point(lon[index], lat[index], z[index]),
                "detections": sorted(inputs.detection_ids[order[starts[index] : starts[index + 1]]].tolist()),
                "changes": _changes(found, frame),
            }
            | {name: None if math.isnan(value) else round(float(value), 3) for name, value in measures.items()}
        )
    return rows


def _label(detections: Detections, example: int, members: Array) -> str:
    """Fusion ignores the labels of unsure boxes, but the commonest of those says more than a vague one."""
    named = members[~detections.vague[members] & (detections.classes[members] == detections.classes[example])]
    labels, counts = np.unique(detections.labels[named], return_counts=True)
    return str(labels[counts.argmax()] if detections.vague[example] and len(named) else detections.labels[example])


def _changes(found: Array, frame: Frame) -> dict[str, dict[str, float]]:
    changes = {
        kind: {"before_at": float(found[kind]["before"]), "after_at": float(found[kind]["after"])}
        for kind in ("appeared", "moved", "gone")
        if found[kind]["happened"]
    }
    if "moved" in changes:
        lon, lat = frame.to_lonlat(*found["moved_from"][:2])
        distance = math.dist(found["position"][:2], found["moved_from"][:2])
        changes["moved"] |= {"from_lon": float(lon), "from_lat": float(lat), "distance_m": round(distance, 2)}
    return changes


def _altitudes(task: Task, inputs: FusionInputs, fused: FusionResult) -> Array:
    """What SfM saw stays with its cameras. Other altitudes can be metres out, so the rest stands on the road."""
    x, y, z = fused.objects["position"].T
    ground = rasters.read(task.stores, task.region, "ground", task.tile.bounds(OBJECTS_M), _GROUND_RESOLUTION_M)
    by_sfm = np.isin(np.arange(len(z)), fused.assignment[inputs.views.rigid[inputs.detections.view]])
    if ground is None or by_sfm.all():
        return np.asarray(z)
    surface = rasters.read(task.stores, task.region, "dsm", task.tile.bounds(OBJECTS_M), _GROUND_RESOLUTION_M)
    obj, view = fused.assignment[fused.assignment >= 0], inputs.detections.view[fused.assignment >= 0]
    deck = find_deck_heights(
        np.column_stack([x, y]), obj, view, inputs.views, ground.at, surface.at if surface else None
    )
    standing = np.where(np.isnan(deck), ground.at(x, y), deck) + fused.objects["above_ground_m"]
    return np.asarray(np.where(by_sfm | np.isnan(standing), z, standing))


def is_close(task: Task, output: Output) -> bool:
    old = {
        tuple(row.detections): row for row in task.stores.db.rows("objects.candidates_of", result=task.unit.result_id)
    }
    new = {tuple(row["detections"]): row for row in output.rows["candidate"]}
    has_same_times = all(row.times == output.summary["times"] for row in old.values())
    return has_same_times and old.keys() == new.keys() and all(_is_same(old[key], new[key]) for key in new)


def _is_same(was: Any, now: dict[str, Any]) -> bool:
    z = shapely.get_z(shapely.from_wkt(now["geom"].partition(";")[2]))
    before = np.array([was.z, *(getattr(was, name) for name in ("x", "y", "facing", *MEASURES))], float)
    after = np.array([z, *(now[name] for name in ("x", "y", "facing", *MEASURES))], float)
    is_near = np.allclose(before, after, rtol=0, atol=TOLERANCE, equal_nan=True)
    return is_near and (was.name, was.label, was.changes.keys()) == (now["class"], now["label"], now["changes"].keys())
