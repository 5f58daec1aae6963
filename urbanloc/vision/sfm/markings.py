"""Matches the road in the photos to an orthophoto, by its markings, patches and covers.

The photos are projected onto the road and averaged into a mosaic. Each square of that is correlated with the
orthophoto, and the matches that are unambiguous and agree with each other become landmarks.
"""

from collections.abc import Callable, Iterator
from itertools import combinations, product
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array
from urbanloc.vision.reconstruction import Reconstruction
from urbanloc.vision.sfm import anchoring, wall_search
from urbanloc.vision.sfm.collocation import IN_PLAN
from urbanloc.vision.sfm.landmarks import LANDMARK, ORTHOPHOTO
from urbanloc.vision.sfm.walls import in_plan


class MarkingOptions(NamedTuple):
    cell_m: float = 0.2  # Of the mosaic, and of most national orthophotos.
    half_width_m: float = 3.5  # Of the road around the cameras' path. Parked cars stand beyond it.
    max_range_m: float = 10.0  # Farther ahead, the road is seen at too flat an angle.
    focal_px: float = 160.0  # Photos are shrunk to this, at which a cell spans a few pixels.
    mounts_m: tuple[float, float] = (0.8, 3.5)  # A camera is between a bicycle's handlebar and a van's roof.
    path_m: float = 2.0  # The points this near a camera in plan, and below it, are on the road.
    min_road_points: int = 12  # Their median height is then good to a few centimetres.
    max_contrast: float = 0.06  # Of the log brightness. Cars and the edges of shadows then count no more than paint.
    square_m: float = 24.0  # It holds several dashes, and is small enough to be rigid.
    min_area_m2: float = 80.0  # Of road in a square.
    step: float = 0.02  # Of heading in radians, and of the log scale. Half of it moves a square's edge by under a cell.
    max_steps: int = 7  # To either side.
    min_correlation: float = 0.12  # An unrelated road seldom has more.
    max_peak_ratio: float = 0.8  # Of the second peak to the first. Lines and evenly spaced dashes fail this.
    peak_m: float = 1.4  # The radius of a peak.
    tolerance_m: float = 0.7  # Of a match from a similarity, which allows for the model's bending.
    min_matches: int = 3  # Any two fit a similarity.
    sigma_m: float = 0.2  # Of a match, along each axis.


OPTIONS = MarkingOptions()


class Orthophoto(NamedTuple):
    contrast: Array  # (H, W) with north up, in cells of `cell_m`, as `local_contrast` gives it.
    corner: complex  # The north west one, as x + yj.
    photo: Callable[[int], Array]  # Decodes the street photo that has this id, as RGB of any size.


def local_contrast(rgb: Array, valid: Array) -> Array:
    """Returns the clipped log brightness over that of the metre around, which neither the light nor a year changes."""
    brightness = np.log(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32) + 20)
    contrast = (brightness - cv2.medianBlur(brightness, 5)).clip(-OPTIONS.max_contrast, OPTIONS.max_contrast)
    return np.asarray(contrast * cv2.erode(valid.astype(np.uint8), np.ones((5, 5), np.uint8)))


def search_landmarks(
    model: Reconstruction, covariances: Array, drives: Array, orthophoto: Orthophoto
) -> tuple[Array, Array] | None:
    """Returns `LANDMARK`s, and the similarity that puts the model on them as the complex pivot, factor and shift.

    `covariances` are those of an `Alignment` of the model, and `drives` numbers each image's drive.
    """
    if np.sqrt(covariances[:, :2, :2].max()) < anchoring.OPTIONS.min_sigma_m:
        return None
    cameras, matches = in_plan(model.centers), []
    for middle, square in _squares(*road_mosaic(model, drives, orthophoto.photo)):
        sigmas = np.sqrt(covariances[np.abs(cameras - middle).argmin()].diagonal()[IN_PLAN])
        if match := _match(square, middle, sigmas, orthophoto):
            matches.append(match)
    if len(matches) < OPTIONS.min_matches:
        return None
    places, targets = np.array(matches).T
    inliers = _consensus(places, targets)
    if inliers.sum() < max(OPTIONS.min_matches, len(matches) / 2):
        return None
    places, targets = places[inliers], targets[inliers]
    arms = places - places.mean()
    factor = np.vdot(arms, targets - targets.mean()) / np.vdot(arms, arms)
    return _landmarks(model, places, targets), np.array([places.mean(), factor, targets.mean() - places.mean()])


