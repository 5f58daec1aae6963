"""Hypothesis verification: how likely a pose is to be right, by two logistic regressions on its inliers.

One asks whether the matches are more than chance gives. The other asks whether they are of the whole view, since a
poster of a mapped place matches as well as the place does. `python -m benchmarks.street_acceptance fit` fits both.
"""

import math
from dataclasses import dataclass

import numpy as np

from urbanloc.vision.acceptance import Acceptance, Evidence
from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import PERSPECTIVE
from urbanloc.vision.street.outline import outline_strength
from urbanloc.vision.street.refinement import Registration
from urbanloc.vision.street.vectors import unit

PLACE = Acceptance(
    -2.12,
    {
        "distinct": 1.98,
        "without_xfeat": 6.61,
        "coverage": 1.67,
        "extent": 3.07,
        "precision": 2.55,
        "change_of_light": 18.76,
        "local_similarity": 20.78,
        "distinct_spread": 1.55,
    },
)
WHOLE_VIEW = Acceptance(
    7.11,
    {
        "inliers_outside": 0.86,
        "distinct_spread": 0.86,
        "coverage": 4.21,
        "no_outline": 7.0,
        "outside_similarity": 18.83,
        "local_similarity": 41.54,
        "log_zoom": 2.72,
        "without_xfeat": 0.9,
    },
)
USUAL_APPEARANCE = {"change_of_light": 0.27, "outside_similarity": -0.02, "local_similarity": 0.05}
"""Maps of version 0.1 have no pooled patches, so their poses get these usual values of right ones."""


@dataclass(frozen=True)
class VerificationOptions:
    spot_px: int = 4
    """Inliers in one square of this size count once, since SIFT repeats a corner at several scales and angles."""
    poster_shares: tuple[float, float, float] = (0.5, 0.25, 0.1)
    """The largest share of the frame that a poster is taken to cover: in a perspective, fisheye or 360 photo."""
    poster_steps: int = 32
    """Its edges are sought on a grid with so many steps each way."""
    cells: int = 10
    """Inlier coverage is counted on a grid with so many cells each way."""
    min_detail: int = 5
    """A cell should have an inlier if it has so many keypoints, and so many expected points."""
    max_parallax: float = 0.2
    """A point is expected to match if its parallax is under this, or no more than that of most inliers."""
    nearest_references: int = 3
    min_log_zoom: float = -0.3
    """A wide lens explains a shrunk view, as on a poster. Some lenses are truly wide, so this bounds what it costs."""


OPTIONS = VerificationOptions()


