"""The stage `align`: the published poses and points of a tile's own photos, blended with its neighbours'."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.geo.attitude import to_rotations
from urbanloc.geo.frame import Frame
from urbanloc.geo.tiles import Tile
from urbanloc.jobs.stages import halos
from urbanloc.jobs.stages.control_marks import load_marks
from urbanloc.jobs.stages.control_residuals import residual_rows
from urbanloc.jobs.stages.reconstruction_io import pack_reconstruction
from urbanloc.jobs.stages.stage import Output, Task
from urbanloc.storage.blobs import unpack
from urbanloc.storage.database import Row, point
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import PANORAMA
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm import attitudes
from urbanloc.vision.sfm.accuracy import assess
from urbanloc.vision.sfm.blend import BlendedPoses, Submodels, blend
from urbanloc.vision.sfm.calibration import is_far_from_stated
from urbanloc.vision.sfm.similarity import apply_poses

NOT_RECONSTRUCTED = "its features or its tile could not be computed"


class AlignOptions(NamedTuple):
    tolerance_m: float = 0.02  # Poses that moved less are kept, so that later stages need not run again.
    tolerance_deg: float = 0.02  # This moves a point 60 m away by as much.
    tolerance_sigma: float = 0.1  # Relative. A sigma is hardly known better.


OPTIONS = AlignOptions()


def compute(task: Task) -> Output:
    images = {row.id: row for row in task.within("images.in_bounds", 0) if row.blob}
    own = list(images)
    reconstructions, reasons = _load(task, own)
    output = _blended(task, reconstructions, own)
    posed = {row["image_id"] for row in output.rows.get("pose", ())}
    left_out = {image: reasons.get(image, NOT_RECONSTRUCTED) for image in sorted(own) if image not in posed}
    output.rows["left_out"] = [{"image_id": image, "reason": reason} for image, reason in left_out.items()]
    output.summary |= {"images": len(own), "posed": len(posed), "left_out": dict(Counter(left_out.values()))}
    output.summary |= Counter(
        note for pose in output.rows.get("pose", ()) for note in _notes(images[pose["image_id"]], pose)
    )
    if declared := [image for image in posed if images[image].rig]:
        output.summary["not_in_their_rigs"] = max(0, len(declared) - output.summary.get("in_rigs", 0))
    # The model refers to keypoints by number, so it holds only for the features that it was made from.
    output.summary["features"] = sum(row.digest for row in task.within("features.in_bounds", 0)) % 2**52
    return output


def _notes(image: Row, pose: dict[str, Any]) -> Iterator[str]:
    """Yields the keys of the summary that count this pose."""
    if pose["is_height_relative"]:
        yield "relative_heights"
    is_stated = image.camera_source != "guess" and image.camera_model != PANORAMA
    if is_stated and is_far_from_stated(pose["camera_params"][0], image.camera_params[0]):
        yield "overruled_focals"
    if image.pitch is not None:
        tagged_up = to_rotations(np.array([0, image.pitch, image.roll or 0], ndmin=2))[0, :, 2]
        if tagged_up @ pose["rotation"][2::3] < np.cos(np.radians(attitudes.OPTIONS.max_error_deg)):
            yield "overruled_tilts"


def _rings(task: Task) -> int:
    return math.ceil(halos.ALIGN_M / task.tile.size)


def _load(task: Task, own: list[int]) -> tuple[dict[Tile, Submodels], dict[int, str]]:
    """The reconstructions here and around, with the observations of this tile's photos alone."""
    reconstructions, reasons = {}, {}
    for tile, blob in task.neighbours("reconstruct", _rings(task)).items():
        arrays = unpack(task.stores.blobs.get(blob))
        if tile == task.tile:
            reasons = dict(zip(arrays["left_out"].tolist(), arrays["reasons"].tolist(), strict=True))
        if "image_ids" in arrays:
            found = reconstructions[tile] = Submodels.from_arrays(arrays)
            found.model = found.model.with_observations(np.isin(found.model.image_ids, own)[found.model.seen_in], 1)
    return reconstructions, reasons