def road_mosaic(model: Reconstruction, drives: Array, photo: Callable[[int], Array]) -> tuple[Array, complex]:
    """Returns the road's local contrast from above, with NaN where it was not seen, and its north west corner."""
    reach, cameras = round(OPTIONS.max_range_m / OPTIONS.cell_m), in_plan(model.centers)
    corner = complex(cameras.real.min(), cameras.imag.max()) + (reach + 1) * OPTIONS.cell_m * (-1 + 1j)
    cells = ((cameras - corner) / OPTIONS.cell_m).conj().round()
    sums, weights = np.zeros((2, int(cells.imag.max()) + reach, int(cells.real.max()) + reach), np.float32)
    for drive in np.unique(drives):
        if not (road := _road_surface(model, own := np.flatnonzero(drives == drive))):
            continue
        for image in own.tolist():
            row, column = int(cells[image].imag), int(cells[image].real)
            window = np.s_[row - reach : row + reach, column - reach : column + reach]
            rows, columns = np.mgrid[window] + 0.5
            places = corner + OPTIONS.cell_m * (columns - 1j * rows)
            rgb, valid = _from_above(model, image, photo(int(model.image_ids[image])), places, road)
            weight = valid / np.abs(places - cameras[image]).clip(3) ** 2
            sums[window] += weight * local_contrast(rgb, valid)
            weights[window] += weight
    return np.divide(sums, weights, out=np.full_like(sums, np.nan), where=weights > 0), corner


def _road_surface(model: Reconstruction, images: Array) -> Callable[[Array], Array] | None:
    """The road runs below one drive's cameras, at the depth of the points there. It is NaN away from their path."""
    heights, tree = np.append(model.centers[images, 2], 0), KDTree(model.centers[images, :2])

    def path_heights(places: Array, reach_m: float) -> Array:
        distances, nearest = tree.query(np.stack([places.real, places.imag], -1), 2, distance_upper_bound=2 * reach_m)
        shares = 1 / (distances + 1e-3) + 1e-12
        return np.where(distances[..., 0] < reach_m, (heights[nearest] * shares).sum(-1) / shares.sum(-1), np.nan)

    drops = path_heights(in_plan(model.points), OPTIONS.path_m) - model.points[:, 2]
    drops = drops[(drops > OPTIONS.mounts_m[0]) & (drops < OPTIONS.mounts_m[1])]
    if len(drops) < OPTIONS.min_road_points:
        return None
    mount = np.median(drops)
    return lambda places: path_heights(places, OPTIONS.half_width_m) - mount


