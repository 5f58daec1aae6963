"""From a photo and a rough prior to a pose, by the edges of the model's roofs. It needs no mask and no training.

As in RAPiD (Harris and Stennett, 1990), each piece of an edge is sought along its normal. Only the model's edges are
sought in the photo, so buildings that the model lacks do no harm.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.spatial.transform import Rotation

from urbanloc.vision.aerial.relief import add_height_errors
from urbanloc.vision.arrays import Array
from urbanloc.vision.locating import Pose, Prior, Refusal
from urbanloc.vision.lod.edge_search import edge_field, search_by_edges
from urbanloc.vision.lod.model import CityModel
from urbanloc.vision.lod.options import EDGES, SELECTION
from urbanloc.vision.lod.refine import Alignment
from urbanloc.vision.lod.repeated_structures import find_repeated_structures
from urbanloc.vision.lod.search import InitialPose
from urbanloc.vision.lod.search_bounds import make_search_bounds
from urbanloc.vision.pose import Lens, PoseEstimate, RefinementOptions, refine_absolute_pose

# The pieces of one building's edges share its errors.
REFINEMENT = RefinementOptions(loss_exponent=2, variance_factor=16.0, sigma_factor=3.0)


class EdgeFit(NamedTuple):
    score: float  # By how many sigmas the photo has stronger edges at the model's than beside them.
    estimate: PoseEstimate
    covariance: Array
    ends: Array  # (N, 2, 3), of the pieces of roof edges in view.


def estimate_pose_by_edges(model: CityModel, image: Array, lens: Lens, prior: Prior) -> Pose:
    """Returns the pose of an (H, W, 3) RGB photo of `MASK_PX`, or raises `Refusal`."""
    fits, height = fit_edges(model, image, lens, prior)
    if not fits or fits[0].score < EDGES.min_score:
        raise Refusal("its edges fit the model's roofs nowhere near its position")
    best = fits[0].estimate
    silhouette = model.renderer.render(best.camera, best.rotation, best.center, ["silhouette"]).to_host().silhouette[0]
    # The prior may be false however sure it is, so a fit stands only if no place that looks like it does as well.
    if not silhouette.all():
        repeats = find_repeated_structures(model, silhouette, Alignment(best.camera, best.rotation, best.center))
        fits += _refine_all(
            model, image, lens, [each for each in repeats if each.score >= SELECTION.repeat_ratio], height
        )
    (score, best, covariance, ends), *others = sorted(fits, key=lambda fit: -fit.score)
    for other in others:
        if other.score > EDGES.rival_share * score and not _is_same_view(best, other.estimate, height):
            raise Refusal(f"two poses {math.dist(best.center, other.estimate.center):.0f} m apart fit it equally well")
    pose = Pose(best.rotation, best.center, covariance, best.camera)
    pose = add_height_errors(pose, ends.mean(axis=1), _height_sigma(image, best, ends), prior.rotation)
    if not math.sqrt(np.trace(pose.covariance[3:, 3:])) < (limit := EDGES.max_sigma_fraction * height):
        raise Refusal(f"the buildings in view do not fix its position to within {limit:.0f} m")
    return pose


def fit_edges(model: CityModel, image: Array, lens: Lens, prior: Prior) -> tuple[list[EdgeFit], float]:
    """Returns the refined peaks of the search, the best first, and the best one's height above the roofs."""
    bounds = make_search_bounds(model.renderer, prior)[0]
    bounds = bounds._replace(radius_m=max(bounds.radius_m, EDGES.min_radius_m))
    tilts = EDGES.unknown_tilts_deg if prior.rotation is None else (0.0,)
    rotations = [Rotation.from_euler("x", -tilt, degrees=True).as_matrix() @ bounds.rotation for tilt in tilts]
    if not (initials := search_by_edges(model, image, lens.stated, bounds, rotations)):
        return [], 0
    fits = sorted(
        _refine_all(model, image, lens, initials, initials[0].center[2] - bounds.roofs), key=lambda f: -f.score
    )
    return fits, (fits[0].estimate if fits else initials[0]).center[2] - bounds.roofs


def _refine_all(
    model: CityModel, image: Array, lens: Lens, initials: list[InitialPose], height: float
) -> list[EdgeFit]:
    pairs = edge_field(image)[..., None].view(np.float32)
    starts = (PoseEstimate(lens, pose.rotation, pose.center) for pose in initials[: EDGES.max_poses])
    return [fit for start in starts if (fit := _refine(model, pairs, start, height))]


