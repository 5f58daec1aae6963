"""Pose hypotheses from retrieved references: by nearest neighbours, which is cheap, and then by LighterGlue."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.camera import Camera
from urbanloc.vision.keypoints import Keypoints
from urbanloc.vision.matching import nearest_neighbours
from urbanloc.vision.pose import Lens, estimate_absolute_pose
from urbanloc.vision.street import refinement
from urbanloc.vision.street.features import SFM_FEATURES, XFEAT_FEATURES
from urbanloc.vision.street.landmarks import XFEAT_COLUMNS, Points
from urbanloc.vision.street.patches import Layout
from urbanloc.vision.street.photo import Correspondences, Photo, find_neighbours
from urbanloc.vision.street.refinement import CoarsePose, Registration, refine_pose
from urbanloc.vision.street.retrieval import Candidate, Retrieval, Tile
from urbanloc.vision.street.triangulation import one_to_one


@dataclass(frozen=True)
class SearchOptions:
    clusters: int = 3
    """So many clusters of covisible references are taken from retrieval, and matched by nearest neighbours."""
    cluster_size: int = 4
    building_points: tuple[int, int] = (12_000, 72_000)
    """Two rounds match SfM's features to so many points of the best recognized buildings. This bounds their cost."""
    voting_keypoints: int = 1024
    voted_clusters: int = 2
    """In each round, the matches of so many keypoints vote for references, and so many clusters are tried."""
    vote_ratio: float = 0.8
    """Of the ratio test of a match that votes."""
    min_votes: int = 4
    learned_pairs: int = 2
    """So many references are matched by LighterGlue, which takes most of the time of a refusal."""
    query_keypoints: int = 768
    reference_points: int = 512
    """LighterGlue is given the query's best keypoints, and the reference's points with the longest tracks."""
    max_matches: int = 300
    """RANSAC is given the most distinct of the nearest neighbours, of which the largest share is right."""
    ransac_sigmas: float = 5.0
    """Its threshold is wide, since it knows neither the distortion nor the points' covariances."""
    max_trials: int = 2000
    shared_lens_inliers: float = 0.8
    """The reference's lens must have this share of the inliers of a free one."""
    shared_lens_sigmas: tuple[float, ...] = (0.05, 0.05, 0.05)
    """Of its corrections, as in `Lens`. They are wider than those of EXIF, since the camera may only be similar."""
    rival_keypoints: int = 96
    """So many of a pose's inliers are sought elsewhere."""
    rival_share: float = 0.2
    """A rival pose is refined if it explains this share of them."""
    same_place_m: float = 1.5
    """Points or cameras that are nearer to each other than this are taken for the same."""
    same_pose_m: float = 0.3
    """A coarse pose this near to a refined one is not refined again."""
    sector_overlap: float = 0.25
    """A panorama's sector is matched with this share of each of its neighbours."""


OPTIONS = SearchOptions()


def poses_by_neighbours(photo: Photo, retrieval: Retrieval) -> Iterator[Registration]:
    """Yields a refined pose for each cluster that gives one, with the last of the photo's kinds of features.

    SfM's are distinct enough to be matched to whole buildings, and so find streets that look like many others.
    """
    options, taken = [*photo.features][-1], defaultdict[Tile, set[int]](set)
    retrieved = _clusters(sorted(retrieval.candidates, key=lambda each: -each.priority), OPTIONS.clusters, taken)
    if not options.is_xfeat:
        first, second = (_voted_clusters(photo, retrieval, budget, taken) for budget in OPTIONS.building_points)
        retrieved = chain(first, retrieved, second)
    found_before: list[Registration] = []
    for candidate, points in retrieved:
        points = points[candidate.tile.landmarks.points.is_xfeat[points] == options.is_xfeat]
        near = photo.neighbours(candidate.tile.landmarks.points[points])
        distinct = np.flatnonzero(near.is_distinct)[np.argsort(near.ratios[near.is_distinct], kind="stable")]
        keypoints, found = near.keypoints[distinct], near.points[distinct]
        kept = one_to_one(keypoints, found)[: OPTIONS.max_matches]
        matches = Correspondences(keypoints[kept], points[found[kept]])
        if not (coarse := _estimate_pose_and_lens(photo, candidate, matches)):
            continue
        gaps = (np.linalg.norm(each.estimate.center - coarse.estimate.center) for each in found_before)
        if all(gap > OPTIONS.same_pose_m for gap in gaps) and (refined := refine_pose(photo, coarse, retrieval.tiles)):
            found_before.append(refined)
            yield refined