def _from_above(
    model: Reconstruction, image: int, rgb: Array, places: Array, road: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """Returns the photo's colours at these places on the road, and the mask of those that it sees."""
    camera = model.camera(image)
    zoom = min(1.0, OPTIONS.focal_px / camera.focal)
    camera = camera.resized(round(camera.width * zoom), round(camera.height * zoom))
    offsets = np.dstack([places.real, places.imag, road(places)]) - model.centers[image]
    pixels = camera.pixels(offsets @ model.rotations[image].T).reshape(*places.shape, 2)
    valid = camera.sees(pixels) & (np.abs(in_plan(offsets)) < OPTIONS.max_range_m)
    small = cv2.blur(cv2.resize(rgb, (camera.width, camera.height), interpolation=cv2.INTER_AREA), (3, 1))
    return cv2.remap(small, np.nan_to_num(pixels - 0.5).astype(np.float32), None, cv2.INTER_LINEAR), valid


def _squares(mosaic: Array, corner: complex) -> Iterator[tuple[complex, Array]]:
    """Yields the middle and the contrast of each square that has enough road."""
    side = round(OPTIONS.square_m / OPTIONS.cell_m)
    mosaic = np.pad(mosaic, ((0, side), (0, side)), constant_values=np.nan)
    for row, column in product(*(range(0, size - side, side) for size in mosaic.shape)):
        square = mosaic[row : row + side, column : column + side]
        if np.isfinite(square).sum() * OPTIONS.cell_m**2 >= OPTIONS.min_area_m2:
            yield corner + OPTIONS.cell_m * complex(column + side / 2, -row - side / 2), square


def _match(square: Array, middle: complex, sigmas: Array, orthophoto: Orthophoto) -> tuple[complex, complex] | None:
    """Searches shift, heading and scale by normalized cross-correlation. `sigmas` are of x, y, log scale and heading.

    Returns the centroid of the square's road, and where that belongs.
    """
    search, side, is_road = wall_search.OPTIONS, len(square), np.isfinite(square)
    reach = round(float(np.clip(search.reach_sigmas * sigmas[:2].max(), *search.reach_m)) / OPTIONS.cell_m)
    centroid = np.argwhere(is_road).mean(axis=0)[::-1]
    start = ((middle - orthophoto.corner) / OPTIONS.cell_m).conjugate() - (side / 2 + reach) * (1 + 1j)
    start, span = complex(round(start.real), round(start.imag)), side + 2 * reach
    window = cv2.warpAffine(orthophoto.contrast, np.array([[1, 0, -start.real], [0, 1, -start.imag]]), (span, span))
    template = np.nan_to_num(square - np.nanmean(square))
    energy = cv2.matchTemplate(window**2, is_road.astype(np.float32), cv2.TM_CCORR)
    if not energy.max() > 0 or not template.any():
        return None
    scores = np.full(energy.shape, -np.inf, np.float32)
    counts = np.round(search.reach_sigmas * sigmas[2:] / OPTIONS.step).clip(0, OPTIONS.max_steps).astype(int)
    for scale, heading in product(*(OPTIONS.step * np.arange(-count, count + 1) for count in counts)):
        warp = cv2.getRotationMatrix2D(centroid.tolist(), np.degrees(heading), np.exp(scale))
        turned = cv2.warpAffine(template, warp, (side, side))
        scores = np.maximum(scores, cv2.matchTemplate(window, turned, cv2.TM_CCORR) / np.linalg.norm(turned))
    # Where the orthophoto is blank, a faint match must not count as a perfect one.
    scores /= np.sqrt(energy.clip(energy.max() / 4))
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    rows, columns = np.indices(scores.shape)
    second = scores[np.hypot(rows - row, columns - column) * OPTIONS.cell_m > OPTIONS.peak_m].max()
    if scores.max() < max(OPTIONS.min_correlation, second / OPTIONS.max_peak_ratio):
        return None
    inside = complex(*centroid) + 0.5 + 0.5j
    place = middle + OPTIONS.cell_m * (inside - side / 2 * (1 + 1j)).conjugate()
    return place, orthophoto.corner + OPTIONS.cell_m * (start + complex(column, row) + inside).conjugate()


def _consensus(places: Array, targets: Array) -> Array:
    """Masks the most matches that one similarity explains, by RANSAC over every pair."""
    a, b = np.array(list(combinations(range(len(places)), 2))).T[..., None]
    predicted = targets[a] + (targets[b] - targets[a]) / (places[b] - places[a]) * (places - places[a])
    inliers = np.abs(predicted - targets) < OPTIONS.tolerance_m
    return np.asarray(inliers[inliers.sum(axis=1).argmax()])


def _landmarks(model: Reconstruction, places: Array, targets: Array) -> Array:
    """A match holds its place in two vertical planes, as the corner of two walls would."""
    landmarks = np.zeros((len(places), 2), LANDMARK)
    images = np.abs(places[:, None] - in_plan(model.centers)).argmin(axis=1)
    arms = places - in_plan(model.centers[images])
    arms = np.column_stack([arms.real, arms.imag, np.full(len(arms), -OPTIONS.mounts_m[0])])
    landmarks["image"], landmarks["point"] = images[:, None], ORTHOPHOTO
    landmarks["arm"] = np.einsum("nij,nj->ni", model.rotations[images], arms)[:, None]
    landmarks["target"] = np.column_stack([targets.real, targets.imag, model.centers[images, 2]])[:, None]
    landmarks["normal"], landmarks["sigma_m"], landmarks["weight"] = np.eye(2, 3), OPTIONS.sigma_m, OPTIONS.sigma_m**-2
    return landmarks.ravel()
