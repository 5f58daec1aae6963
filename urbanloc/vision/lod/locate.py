"""From a mask of buildings and a rough prior to a pose, or to a refusal."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import Pose, Prior, Refusal
from urbanloc.vision.lod.agreement import Agreement, agreement
from urbanloc.vision.lod.copies import copies
from urbanloc.vision.lod.model import Model
from urbanloc.vision.lod.outline import Field
from urbanloc.vision.lod.refine import Fit, Refiner
from urbanloc.vision.lod.search import Start, search
from urbanloc.vision.lod.windows import windows

MASK_PX = 640
"""The longer side of the masks that the distances in pixels are meant for."""
MIN_SHARE, MAX_SHARE = 0.01, 0.97
MAX_STARTS = 12
START_RATIO = 0.7
"""A start is refined if its score is at least this share of the best."""
COPY_RATIO = 0.8
"""So is a look-alike, if its score is at least this share of that of the place it looks like."""
SAME_START_SHARE, SAME_START_DEG = 0.12, 8.0
"""Starts this near each other, the first as a share of the height, would end at one pose."""
FINE_RATIO = 0.7
"""A rough fit is taken further if its outlines agree at least this share as well as the best one's."""
ROUGH_STEPS = (4, 12.0), (4, 8.0), (4, 5.0), (2, 3.0)
FINE_STEPS = (2, 2.0), (1, 2.0)
"""Each is how much the render is shrunk, and the reach in pixels."""
MIN_EDGES, SURE_EDGES = 0.33, 0.7
USUAL_EDGES = 0.85
"""The agreement at which a fit's covariance is taken as it is."""
MIN_AREAS = 0.5
MIN_LENGTH_PX = 500.0
MIN_LEAD, MIN_LEAD_SIGMAS = 0.12, 4.0
"""The best pose must lead any other by more of the outlines than a missed building or two, and by more than chance."""
MAX_SIGMA_M, MAX_SIGMA_SHARE = 3.0, 0.02
"""An answer may be uncertain by the larger of these, the second as a share of the distance to the buildings."""


class Candidate(NamedTuple):
    fit: Fit
    agreement: Agreement


def locate(model: Model, mask: Array, camera: Camera, prior: Prior, focal_sigma: float = 0.0) -> Pose:
    """`focal_sigma` is the focal length's relative uncertainty. Above 0, it is estimated too."""
    if mask.mean() < MIN_SHARE:
        raise Refusal("it shows no buildings")
    if mask.mean() > MAX_SHARE:
        raise Refusal("it shows nothing but buildings")
    renderer = model.renderer
    stated, doubted = windows(renderer, prior)
    refiner = Refiner(renderer, Field(mask), camera, focal_sigma, stated.rotation[:, 2])
    height = math.sqrt(math.prod(stated.heights))
    found = _refined(refiner, search(renderer, mask, camera, stated), height)
    # A middling fit may be a look-alike of a place just outside the window.
    if not found or found[0].agreement.edges < SURE_EDGES:
        found = _ranked(found + _refined(refiner, search(renderer, mask, camera, doubted), height))
    # The prior may be false however sure it is, so a fit stands only if no place that looks like it does as well.
    if _fits(found):
        alike = [start for start in copies(model, mask, found[0].fit) if start.score >= COPY_RATIO]
        found = _ranked(found + _refined(refiner, alike, height))
    return _judged(found, stated.roofs)


def _refined(refiner: Refiner, starts: list[Start], height: float) -> list[Candidate]:
    fits: list[Fit] = []
    for start in starts:
        if start.score < START_RATIO * starts[0].score or len(fits) == MAX_STARTS:
            break
        fit = Fit(refiner.camera, start.rotation, start.center)
        if all(_differ(fit, other, SAME_START_SHARE * height, SAME_START_DEG) for other in fits):
            fits.append(fit)
    rough = _ranked([_stepped(refiner, fit, ROUGH_STEPS) for fit in fits])
    promising = [each.fit for each in rough if each.agreement.edges >= FINE_RATIO * rough[0].agreement.edges]
    return _ranked([_stepped(refiner, fit, FINE_STEPS) for fit in promising] + rough[len(promising) :])


def _stepped(refiner: Refiner, fit: Fit, steps: tuple[tuple[int, float], ...]) -> Candidate:
    for shrink, reach_px in steps:
        fit = refiner.step(fit, shrink, reach_px)
    return Candidate(fit, agreement(refiner, fit, 2))


def _ranked(candidates: list[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda each: -each.agreement.edges)


def _differ(a: Fit, b: Fit, metres: float, degrees: float) -> bool:
    turn = Rotation.from_matrix(a.rotation.T @ b.rotation).magnitude()
    return bool(math.dist(a.center, b.center) > metres or math.degrees(turn) > degrees)


def _fits(found: list[Candidate]) -> bool:
    return bool(found) and found[0].agreement.edges >= MIN_EDGES and found[0].agreement.areas >= MIN_AREAS


def _judged(found: list[Candidate], roofs: float) -> Pose:
    if not _fits(found):
        share = found[0].agreement.edges if found else 0
        raise Refusal(f"its buildings fit the model nowhere near its position (at best {share:.0%} of their outlines)")
    fit, best = found[0]
    if best.length_px < MIN_LENGTH_PX:
        raise Refusal("too little of the buildings' outlines is in view")
    # The worse the outlines agree, the larger the errors of the model or the mask must be.
    fit = replace(fit, covariance=fit.covariance * (USUAL_EDGES / best.edges) ** 3)
    sigma = math.sqrt(np.trace(fit.covariance[3:, 3:]))
    limit = max(MAX_SIGMA_M, MAX_SIGMA_SHARE * (fit.center[2] - roofs))
    for rival in found[1:]:
        beaten = best.edges - rival.agreement.edges > MIN_LEAD and best.lead_over(rival.agreement) > MIN_LEAD_SIGMAS
        if not beaten and _differ(fit, rival.fit, 2 * limit, 5.0):
            raise Refusal(f"two poses {math.dist(fit.center, rival.fit.center):.0f} m apart fit it equally well")
    if not sigma <= limit:
        raise Refusal(f"the buildings in view do not fix its position to within {limit:.0f} m")
    return Pose(fit.rotation, fit.center, fit.covariance, fit.camera)
