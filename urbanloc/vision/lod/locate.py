"""From a mask of buildings and a rough prior to a pose, or to a refusal."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import Pose, Prior, Refusal
from urbanloc.vision.lod.model import CityModel
from urbanloc.vision.lod.options import SELECTION, VERIFICATION, Steps
from urbanloc.vision.lod.outline import DistanceField
from urbanloc.vision.lod.refine import Alignment, Refiner
from urbanloc.vision.lod.repeated_structures import find_repeated_structures
from urbanloc.vision.lod.scoring import PoseScore, score_pose
from urbanloc.vision.lod.search import InitialPose, search_poses
from urbanloc.vision.lod.search_bounds import make_search_bounds


class Ambiguity(Refusal):
    """Two places fit, so that no other cue of the same buildings can choose between them."""


class Candidate(NamedTuple):
    fit: Alignment
    score: PoseScore


def estimate_pose(model: CityModel, mask: Array, camera: Camera, prior: Prior, focal_sigma: float = 0.0) -> Pose:
    """Estimate the pose of a boolean mask (H, W) of buildings by search, refinement and verification, or refuse.

    `focal_sigma` is the focal length's relative sigma. Above 0, the focal length is estimated too.
    """
    if mask.mean() < VERIFICATION.min_building_fraction:
        raise Refusal("it shows no buildings")
    if mask.mean() > VERIFICATION.max_building_fraction:
        raise Refusal("it shows nothing but buildings")
    renderer = model.renderer
    stated, wide = make_search_bounds(renderer, prior)
    refiner = Refiner(renderer, DistanceField(mask), camera, focal_sigma, stated.rotation[:, 2])
    height = math.sqrt(math.prod(stated.heights))
    found = _refine_all(refiner, search_poses(renderer, mask, camera, stated), height)
    # A middling fit may be a repeat of a place just outside the bounds.
    if not found or found[0].score.edges < SELECTION.sure_edges:
        found = _rank(found + _refine_all(refiner, search_poses(renderer, mask, camera, wide), height))
    # The prior may be false however sure it is, so a fit stands only if no place that looks like it does as well.
    if _is_plausible(found):
        repeats = find_repeated_structures(model, mask, found[0].fit)
        repeats = [pose for pose in repeats if pose.score >= SELECTION.repeat_ratio]
        found = _rank(found + _refine_all(refiner, repeats, height))
    return _verify(found, stated.roofs)


def _refine_all(refiner: Refiner, initials: list[InitialPose], height: float) -> list[Candidate]:
    fits: list[Alignment] = []
    for initial in initials:
        if initial.score < SELECTION.initial_ratio * initials[0].score or len(fits) == SELECTION.max_poses:
            break
        fit = Alignment(refiner.camera, initial.rotation, initial.center)
        if all(_differ(fit, other, SELECTION.duplicate_fraction * height, SELECTION.duplicate_deg) for other in fits):
            fits.append(fit)
    coarse = _rank([_refine(refiner, fit, SELECTION.coarse_steps) for fit in fits])
    promising = [each.fit for each in coarse if each.score.edges >= SELECTION.fine_ratio * coarse[0].score.edges]
    return _rank([_refine(refiner, fit, SELECTION.fine_steps) for fit in promising] + coarse[len(promising) :])


def _refine(refiner: Refiner, fit: Alignment, steps: Steps) -> Candidate:
    for downscale, scale_px in steps:
        fit = refiner.step(fit, downscale, scale_px)
    return Candidate(fit, score_pose(refiner, fit, 2))


def _rank(candidates: list[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda each: -each.score.edges)


def _differ(a: Alignment, b: Alignment, metres: float, degrees: float) -> bool:
    turn = Rotation.from_matrix(a.rotation.T @ b.rotation).magnitude()
    return bool(math.dist(a.center, b.center) > metres or math.degrees(turn) > degrees)


def _is_plausible(found: list[Candidate]) -> bool:
    edges, areas = (found[0].score.edges, found[0].score.areas) if found else (0, 0)
    return edges >= VERIFICATION.min_edges and areas >= VERIFICATION.min_correlation


def _verify(found: list[Candidate], roofs: float) -> Pose:
    """Apply the thresholds and the ambiguity test to the best candidate."""
    if not _is_plausible(found):
        share = found[0].score.edges if found else 0
        raise Refusal(f"its buildings fit the model nowhere near its position (at best {share:.0%} of their outlines)")
    fit, best = found[0]
    if best.length_px < VERIFICATION.min_length_px:
        raise Refusal("too little of the buildings' outlines is in view")
    # The worse the outlines agree, the larger the errors of the model or the mask must be.
    fit = replace(fit, covariance=fit.covariance * (VERIFICATION.usual_edges / best.edges) ** 3)
    sigma = math.sqrt(np.trace(fit.covariance[3:, 3:]))
    limit = max(VERIFICATION.max_sigma_m, VERIFICATION.max_sigma_fraction * (fit.center[2] - roofs))
    for other in found[1:]:
        leads = best.edges - other.score.edges > VERIFICATION.min_lead
        beaten = leads and best.lead_over(other.score) > VERIFICATION.min_lead_sigmas
        if not beaten and _differ(fit, other.fit, 2 * limit, 5.0):
            raise Ambiguity(f"two poses {math.dist(fit.center, other.fit.center):.0f} m apart fit it equally well")
    if not sigma <= limit:
        raise Refusal(f"the buildings in view do not fix its position to within {limit:.0f} m")
    return Pose(fit.rotation, fit.center, fit.covariance, fit.camera)