def poses_by_lighterglue(photo: Photo, retrieval: Retrieval) -> Iterator[Registration]:
    """A reference's keypoints are its points, projected into it, with their mean descriptors."""
    from urbanloc.vision.models.xfeat import lighterglue

    found, candidates = photo.features[XFEAT_FEATURES], sorted(retrieval.candidates, key=lambda each: -each.priority)
    for candidate, _ in _clusters(candidates, OPTIONS.learned_pairs, defaultdict(set)):
        landmarks = candidate.tile.landmarks
        points = landmarks.seen_from(np.array([candidate.reference]))
        if not len(points := points[landmarks.points.is_xfeat[points]]):
            continue
        points = points[np.argsort(-landmarks.track_lengths[points], kind="stable")]
        descriptors = landmarks.points.descriptors[points, :XFEAT_COLUMNS]
        columns, reference = _in_sector(*landmarks.project(candidate.reference, points), descriptors, candidate.sector)
        rows, query = _in_sector(
            photo.lens.stated, photo.pixels[: len(found)], found.descriptors, candidate.query_sector
        )
        (matches,) = lighterglue()([(query[: OPTIONS.query_keypoints], reference[: OPTIONS.reference_points])])
        matched = Correspondences(rows[matches.indices[:, 0]], points[columns[matches.indices[:, 1]]])
        coarse = _estimate_pose_and_lens(photo, candidate, matched)
        if coarse and (refined := refine_pose(photo, coarse, retrieval.tiles)):
            yield refined


def refine_again(photo: Photo, earlier: Registration, tiles: Sequence[Tile]) -> Iterator[Registration]:
    """Yields an earlier pose, refined on more kinds of features, unless they refute it."""
    if registration := refine_pose(photo, earlier.coarse._replace(estimate=earlier.estimate), tiles):
        yield registration