def support(registration: Registration, mask: Array | slice = slice(None)) -> int:
    """The number of spots in the photo that have an inlier."""
    return len(np.unique(registration.photo.pixels[registration.keypoints[mask]] // OPTIONS.spot_px @ (1, 2**16)))


def gather_evidence(registration: Registration) -> Evidence:
    """Distinct inliers say the most about the place, since similar facades give hundreds of the others.

    A poster's inliers lie in one rectangle, which has an outline. Outside it, the photo and the map have detail that
    does not match.
    """
    photo, in_view = registration.photo, registration.in_view
    max_parallax = max(OPTIONS.max_parallax, np.quantile(registration.parallax, 0.9))
    keypoints, expected, patches = (
        (positions - (0, photo.layout.top)) / (1, photo.layout.bottom - photo.layout.top)
        for positions in (
            photo.pixels / photo.size,
            in_view.pixels[in_view.parallax <= max_parallax] / photo.size,
            photo.layout.middles(),
        )
    )
    inliers = keypoints[registration.keypoints]
    distinct = inliers[registration.is_distinct]
    projection = photo.lens.stated.projection
    poster_share = OPTIONS.poster_shares[projection]
    rectangle = _densest_rectangle(distinct, poster_share)
    is_hit = _histogram(distinct, OPTIONS.cells) > 0
    is_busy, is_mapped = (_histogram(each, OPTIONS.cells) >= OPTIONS.min_detail for each in (keypoints, expected))
    if projection != PERSPECTIVE:  # Much of so wide a view may be of what the map never saw.
        is_busy &= is_mapped
        keypoints = np.vstack([keypoints[is_busy[_cells(keypoints)]], inliers])
    cells = _cells(patches)
    pixels = photo.pixels[registration.keypoints]
    residuals = registration.estimate.linearize(pixels, registration.points.xyz)[0]
    outline = outline_strength(photo.edges, pixels[registration.is_distinct] / photo.size) if len(distinct) else 0.0
    expected_outside = _is_outside(keypoints, rectangle).mean() * len(distinct)  # If they were spread as keypoints are.
    return {
        "distinct": math.log1p(support(registration, registration.is_distinct)),
        "precision": -math.log(np.median(np.linalg.norm(residuals, axis=1) / photo.noise_px[registration.keypoints])),
        "extent": math.log(is_hit.mean() / (2 * poster_share) + 0.01),
        "coverage": math.log(is_hit.sum() / max((is_hit | is_busy & is_mapped).sum(), 1) + 0.05),
        "inliers_outside": math.log1p(_is_outside(inliers, _densest_rectangle(inliers, poster_share)).sum()),
        "distinct_spread": math.log((_is_outside(distinct, rectangle).sum() + 1) / (expected_outside + 1)),
        "no_outline": -math.sqrt(outline),
        "log_zoom": float(np.clip(registration.estimate.corrections[0], OPTIONS.min_log_zoom, 0)),
        "without_xfeat": float(not in_view.points.is_xfeat.any()),
        **_compare_appearance(registration, is_hit[cells], _is_outside(patches, rectangle) & is_busy[cells]),
    }


def _compare_appearance(registration: Registration, is_hit: Array, is_outside: Array) -> Evidence:
    """Compares the photo's pooled patches with their best matches in the nearest references.

    `change_of_light` is the distance between the two sides' mean patches. It excuses weak matches, as at night.
    `outside_similarity` is how far that of the detail outside the rectangle falls short of the part with inliers.
    `local_similarity` is how much more the part without inliers resembles the nearest references than farther ones.
    """
    photo, recognizer, references = registration.photo, registration.tile.recognizer, registration.references
    if recognizer.regions is None or recognizer.region_references is None:
        return USUAL_APPEARANCE
    distances = np.linalg.norm(recognizer.centers[references] - registration.estimate.center, axis=1)
    references, count = references[np.argsort(distances)], OPTIONS.nearest_references
    near, far = (
        unit(np.vstack([*recognizer.regions[np.isin(recognizer.region_references, some)]]).astype(np.float32))
        for some in (references[:count], references[-count:])
    )
    asked = unit(np.vstack([*photo.layout.regions(photo.patches)]) - recognizer.mean)
    change = np.linalg.norm(asked.mean(axis=0) - np.vstack([near, far]).mean(axis=0))
    hit, missed, outside = np.vstack([*photo.layout.regions(np.column_stack([is_hit, ~is_hit, is_outside]) + 0.01)]).T
    # Centring each side on the part that has inliers takes out the light and the camera.
    origin = np.average(near[(asked @ near.T).argmax(axis=1)], 0, hit)
    asked = unit(asked - np.average(asked, 0, hit))
    to_near, to_far = ((asked @ unit(each - origin).T).max(axis=1) for each in (near, far))
    return {
        "change_of_light": float(change),
        "outside_similarity": min(float(np.average(to_near, 0, outside) - np.average(to_near, 0, hit)), 0),
        "local_similarity": float(np.average(to_near - to_far, 0, missed)),
    }


def _is_outside(positions: Array, rectangle: tuple[Array, Array]) -> Array:
    return np.asarray(((positions < rectangle[0]) | (positions > rectangle[1])).any(axis=1))


def _cells(positions: Array) -> tuple[Array, ...]:
    return tuple((positions * OPTIONS.cells).astype(int).clip(0, OPTIONS.cells - 1).T)


def _histogram(positions: Array, bins: int) -> Array:
    x, y = (positions[((positions >= 0) & (positions < 1)).all(axis=1)] * bins).astype(int).T
    return np.bincount(x * bins + y, minlength=bins**2).reshape(bins, bins)


def _densest_rectangle(positions: Array, share: float) -> tuple[Array, Array]:
    """Returns the corners of the rectangle of this share of the frame that holds the most of these positions."""
    steps = OPTIONS.poster_steps
    sums = np.pad(_histogram(positions, steps).cumsum(axis=0).cumsum(axis=1), (1, 0))
    found = []
    for width in range(round(share * steps), steps + 1):
        height = min(math.ceil(share * steps**2 / width) + 1, steps)
        counts = sums[width:, height:] - sums[:-width, height:] - sums[width:, :-height] + sums[:-width, :-height]
        found.append((counts.max(), *np.unravel_index(counts.argmax(), counts.shape), width, height))
    corner, size = np.reshape(max(found)[1:], (2, 2)) / steps
    return corner, corner + size
