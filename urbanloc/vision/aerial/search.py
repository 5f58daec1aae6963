"""From a photo to its pose on an orthophoto, or to a refusal.

Every search covers the whole map. A prior adds candidates, and says which heading to try first. What it leads to is
judged like any other pose, so a false one only costs time.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from urbanloc.vision.aerial import places
from urbanloc.vision.aerial.coarse import Guess, guess_pose
from urbanloc.vision.aerial.looks import Look, attitude, from_above, look_down, turned
from urbanloc.vision.aerial.places import Hits, Place
from urbanloc.vision.aerial.refine import Comparison, Refiner
from urbanloc.vision.aerial.verdict import Contest
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL, Camera
from urbanloc.vision.locating import NADIR, Pose, Prior, Refusal
from urbanloc.vision.models.backbone import PATCH, Backbone

HEADINGS = range(0, 360, 45)
PATCHES = 320
OBLIQUE = attitude(0, -48)
PLACES, PLACES_NEAR_PRIOR = 20, 4
STEEP = 0.95
"""The cosine of a tilt that is as good as straight down."""
MAX_SIGMA_OVER_RANGE = 0.05
MIN_SIDE = 192


class Map(Protocol):
    pixel_m: float
    levels: list[int]

    def resembling(self, codes: Array, prior: Prior | None) -> Hits:
        """The `NEIGHBOURS` nearest references to each code: of all, or of those that a camera at the prior may see."""

    def around(self, place: Place) -> tuple[Array, Array]:
        """The features and the points of the patches that a look at this place may show."""

    def render(self, camera: Camera, rotation: Array, center: Array) -> tuple[Array, Array]: ...


class Candidate(NamedTuple):
    place: Place
    look: Look
    features: Array


def locate(backbone: Backbone, map: Map, image: Array, camera: Camera, camera_source: str, prior: Prior) -> Pose:
    if camera.projection == SPHERICAL:
        raise Refusal("it is a panorama")
    if min(image.shape[:2]) < MIN_SIDE:
        raise Refusal(f"it is under {MIN_SIDE} pixels across, or over five times as long")
    if image.std(axis=(0, 1)).max() < 1:
        raise Refusal("it is blank")
    refiner = Refiner(image, camera, camera_source, map.render, map.pixel_m)
    contest = Contest(backbone, refiner)
    for rotations, patches in _attempts(prior):
        before = contest.best
        contest.enter(rough_poses(map, recognize(backbone, map, image, camera, rotations, patches, prior)))
        if (best := contest.best) and best is not before and not contest.is_clear:
            contest.enter(look_alikes(backbone, map, best.guess))
        if not (doubt := contest.doubt()) or (contest.is_clear and len(rotations) > 1):
            break
    if doubt or not contest.best:
        raise Refusal(doubt)
    return _pose(refiner.polish(contest.best))


def all_round(rotation: Array) -> list[Array]:
    return [turned(rotation, heading) for heading in HEADINGS]


def _attempts(prior: Prior) -> Iterator[tuple[list[Array], int]]:
    """The attitudes to look at the photo with, and how many patches a look has, which sets its scale."""
    likely = all_round(NADIR if prior.rotation is None else prior.rotation)
    if prior.rotation is not None and (prior.accuracy_deg or 0) < HEADINGS.step:
        yield likely[:1], PATCHES
        yield likely[1:], PATCHES
    else:
        yield likely, PATCHES
    if -likely[0][2, 2] < STEEP:
        yield all_round(NADIR), PATCHES
    yield likely, 2 * PATCHES
    yield all_round(OBLIQUE), PATCHES
    yield likely, PATCHES // 2


def recognize(
    backbone: Backbone, map: Map, image: Array, camera: Camera, rotations: list[Array], patches: int, prior: Prior
) -> list[Candidate]:
    """The places that the index suggests, the best first, and then those that the prior does."""
    anywhere, nearby, claimed = [], [], []
    for rotation in rotations:
        if not (look := look_down(image, camera, rotation, patches)):
            continue
        features = places.centred(backbone.features(look.image, look.shown))
        codes, middles = places.view_codes(features, look.shown, places.PHOTO_STRIDE)
        anywhere += [Candidate(at, look, features) for at in places.vote(map.resembling(codes, None), middles)]
        if prior.xy:
            nearby += [Candidate(at, look, features) for at in places.vote(map.resembling(codes, prior), middles)]
            claimed += [Candidate(_seen_from(prior.xy, look, level), look, features) for level in map.levels[:3]]
    for candidates in (anywhere, nearby):
        candidates.sort(key=lambda candidate: -candidate.place.votes)
    return anywhere[:PLACES] + nearby[:PLACES_NEAR_PRIOR] + claimed


def _seen_from(xy: tuple[float, float], look: Look, level: int) -> Place:
    """By a camera at the height where the look has the level's scale."""
    return Place(0, level, *(xy + places.patch_m(level) / look.cell * np.array(look.middle)).tolist())


def rough_poses(map: Map, candidates: list[Candidate]) -> list[Guess]:
    """The best supported first."""
    guesses = (guess_pose(look, features, *map.around(place)) for place, look, features in candidates)
    return sorted(filter(None, guesses), key=lambda guess: -len(guess.points))


def look_alikes(backbone: Backbone, map: Map, pose: Guess) -> list[Guess]:
    """The same pose over each other place that resembles its own. The map finds them better than the photo does."""
    middle, patches = pose.points.mean(axis=0), round(PATCHES**0.5)
    extent = np.ptp(pose.points[:, :2], axis=0).mean()
    side = min((patches * float(places.patch_m(level)) for level in map.levels), key=lambda m: abs(np.log(m / extent)))
    camera, rotation, above = from_above(middle, side, patches * PATCH)
    view, height = map.render(camera, rotation, above)[0][..., :3].copy(), above[2] - middle[2]
    twins = rough_poses(map, recognize(backbone, map, view, camera, all_round(rotation), patches**2, Prior()))
    return [_carried_over(pose, twin, height) for twin in twins]


def _carried_over(pose: Guess, twin: Guess, height: float) -> Guess:
    """Turned and shifted to where `twin` puts the view from so high above the pose's points."""
    middle, twin_middle = pose.points.mean(axis=0), twin.points.mean(axis=0)
    rays = twin.directions(twin.points)
    here, there = rays[:, :2] @ (1, -1j) / rays[:, 2] * height, (twin.points - twin_middle)[:, :2] @ (1, 1j)
    turn = np.angle(np.vdot(here - here.mean(), there), deg=True)
    spin, pivot = NADIR @ turned(NADIR, -turn), middle + np.array([here.mean().real, here.mean().imag, 0])
    center, points = ((own - pivot) @ spin + twin_middle for own in (pose.center, pose.points))
    return Guess(pose.rotation @ spin, center, points)


def _pose(found: Comparison) -> Pose:
    estimate, covariance = found.estimate, found.covariance
    sigma = np.sqrt(np.trace(covariance[3:, 3:]))
    if not sigma < MAX_SIGMA_OVER_RANGE * np.median(np.linalg.norm(found.points - estimate.center, axis=1)):
        advice = "; give its camera_params in cameras.csv" if estimate.lens.sigmas else ""
        raise Refusal(f"its place was found, but that fixes the camera only to {sigma:.0f} m{advice}")
    return Pose(estimate.rotation, estimate.center, covariance, estimate.camera)