def _refine(model: CityModel, pairs: Array, estimate: PoseEstimate, height: float) -> EdgeFit | None:
    ends = _visible_edges(model, estimate, height)
    if len(ends) < EDGES.min_pieces:
        return None
    points, covariance = ends.mean(axis=1), np.zeros((6, 6))
    for radius in EDGES.radii_px:
        middles, normals, responses = _responses(pairs, estimate, ends, radius)
        offsets = _peak_offsets(responses)
        weights = responses[np.arange(len(ends)), offsets + radius].clip(1e-3) ** 2
        pixels, whiteners = middles + offsets[:, None] * normals, normals[:, :, None] * normals[:, None, :]
        scales = (max(radius / 2, EDGES.tolerance_px),) * 2
        estimate, covariance = refine_absolute_pose(estimate, pixels, points, whiteners, scales, REFINEMENT, weights)
    if len(ends := _visible_edges(model, estimate, height)) < EDGES.min_pieces:
        return None
    responses = maximum_filter1d(_responses(pairs, estimate, ends, EDGES.chance_px)[2], 2 * EDGES.tolerance_px + 1)
    beside = responses[:, abs(np.arange(-EDGES.chance_px, EDGES.chance_px + 1)) > 2 * EDGES.tolerance_px]
    excess = responses[:, EDGES.chance_px] - beside.mean(axis=1)
    return EdgeFit(float(excess.sum() / np.sqrt(responses.var(axis=1).sum() + 1e-9)), estimate, covariance, ends)


def _height_sigma(image: Array, estimate: PoseEstimate, ends: Array) -> float:
    """Estimates the error of the model's heights, in metres, from how far its edges lie from the photo's.

    A flat roof stands for eaves, parapets and ridges. The fit absorbs the part of that error which the buildings in
    view share, so that part is taken to be as large as the one that is left.
    """
    radius = EDGES.radii_px[0]
    middles, normals, responses = _responses(edge_field(image)[..., None].view(np.float32), estimate, ends, radius)
    offsets_px = _peak_offsets(responses)
    by_height = np.einsum("ni,ni->n", normals, estimate.linearize(middles, ends.mean(axis=1))[1][..., 5])
    weights = responses.max(axis=1).clip(1e-3) ** 2
    sigma_px = np.quantile(abs(offsets_px), 0.68, weights=weights, method="inverted_cdf")
    return float(sigma_px / np.sqrt(np.average(by_height**2, weights=weights)))


def _peak_offsets(responses: Array) -> Array:
    """Returns the pixels along each normal to the strongest edge. Of two that are alike, the nearer is taken."""
    radius = responses.shape[1] // 2
    offsets = np.arange(-radius, radius + 1)
    return np.asarray(offsets[(responses * np.exp(-0.5 * (offsets / radius) ** 2)).argmax(axis=1)])


def _visible_edges(model: CityModel, estimate: PoseEstimate, height: float) -> Array:
    """Returns the (N, 2, 3) ends of the pieces of roof edges that are in the frame, and that no building hides."""
    camera = estimate.camera
    ends = model.roof_edges(estimate.center[:2], EDGES.reach * height, EDGES.piece * height)
    offsets = ends - estimate.center
    ends = ends[camera.sees(camera.pixels(offsets @ estimate.rotation.T)).reshape(-1, 2).all(axis=1)]
    offsets, small = ends.mean(axis=1) - estimate.center, camera.resized(camera.width // 3, camera.height // 3)
    depth = model.renderer.render(small, estimate.rotation, estimate.center, ["depth"]).to_host().depth[0]
    furthest = cv2.dilate(np.nan_to_num(depth, nan=1e9), np.ones((3, 3)))
    pixels = np.nan_to_num(small.pixels(offsets @ estimate.rotation.T)).astype(int)
    columns, rows = pixels.clip(0, (small.width - 1, small.height - 1)).T
    return np.asarray(ends[furthest[rows, columns] > np.linalg.norm(offsets, axis=1) - EDGES.hidden_m])


def _responses(pairs: Array, estimate: PoseEstimate, ends: Array, radius: int) -> tuple[Array, Array, Array]:
    """Returns each piece's middle and normal in the photo, and the mean strength of the edges that are parallel to it,
    at each pixel along that normal.
    """
    pixels = np.nan_to_num(estimate.camera.pixels((ends - estimate.center) @ estimate.rotation.T)) @ (1, 1j)
    first, last = pixels.reshape(-1, 2).T
    normals = 1j * np.exp(1j * np.angle(last - first))
    along = first[:, None] + (last - first)[:, None] * (np.arange(EDGES.samples) + 0.5) / EDGES.samples
    spots = along[:, None] + normals[:, None, None] * np.arange(-radius, radius + 1)[:, None] - (0.5 + 0.5j)
    spots = spots.reshape(len(ends), -1).astype(np.complex64)
    found = cv2.remap(pairs, spots.real.copy(), spots.imag.copy(), cv2.INTER_LINEAR).view(np.complex64)
    responses = (found.reshape(len(ends), -1, EDGES.samples).mean(axis=2) * normals[:, None].conj() ** 2).real
    middles = (first + last) / 2
    return np.column_stack([middles.real, middles.imag]), np.column_stack([normals.real, normals.imag]), responses


def _is_same_view(a: PoseEstimate, b: PoseEstimate, height: float) -> bool:
    """Two fits of one place may lean differently, but aim at the same spot with the same side up."""
    aims = [each.center + height * each.rotation[2] for each in (a, b)]
    return bool(math.dist(aims[0][:2], aims[1][:2]) < EDGES.same_view * height and a.rotation[0] @ b.rotation[0] > 0.98)