def _blended(task: Task, reconstructions: dict[Tile, Submodels], own: list[int]) -> Output:
    if not any(np.isin(each.model.image_ids, own).any() for each in reconstructions.values()):
        return Output()
    tile, copies = task.tile, Submodels.joined(list(reconstructions.values()))
    offsets = [(other.x - tile.x, other.y - tile.y) for other, each in reconstructions.items() for _ in each.submodel]
    is_owned = np.isin(copies.model.image_ids, own)

    def blended_poses(copies: Submodels, is_wanted: Array) -> BlendedPoses:
        return blend(copies, np.array(offsets), tile.bounds(), is_wanted, _rings(task))

    blended = blended_poses(copies, is_owned)
    accuracy = assess(copies, blended)

    order = np.argsort(blended.best)
    model = copies.model.with_images(np.isin(np.arange(len(is_owned)), blended.best), min_views=1)
    model = apply_poses(model, blended.rotations[order], blended.centers[order], blended.scales[order])
    priors = copies.priors[blended.best]
    from_fixes = priors.antennas(blended.rotations, blended.centers) - priors.positions
    shared = blended.spread_m[np.isfinite(blended.spread_m)]
    summary = {
        "points": len(model.points),
        "reprojection_px": round(float(copies.errors_px[blended.best].mean()), 3),
        "gps_residual_m": round(float(np.median(np.linalg.norm(from_fixes[:, :2], axis=1))), 3),
        "seam_m": round(2 * float(np.sqrt(np.mean(shared**2))), 3) if len(shared) else None,
        "anchored_by": ", ".join(accuracy.anchors) or "gps",
    }
    if (slots := priors.rig_slots[priors.rig_slots["frame"] > 0]).size:
        summary |= {"in_rigs": len(slots), "given_mounts": int(slots["rotation"].any(axis=(1, 2)).sum())}
    if set(accuracy.anchors) - {"exact fixes"}:
        free = replace(copies, priors=replace(copies.priors, landmarks=copies.priors.landmarks[:0]))
        moves = (blended.centers - blended_poses(free, is_owned).centers)[:, :2]
        summary["moved_m"] = round(float(np.median(np.linalg.norm(moves, axis=1))), 3)
    poses = _pose_rows(task.region.frame, model, accuracy.horizontal_m[order], accuracy.vertical_m[order])
    output = Output(pack_reconstruction(model), {"pose": poses}, summary)
    cameras = {image: copies.model.camera(copy) for copy, image in enumerate(copies.model.image_ids.tolist())}
    marks, is_check = load_marks(task, 0, cameras)
    if len(marks):
        marked = blended_poses(copies, np.isin(copies.model.image_ids, marks["image_id"]) | is_owned)
        output.rows["control_residual"] = residual_rows(copies, marked, marks, is_check)
    return output


def _pose_rows(frame: Frame, model: Reconstruction, horizontal_m: Array, vertical_m: Array) -> list[dict[str, Any]]:
    """Where nothing gives a height, heights are only relative, and `sigma_m` is horizontal."""
    lon, lat = frame.to_lonlat(*model.centers[:, :2].T)
    angles = frame.attitudes(lon, lat, model.rotations)
    points = np.bincount(model.seen_in, minlength=len(lon))
    return [
        {
            "image_id": int(model.image_ids[i]),
            **dict(zip("xyz", model.centers[i].tolist(), strict=True)),
            "rotation": model.rotations[i].ravel().tolist(),
            **dict(zip(("camera_model", "camera_params"), model.camera(i).to_colmap(), strict=True)),
            "geom": point(lon[i], lat[i], model.centers[i, 2]),
            **dict(zip(("heading", "pitch", "roll"), angles[i].tolist(), strict=True)),
            "sigma_m": float(np.hypot(horizontal_m[i], np.nan_to_num(vertical_m[i]))),
            "horizontal_sigma_m": float(horizontal_m[i]),
            "points": int(points[i]),
            "is_height_relative": bool(np.isnan(vertical_m[i])),
        }
        for i in np.argsort(model.image_ids).tolist()
    ]


def is_close(task: Task, output: Output) -> bool:
    db, new = task.stores.db, output.rows.get("pose", ())
    old = db.rows("align.poses_of", result=task.unit.result_id)
    left_out = [row._asdict() for row in db.rows("align.left_out_of", result=task.unit.result_id)]
    if [row.image_id for row in old] != [row["image_id"] for row in new] or left_out != output.rows["left_out"]:
        return False
    residuals = [row._asdict() for row in db.rows("control.residuals_of", result=task.unit.result_id)]
    if residuals != output.rows.get("control_residual", []):
        return False
    exact = (
        "features",
        "anchored_by",
        "overruled_focals",
        "overruled_tilts",
        "in_rigs",
        "given_mounts",
        "not_in_their_rigs",
    )
    return all(task.unit.summary.get(key) == output.summary.get(key) for key in exact) and all(
        np.linalg.norm([getattr(was, axis) - now[axis] for axis in "xyz"]) <= OPTIONS.tolerance_m
        and _angle_deg(was.rotation, now["rotation"]) <= OPTIONS.tolerance_deg
        and math.isclose(was.sigma_m, now["sigma_m"], rel_tol=OPTIONS.tolerance_sigma)
        and math.isclose(was.horizontal_sigma_m or 0, now["horizontal_sigma_m"], rel_tol=OPTIONS.tolerance_sigma)
        and was.is_height_relative == now["is_height_relative"]
        and len(was.camera_params) == len(now["camera_params"])
        and np.allclose(was.camera_params, now["camera_params"], rtol=5e-4, atol=5e-4)
        for was, now in zip(old, new, strict=True)
    )


def _angle_deg(first: list[float], second: list[float]) -> float:
    return float(np.degrees(Rotation.from_matrix(np.reshape(first, (3, 3)).T @ np.reshape(second, (3, 3))).magnitude()))
