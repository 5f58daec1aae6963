"""The stage `objects`: a tile's detections fused into candidates, which `publish` turns into objects."""

import math
from typing import Any

import numpy as np

from urbanloc.jobs.halos import CANDIDATES_M
from urbanloc.jobs.sights import Sights, load_sights
from urbanloc.jobs.stage import Output, Task
from urbanloc.storage.database import point
from urbanloc.vision.fusion import Fused, fuse


def compute(task: Task) -> Output:
    sights = load_sights(task)
    if sights is None:
        return Output(summary={"objects": 0})
    fused = fuse(sights.views, sights.detections, sights.points)
    candidates = _candidates(task, sights, fused)
    summary = {"objects": sum(candidate["inset_m"] >= 0 for candidate in candidates)}
    return Output(rows={"candidate": candidates}, summary=summary)


def _candidates(task: Task, sights: Sights, fused: Fused) -> list[dict[str, Any]]:
    bounds, frame = task.tile.bounds(), task.region.frame
    x, y, z = fused.objects["position"].T
    inset = np.min([x - bounds.west, y - bounds.south, bounds.east - x, bounds.north - y], axis=0)
    lon, lat = frame.to_lonlat(x, y)
    facing = (fused.objects["facing"] - frame.north(lon, lat)) % 360
    order = np.argsort(fused.owner, kind="stable")
    starts = np.searchsorted(fused.owner[order], np.arange(len(x) + 1))
    rows = []
    for index in np.flatnonzero(inset > -CANDIDATES_M):
        found = fused.objects[index]
        measures = {name: found[name] for name in _MEASURES} | {"facing": facing[index], "inset_m": inset[index]}
        rows.append(
            {
                "class": str(sights.detections.classes[found["example"]]),
                "label": str(sights.detections.labels[found["example"]]),
                "x": float(x[index]),
                "y": float(y[index]),
                "geom": point(lon[index], lat[index], z[index]),
                "detections": sights.detection_ids[order[starts[index] : starts[index + 1]]].tolist(),
            }
            | {name: None if math.isnan(value) else round(float(value), 3) for name, value in measures.items()}
        )
    return rows


_MEASURES = ("sigma_m", "confidence", "width_m", "depth_m", "height_m", "above_ground_m")