def rivals(best: Registration, retrieval: Retrieval) -> Iterator[Registration]:
    """Yields the poses that the same keypoints give on other points, whatever the prior says.

    Those are found by the descriptors of the map, which tell a look-alike as well by night as by day.
    """
    probes = np.unique(np.linspace(0, len(best.keypoints) - 1, OPTIONS.rival_keypoints).astype(int))
    photo, own, taken = best.photo, best.points[probes], defaultdict[Tile, set[int]](set)
    pools = _building_points(retrieval, OPTIONS.building_points[-1], bool(own.is_xfeat.mean() > 0.5))
    found = {tile: _nearest_elsewhere(own, tile, points) for tile, points in pools.items()}
    highest = np.max([products for _, products in found.values()], axis=0, initial=1)
    voted = _vote({tile: points[products == highest] for tile, (points, products) in found.items()})
    for candidate, points in chain(
        _clusters(voted, OPTIONS.voted_clusters, taken), _clusters(retrieval.candidates, OPTIONS.clusters, taken)
    ):
        nearest, products = _nearest_elsewhere(own, candidate.tile, points)
        matches = Correspondences(best.keypoints[probes][products > 0], nearest[products > 0])
        coarse = _estimate_pose(photo, Lens(best.estimate.camera), candidate.tile, matches, OPTIONS.max_trials // 8)
        if not coarse or len(coarse.inliers.points) < OPTIONS.rival_share * len(probes):
            continue
        moved = replace(best.estimate, rotation=coarse.estimate.rotation, center=coarse.estimate.center)
        is_elsewhere = np.linalg.norm(moved.center - best.estimate.center) > OPTIONS.same_place_m
        if is_elsewhere and (rival := refine_pose(photo, coarse._replace(estimate=moved), retrieval.tiles)):
            yield rival


def _nearest_elsewhere(own: Points, tile: Tile, points: Array) -> tuple[Array, Array]:
    """Returns the most similar of a tile's points that lies apart from each of `own`, and their product or 0."""
    others = tile.landmarks.points
    nearest, products = nearest_neighbours(own.descriptors, others.descriptors[points])
    products[np.linalg.norm(others.xyz[points[nearest]] - own.xyz[:, None], axis=2) < OPTIONS.same_place_m] = 0
    return points[nearest[np.arange(len(own)), products.argmax(axis=1)]], products.max(axis=1)


def _building_points(retrieval: Retrieval, budget: int, is_xfeat: bool) -> dict[Tile, Array]:
    """Returns the points of one kind on the best recognized buildings, up to about so many."""
    found = defaultdict(list)
    for tile, building in retrieval.buildings:
        points = tile.landmarks.on(building)
        if len(points := points[tile.landmarks.points.is_xfeat[points] == is_xfeat]):
            found[tile].append(points)
        if (budget := budget - len(points)) <= 0:
            break
    return {tile: np.concatenate(parts) for tile, parts in found.items()}


def _voted_clusters(
    photo: Photo, retrieval: Retrieval, budget: int, taken: dict[Tile, set[int]]
) -> Iterator[tuple[Candidate, Array]]:
    descriptors, matched = photo.features[SFM_FEATURES].descriptors, {}
    for tile, points in _building_points(retrieval, budget, is_xfeat=False).items():
        voters = descriptors[: OPTIONS.voting_keypoints * photo.layout.sectors]
        near = find_neighbours(
            voters, tile.landmarks.points[points], replace(SFM_FEATURES, max_ratio=OPTIONS.vote_ratio)
        )
        matched[tile] = points[np.unique(near.points[near.is_distinct])]
    yield from _clusters(_vote(matched), OPTIONS.voted_clusters, taken)


def _vote(matched: dict[Tile, Array]) -> list[Candidate]:
    """Returns the references that see the most of the matched points."""
    votes = {tile: tile.landmarks.votes(points) for tile, points in matched.items()}
    candidates = [
        Candidate(tile, reference, counts[reference])
        for tile, counts in votes.items()
        for reference in np.flatnonzero(counts >= OPTIONS.min_votes).tolist()
    ]
    return sorted(candidates, key=lambda candidate: -candidate.similarity)


def _clusters(
    candidates: Iterable[Candidate], count: int, taken: dict[Tile, set[int]]
) -> Iterator[tuple[Candidate, Array]]:
    """Yields the first candidates that are in no cluster taken before, each with the points that its cluster sees."""
    for candidate in islice((each for each in candidates if each.reference not in taken[each.tile]), count):
        landmarks = candidate.tile.landmarks
        cluster = landmarks.covisible(landmarks.seen_from(np.array([candidate.reference])), OPTIONS.cluster_size)
        taken[candidate.tile].update(cluster.tolist())
        if len(cluster):
            yield candidate, landmarks.seen_from(cluster)


def _in_sector(camera: Camera, pixels: Array, descriptors: Array, sector: int) -> tuple[Array, Keypoints]:
    """Returns the indices of the keypoints in one sector of a panorama, or in a whole photo, and those keypoints."""
    sectors, size = Layout.of(camera).sectors, np.array([camera.width, camera.height], float)
    if sectors > 1:
        left = (sector - OPTIONS.sector_overlap) * camera.width / sectors
        pixels = np.column_stack([(pixels[:, 0] - left) % camera.width, pixels[:, 1]])
        size[0] *= (1 + 2 * OPTIONS.sector_overlap) / sectors
        pixels[:, 1] -= camera.lens[3] - size[0] / 2
        size[1] = size[0]
    indices = np.flatnonzero(pixels[:, 0] <= size[0])
    return indices, Keypoints(pixels[indices], descriptors[indices], size)


def _estimate_pose_and_lens(photo: Photo, candidate: Candidate, matches: Correspondences) -> CoarsePose | None:
    """An unknown lens is taken to be the reference's, if the photos have one shape and no other fits clearly better.

    In a view of distant things, a longer lens farther back explains about as many matches as the true one does.
    """
    free = _estimate_pose(photo, photo.lens, candidate.tile, matches)
    stated, landmarks = photo.lens.stated, candidate.tile.landmarks
    if not photo.lens.is_guessed or landmarks.cameras is None:
        return free
    known = landmarks.camera(candidate.reference)
    if known.projection != stated.projection or abs(known.height * stated.width / known.width - stated.height) > 1:
        return free
    lens = Lens(known.resized(stated.width, stated.height), OPTIONS.shared_lens_sigmas)
    shared = _estimate_pose(photo, lens, candidate.tile, matches)
    counts = [len(each.inliers.points) if each else 0 for each in (shared, free)]
    return shared if counts[0] >= OPTIONS.shared_lens_inliers * counts[1] else free


def _estimate_pose(
    photo: Photo, lens: Lens, tile: Tile, matches: Correspondences, max_trials: int = OPTIONS.max_trials
) -> CoarsePose | None:
    pixels, xyz = photo.pixels[matches.keypoints], tile.landmarks.points.xyz[matches.points]
    found = estimate_absolute_pose(lens, pixels, xyz, OPTIONS.ransac_sigmas * photo.noise_px.max(), max_trials)
    if not found or found[1].sum() < refinement.OPTIONS.min_inliers:
        return None
    return CoarsePose(found[0], tile, Correspondences(*(side[found[1]] for side in matches)))
