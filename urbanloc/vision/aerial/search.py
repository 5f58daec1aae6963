"""From a photo to its pose on an orthophoto, or to a refusal.

Every search covers the whole map at every heading. A prior only adds candidates, so a false one cannot hide the truth.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from urbanloc.vision.aerial import places
from urbanloc.vision.aerial.backbone import Backbone
from urbanloc.vision.aerial.coarse import Guess, guess_pose
from urbanloc.vision.aerial.looks import NADIR, Look, attitude, look_down, turned
from urbanloc.vision.aerial.places import Hits, Place
from urbanloc.vision.aerial.refine import Comparison, Refiner
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import SPHERICAL, Camera
from urbanloc.vision.locating import Pose, Prior, Refusal

HEADINGS = range(0, 360, 45)
PATCHES, FEW_PATCHES = 320, 160
OBLIQUE = attitude(0, -48)
PLACES, PLACES_NEAR_PRIOR = 12, 3
EXAMINED = 4
RIVAL = 0.6
"""A pose with this share of the best one's support is a rival."""
MAX_SIGMA_OVER_RANGE = 0.05
MIN_SIDE = 192


class Map(Protocol):
    pixel_m: float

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
    for rotation, patches in _attempts(prior):
        guesses = rough_poses(map, recognize(backbone, map, image, camera, rotation, patches, prior))
        if found := _only_answer(refiner, guesses):
            return _pose(refiner.polish(found), camera)
    raise Refusal("no place on the orthophoto matches it")


def _attempts(prior: Prior) -> Iterator[tuple[Array, int]]:
    """The tilt to assume, and the size of the looks. Few patches suit a photo from below the finest references."""
    if prior.rotation is not None and prior.rotation[2, 2] > -0.97:
        yield prior.rotation, PATCHES
    yield NADIR, PATCHES
    yield OBLIQUE, PATCHES
    yield NADIR, FEW_PATCHES


def recognize(
    backbone: Backbone, map: Map, image: Array, camera: Camera, rotation: Array, patches: int, prior: Prior
) -> list[Candidate]:
    """The places that the index suggests, the best first, and then those near the prior."""
    anywhere, nearby = [], []
    for heading in HEADINGS:
        if look := look_down(image, camera, turned(rotation, heading), patches):
            features = places.centred(backbone.features(look.image, look.shown))
            codes, middles = places.view_codes(features, look.shown, places.PHOTO_STRIDE)
            anywhere += [Candidate(at, look, features) for at in places.vote(map.resembling(codes, None), middles)]
            if prior.xy:
                nearby += [Candidate(at, look, features) for at in places.vote(map.resembling(codes, prior), middles)]
    for candidates in (anywhere, nearby):
        candidates.sort(key=lambda candidate: -candidate.place.votes)
    return anywhere[:PLACES] + nearby[:PLACES_NEAR_PRIOR]


def rough_poses(map: Map, candidates: list[Candidate]) -> list[Guess]:
    """The best supported first."""
    guesses = (guess_pose(look, features, *map.around(place)) for place, look, features in candidates)
    return sorted(filter(None, guesses), key=lambda guess: -len(guess.points))


def _only_answer(refiner: Refiner, guesses: list[Guess]) -> Comparison | None:
    answers: list[Comparison] = []
    enough, examined = 0.0, 0
    for guess in guesses:
        if examined == EXAMINED or len(guess.points) < enough:
            break
        if any(guess.agrees_with(answer.guess) for answer in answers):
            continue
        examined += 1
        found = refiner.examine(guess)
        if found and found.is_convincing and not any(found.guess.agrees_with(answer.guess) for answer in answers):
            answers.append(found)
            enough = max(enough, len(guess.points) / 2)
    answers.sort(key=lambda answer: -len(answer.points))
    if len(answers) > 1 and len(answers[1].points) > RIVAL * len(answers[0].points):
        apart = np.linalg.norm(answers[0].guess.center - answers[1].guess.center)
        raise Refusal(f"two poses, {apart:.0f} m apart, match it about equally well")
    return answers[0] if answers else None


def _pose(found: Comparison, stated: Camera) -> Pose:
    estimate, covariance = found.fit.estimate, found.fit.covariance
    sigma = np.sqrt(np.trace(covariance[3:, 3:]))
    if not sigma < MAX_SIGMA_OVER_RANGE * np.median(np.linalg.norm(found.points - estimate.center, axis=1)):
        advice = "; give its camera_params in cameras.csv" if len(estimate.lens) else ""
        raise Refusal(f"its place was found, but that fixes the camera only to {sigma:.0f} m{advice}")
    return Pose(estimate.rotation, estimate.center, covariance, estimate.camera(stated))
