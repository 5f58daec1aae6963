"""Data association: hypotheses are proposed from pairs of rays, grown by their inliers, and selected greedily."""

import math

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array, compiled
from urbanloc.vision.fusion.drives import APART_M
from urbanloc.vision.fusion.model import MAX_RANGE_M, MIN_RANGE_M, UNKNOWN, dot, log_ratio, occam_penalty, triangulate
from urbanloc.vision.fusion.options import TRACKING

_PARTNER_VIEWS = 10  # A ray is paired only with those of its nearest views, which bounds the proposals.


def find_tracks(rays: Array, free: Array, places: Array, prices: Array | None = None) -> tuple[Array, Array]:
    """Return each ray's track (or -1) and the tracks' states (T, 4). Views are searched if their `places` are near.

    A proposal is accepted when it is the best for every one of its rays, and the rest try again without those. It pays
    the `prices` of its rays out of its evidence, as in an auction.
    """
    prices = np.zeros(len(rays)) if prices is None else prices
    assignment, states = np.full(len(rays), -1), np.zeros((0, 4))
    pool = np.flatnonzero(free)
    pool = pool[np.lexsort((rays["view"][pool], rays["class_id"][pool]))]
    for _ in range(TRACKING.max_rounds):
        if not len(pool):
            break
        class_id, view = rays["class_id"][pool], rays["view"][pool]
        starts = np.flatnonzero((np.diff(class_id, prepend=-1) != 0) | (np.diff(view, prepend=-1) != 0))
        bundles = np.column_stack([places[view[starts]], class_id[starts] * APART_M])
        nearby = KDTree(bundles).query(bundles, TRACKING.nearby_views, distance_upper_bound=MAX_RANGE_M)[1]
        choice = np.full(len(pool), -1)
        size = np.zeros(len(pool), np.int64)
        evidence = np.full(len(pool), TRACKING.min_evidence)
        proposed = np.empty((len(pool), 4))
        _propose(rays[pool], prices[pool], np.append(starts, [len(pool)] * 2), nearby, choice, size, evidence, proposed)
        _, first, proposal, votes = np.unique(choice, return_index=True, return_inverse=True, return_counts=True)
        accepted = votes[proposal] == size
        assignment[pool[accepted]] = len(states) + proposal[accepted]
        states = np.concatenate([states, proposed[first]])
        pool = pool[~accepted & (choice >= 0)]
    return assignment, states


@compiled
def _propose(
    rays: Array, prices: Array, starts: Array, nearby: Array, choice: Array, size: Array, evidence: Array, states: Array
) -> None:
    """Record for each ray the best proposal that holds it. A bundle is the rays of one class in one view."""
    state, system, members, number = np.empty(4), np.empty((4, 5)), np.empty(nearby.shape[1], np.int64), 0
    for bundle in range(len(nearby)):
        for a in range(starts[bundle], starts[bundle + 1]):
            for partner in nearby[bundle, :_PARTNER_VIEWS]:
                for b in range(starts[partner], starts[partner + 1]):
                    known = choice[a] >= 0 and choice[a] == choice[b]
                    if known or (partner == bundle and a != b) or not _triangulate_pair(rays[a], rays[b], state):
                        continue
                    members[0], members[1], label = a, b, rays[a]["label"]
                    count = 1 if a == b else 2
                    triangulate(rays, members[:count], state, system, np.int64(2))
                    if (
                        min(log_ratio(rays[a], state, label) - prices[a], log_ratio(rays[b], state, label) - prices[b])
                        <= 0
                    ):
                        continue
                    count, total = _grow(rays, prices, starts, nearby[bundle], label, members, count, state, system)
                    number += 1
                    for member in members[:count]:
                        if count > 1 and total > evidence[member]:
                            choice[member], size[member], evidence[member] = number, count, total
                            for i in range(4):
                                states[member, i] = state[i]


@compiled
def _triangulate_pair(a: Array, b: Array, state: Array) -> bool:
    """Put `state` on ray `a`, at the range that best suits ray `b`'s direction and size. Alone, `a` needs a range."""
    baseline = (a["origin"][0] - b["origin"][0], a["origin"][1] - b["origin"][1], a["origin"][2] - b["origin"][2])
    ahead = (a["ahead"][0], a["ahead"][1], a["ahead"][2])
    if a["view"] == b["view"]:
        if a["range_sigma"] >= UNKNOWN:
            return False
        distance = math.exp(a["log_range"])
    else:
        scale = math.exp(a["log_size"] - b["log_size"])
        jacobian = (dot(b["right"], ahead), dot(b["up"], ahead), dot(b["ahead"], ahead) - scale)
        residuals = (dot(b["right"], baseline), dot(b["up"], baseline), dot(b["ahead"], baseline))
        sigmas = (b["right_rad"], b["up_rad"], max(a["size_sigma"], b["size_sigma"]) * scale)
        hessian = descent = 0.0
        for i in range(3):
            hessian += (jacobian[i] / sigmas[i]) ** 2
            descent -= jacobian[i] * residuals[i] / sigmas[i] ** 2
        distance = descent / hessian
    if not MIN_RANGE_M < distance < MAX_RANGE_M:
        return False
    for i in range(3):
        state[i] = a["origin"][i] + distance * ahead[i]
    state[3] = a["log_size"] + math.log(distance)
    return log_ratio(b, state, int(b["label"])) > -UNKNOWN


@compiled
def _grow(
    rays: Array,
    prices: Array,
    starts: Array,
    bundles: Array,
    label: int,
    members: Array,
    count: int,
    state: Array,
    system: Array,
) -> tuple[int, float]:
    """Take each bundle's best inlier and triangulate again, while that finds more. Return their count and evidence."""
    for attempt in range(5):
        before, count, total = count, 0, 0.0
        for bundle in bundles:
            best = 0.0
            for index in range(starts[bundle], starts[bundle + 1]):
                value = log_ratio(rays[index], state, label) - prices[index]
                if value > best:
                    best, members[count] = value, index
            if best > 0:
                count, total = count + 1, total + best
        if count <= before or attempt == 4:
            break
        triangulate(rays, members[:count], state, system, np.int64(2))
    return count, total - occam_penalty(rays, members[:count], state, system) if count else 0.0
