"""Rotation and translation averaging, which give initial poses from image pairs alone: three robust linear problems.

Directions between cameras say nothing of their spacing along a straight street. Depths do: two pairs that see the
same keypoints must agree on how far away those are, which gives the ratio of their baselines.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

from urbanloc.vision.arrays import Array
from urbanloc.vision.geometry import rotate_cameras
from urbanloc.vision.sfm.view_graph import Keypoints, Pair, View


class AveragingOptions(NamedTuple):
    min_parallax: float = 4.0  # In sigmas of a keypoint. With less, its depth is mostly noise.
    min_depths: int = 8  # A pair with fewer keypoints of that parallax has no measurable baseline.
    min_shared: int = 4  # So many common keypoints let a median outvote a false match.
    ratio_sigma: float = 0.1  # Of the logarithm of two baselines' ratio, from one keypoint.
    max_baselines: int = 12  # Of one photo's pairs, to bound the quadratic cost.


OPTIONS = AveragingOptions()


def pair_indices(pairs: Sequence[Pair]) -> tuple[Array, Array]:
    return np.array([pair.first for pair in pairs], int), np.array([pair.second for pair in pairs], int)


def connected_components(count: int, first: Array, second: Array) -> Array:
    graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1])


def rotation_errors(rotations: Array, pairs: Sequence[Pair]) -> Array:
    """Returns each pair's relative rotation residual: (P, 3) rotation vectors in radians in the world's frame."""
    first, second = pair_indices(pairs)
    wanted = np.array([pair.rotation for pair in pairs]) @ rotations[first]
    return np.asarray(Rotation.from_matrix(wanted.transpose(0, 2, 1) @ rotations[second]).as_rotvec())


def average_rotations(count: int, pairs: Sequence[Pair]) -> Array:
    """Returns (count, 3, 3) `cam_from_world` rotations by robust rotation averaging from a maximum spanning tree."""
    first, second = pair_indices(pairs)
    match_counts = np.array([len(pair.matches) for pair in pairs], float)
    tree = csgraph.minimum_spanning_tree(sparse.csr_matrix((1 / match_counts, (first, second)), shape=(count, count)))
    relative = {(pair.first, pair.second): pair.rotation for pair in pairs}
    rotations = np.tile(np.eye(3), (count, 1, 1))
    for root in np.unique(connected_components(count, first, second), return_index=True)[1]:
        order, parents = csgraph.breadth_first_order(tree, root, directed=False)
        for node, parent in zip(order[1:], parents[order[1:]], strict=True):
            step = relative[parent, node] if (parent, node) in relative else relative[node, parent].T
            rotations[node] = step @ rotations[parent]
    for _ in range(3):
        errors = rotation_errors(rotations, pairs)
        rotations = rotate_cameras(rotations, _solve_irls(count, first, second, errors, match_counts, np.radians(1)))
    return rotations


def average_centers(
    rotations: Array, pairs: Sequence[Pair], views: Sequence[View], keypoints: Sequence[Keypoints]
) -> tuple[list[Pair], Array]:
    """Returns the pairs that have parallax, and (I, 3) camera centres at any scale, by translation averaging."""
    kept: list[Pair] = []
    depths = defaultdict(list)
    for pair in pairs:
        ends = (pair.first, pair.second)
        if found := _log_depths(pair, *(keypoints[end] for end in ends)):
            for end, seen in zip(ends, found, strict=True):
                depths[end].append((len(kept), *seen))
            kept.append(pair)
    if not kept:
        return [], np.zeros((len(views), 3))
    directions = np.array([pair.direction @ rotations[pair.second] for pair in kept])
    match_counts = np.array([len(pair.matches) for pair in kept])

    def solve(ratios: Array) -> tuple[Array, Array]:
        (first, second), (logs, weights) = ratios[:2].astype(int), ratios[2:]
        tolerances = OPTIONS.ratio_sigma / np.sqrt(weights.clip(max=4))
        lengths = np.exp(_solve_irls(len(kept) + 1, first, second, logs[:, None], weights, tolerances)[:-1, 0])
        weights = match_counts * (np.median(lengths) / lengths).clip(max=3) ** 2
        vectors = lengths[:, None] * directions
        return lengths, _solve_irls(len(views), *pair_indices(kept), vectors, weights, 0.1 * lengths)

    ratios = np.hstack([_baseline_ratios(seen) for seen in depths.values()])
    lengths, centers = solve(ratios)
    # At a sharp turn, no keypoint may be seen both before and after. Each side then takes its scale from GPS.
    rigid = connected_components(len(kept), *ratios[:2, ratios[3] >= OPTIONS.min_shared].astype(int))
    if rigid.max() > 0:
        _, centers = solve(np.hstack([ratios, _lengths_by_gps(rigid, kept, lengths, centers, views)]))
    return kept, centers


def _lengths_by_gps(
    rigid: Array, pairs: Sequence[Pair], lengths: Array, centers: Array, views: Sequence[View]
) -> Array:
    """Rows like those of `_baseline_ratios`, between an imaginary pair of one metre and a pair of each rigid set."""
    ends, rows = np.column_stack(pair_indices(pairs)), []
    fixes = np.array([(*view.position[:2], 0) for view in views])
    for label, pair in enumerate(np.unique(rigid, return_index=True)[1]):
        images = np.unique(ends[rigid == label])
        mine, theirs = (points[images] - points[images].mean(axis=0) for points in (centers, fixes))
        scale = np.linalg.svd(mine.T @ theirs, compute_uv=False).sum() / max((mine**2).sum(), 1e-12) + 1e-9
        sigma = np.mean([views[image].accuracy_m for image in images]) / (scale * np.linalg.norm(mine) + 1e-9)
        rows.append(
            (len(pairs), pair, np.log(scale * lengths[pair]), (OPTIONS.ratio_sigma / np.clip(sigma, 0.05, 10)) ** 2)
        )
    return np.transpose(rows)


def _log_depths(pair: Pair, first: Keypoints, second: Keypoints) -> list[tuple[Array, Array]] | None:
    """Keypoints and their distances from each camera, for a baseline of 1, by the law of sines."""
    at_first = np.arccos((first.rays[pair.matches[:, 0]] @ (pair.direction @ pair.rotation)).clip(-1, 1))
    at_second = np.arccos((second.rays[pair.matches[:, 1]] @ pair.direction).clip(-1, 1))
    parallax = at_second - at_first
    min_parallax = OPTIONS.min_parallax * max(first.noise_rad, second.noise_rad)
    good = (parallax > min_parallax) & (at_first > 0) & (at_second < np.pi)
    if good.sum() < OPTIONS.min_depths:
        return None
    return [
        (pair.matches[good, end], np.log(np.sin(opposite[good]) / np.sin(parallax[good])))
        for end, opposite in enumerate((at_second, at_first))
    ]


def _baseline_ratios(seen: list[tuple[int, Array, Array]]) -> Array:
    """Rows of pair a, pair b, log(baseline b / baseline a) and weight, among the pairs of one photo."""
    seen = sorted(seen, key=lambda entry: -len(entry[1]))
    used = np.unique(np.concatenate([keypoints for _, keypoints, _ in seen]))
    table = np.full((len(seen), len(used)), np.nan, np.float32)
    for row, (_, keypoints, depths) in zip(table, seen, strict=True):
        row[np.searchsorted(used, keypoints)] = depths
    a, b = np.triu_indices(len(seen), 1)
    a, b = a[a < OPTIONS.max_baselines], b[a < OPTIONS.max_baselines]
    differences = np.sort(table[a] - table[b], axis=1)
    shared = np.isfinite(differences).sum(axis=1)
    # Pairs that share no keypoints are held loosely to the same typical depth.
    typical = np.array([np.median(depths) for _, _, depths in seen])
    ratios = np.where(
        shared >= OPTIONS.min_shared, differences[np.arange(len(a)), shared // 2], typical[a] - typical[b]
    )
    numbers = np.array([number for number, _, _ in seen])
    return np.array([numbers[a], numbers[b], ratios, np.where(shared >= OPTIONS.min_shared, shared, 1e-3)])


def _solve_irls(
    count: int, first: Array, second: Array, differences: Array, weights: Array, tolerance: float | Array
) -> Array:
    """Fits `values[second] - values[first]` to `differences` by iteratively reweighted least squares."""
    if not len(first):
        return np.zeros((count, differences.shape[1]))
    rows = np.arange(len(first))
    signs = np.repeat([-1.0, 1.0], len(first))
    incidence = sparse.csr_array((signs, (np.tile(rows, 2), np.r_[first, second])), shape=(len(first), count))
    roots = np.zeros(count)
    roots[np.unique(connected_components(count, first, second), return_index=True)[1]] = weights.max()
    robust = np.ones(len(first))
    for iteration in range(12):
        weighted = incidence.T * (weights * robust)
        normal = (weighted @ incidence + sparse.diags_array(roots)).tocsc()
        values = splu(normal, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0).solve(weighted @ differences)
        residual = np.linalg.norm(incidence @ values - differences, axis=1) / tolerance
        # Least absolute errors first, which has one minimum; then a loss that lets go of outliers.
        robust = 1 / np.hypot(0.1, residual) if iteration < 7 else 1 / (1 + residual**2) ** 2 + 1e-6
    return np.asarray(values)
