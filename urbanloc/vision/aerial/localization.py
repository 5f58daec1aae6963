"""Localizes one photo on an orthophoto: retrieval, coarse poses, alignment, verification, and the covariance.

Every search covers the whole map. A prior adds candidates, and says which heading to try first. What it leads to is
verified like any other pose, so a false one only costs time.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol

import numpy as np

from urbanloc.vision import threads
from urbanloc.vision.aerial import retrieval
from urbanloc.vision.aerial.alignment import Aligner, Alignment, Matcher
from urbanloc.vision.aerial.coarse_pose import CoarsePose, estimate_coarse_pose
from urbanloc.vision.aerial.rectification import RectifiedView, add_heading, attitude, rectify
from urbanloc.vision.aerial.relief import Heights, add_relief
from urbanloc.vision.aerial.retrieval import Neighbours, Place
from urbanloc.vision.aerial.verification import Verifier
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL, Camera
from urbanloc.vision.locating import NADIR, Pose, Prior, Refusal
from urbanloc.vision.models.backbone import Backbone
from urbanloc.vision.pose import Lens


class SearchOptions(NamedTuple):
    heading_step_deg: int = 45  # The backbone's features mostly match at half this far from their own heading.
    patches: int = 320  # Of a rectified view. With fewer, a photo of another year has too few windows that match.
    fine_patches: int = 480  # Where a heading is known, or the first search has failed.
    oblique_pitch_deg: float = -48.0  # Views at this pitch and straight down together cover -30 to -90.
    max_nadir_tilt_deg: float = 18.0  # A photo with less tilt matches as if it had none.
    places: int = 20  # That get a coarse pose after each search.
    places_near_prior: int = 4  # That get one besides.
    min_side_px: int = 192  # A narrower photo has too few patches to verify.
    max_sigma_over_range: float = 0.15  # A camera that is known less well is of no use as a geotag.


OPTIONS = SearchOptions()


class Map(Protocol):
    pixel_m: float
    levels: list[int]
    heights: Heights

    def nearest_references(self, codes: Array, prior: Prior | None) -> Neighbours:
        """Finds the references nearest to each code: among all, or those that a camera at the prior may see."""

    def patches_around(self, place: Place) -> tuple[Array, Array]:
        """Returns the (N, D) features and (N, 3) points of the patches that a view of this place may show."""

    def render(self, camera: Camera, rotation: Array, center: Array) -> tuple[Array, Array]: ...


class Candidate(NamedTuple):
    place: Place
    view: RectifiedView
    features: Array


def locate(backbone: Backbone, matcher: Matcher | None, map: Map, image: Array, lens: Lens, prior: Prior) -> Pose:
    """Returns the pose of an (H, W, 3) RGB photo, or raises `Refusal`."""
    if lens.stated.projection == SPHERICAL:
        raise Refusal("it is a panorama")
    if min(image.shape[:2]) < OPTIONS.min_side_px:
        raise Refusal(f"it is under {OPTIONS.min_side_px} pixels across, or over five times as long")
    if image.std(axis=(0, 1)).max() < 1:
        raise Refusal("it is blank")
    aligner = Aligner(image, lens, map.render, map.pixel_m, matcher)
    best = search(backbone, map, aligner, prior)
    refined = aligner.refine(best)
    final = refined or best
    pose = Pose(final.estimate.rotation, final.estimate.center, final.covariance, final.estimate.camera)
    pose = add_relief(pose, final.pose.points, refined.inlier_ratio if refined else 0, map.heights, prior.rotation)
    sigma = np.sqrt(np.trace(pose.covariance[3:, 3:]))
    if not sigma < OPTIONS.max_sigma_over_range * np.median(np.linalg.norm(final.pose.points - pose.center, axis=1)):
        advice = "; give its camera_params in cameras.csv" if lens.sigmas else ""
        raise Refusal(f"its place was found, but that fixes the camera only to {sigma:.0f} m{advice}")
    return pose


def search(backbone: Backbone, map: Map, aligner: Aligner, prior: Prior) -> Alignment:
    """Tries ever less likely attitudes and scales until a pose is verified, or raises `Refusal`."""
    verifier = Verifier(backbone, aligner)
    for rotations, patches in _attempts(prior):
        candidates = retrieve(backbone, map, aligner.image, aligner.lens.stated, rotations, patches, prior)
        verifier.add(coarse_poses(map, candidates))
        with suppress(Refusal):
            return verifier.verified()
    return verifier.verified()


def all_headings(rotation: Array) -> list[Array]:
    return [add_heading(rotation, heading) for heading in range(0, 360, OPTIONS.heading_step_deg)]


def _attempts(prior: Prior) -> Iterator[tuple[list[Array], int]]:
    """Yields the attitudes to rectify the photo with, and how many patches a view has, which sets its scale."""
    likely = add_heading(NADIR, prior.heading_deg or 0) if prior.rotation is None else prior.rotation
    between = add_heading(likely, OPTIONS.heading_step_deg / 2)
    if prior.heading_deg is not None and (prior.accuracy_deg or 0) < OPTIONS.heading_step_deg:
        yield [likely], OPTIONS.fine_patches
    yield all_headings(likely), OPTIONS.patches
    if -likely[2, 2] < np.cos(np.radians(OPTIONS.max_nadir_tilt_deg)):
        yield all_headings(NADIR), OPTIONS.patches
    yield all_headings(between), OPTIONS.fine_patches
    yield all_headings(attitude(0, OPTIONS.oblique_pitch_deg)), OPTIONS.patches
    yield all_headings(likely), OPTIONS.patches // 2


def retrieve(
    backbone: Backbone, map: Map, image: Array, camera: Camera, rotations: list[Array], patches: int, prior: Prior
) -> list[Candidate]:
    """Returns the places that the index suggests, the best first, and then those that the prior does."""

    def describe(rotation: Array) -> tuple[RectifiedView, Array, Array, Array] | None:
        if not (view := rectify(image, camera, rotation, patches)):
            return None
        features = retrieval.centred(backbone.features(view.image, view.mask))
        return view, features, *retrieval.window_codes(features, view.mask, retrieval.OPTIONS.photo_stride)

    if len(rotations) == 1:  # The backbone's own threads then share the work.
        described = [describe(rotations[0])]
    else:
        with threads.spread() as pool:
            described = list(pool.map(describe, rotations))
    anywhere, nearby, claimed = [], [], []
    for view, features, codes, middles in filter(None, described):
        places = retrieval.vote(map.nearest_references(codes, None), middles)
        anywhere += [Candidate(place, view, features) for place in places]
        if prior.xy:
            places = retrieval.vote(map.nearest_references(codes, prior), middles)
            nearby += [Candidate(place, view, features) for place in places]
            claimed += [Candidate(_seen_from(prior.xy, view, level), view, features) for level in map.levels[:3]]
    for candidates in (anywhere, nearby):
        candidates.sort(key=lambda candidate: -candidate.place.votes)
    return anywhere[: OPTIONS.places] + nearby[: OPTIONS.places_near_prior] + claimed


def _seen_from(xy: tuple[float, float], view: RectifiedView, level: int) -> Place:
    """Returns the place that a camera at `xy` sees from the height where the view has the level's scale."""
    return Place(0, level, *(xy + retrieval.patch_m(level) / view.patch_size * np.array(view.middle)).tolist())


def coarse_poses(map: Map, candidates: list[Candidate]) -> list[CoarsePose]:
    """Returns the best supported first."""
    with threads.spread() as pool:
        jobs = [pool.submit(estimate_coarse_pose, *each[1:], *map.patches_around(each.place)) for each in candidates]
        return sorted(filter(None, (job.result() for job in jobs)), key=lambda pose: -len(pose.points))
