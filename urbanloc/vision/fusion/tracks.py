"""Finds the things that some rays meet at: propose from pairs, grow by the views nearby, and keep the best."""

import math

import numpy as np
from scipy.spatial import KDTree

from urbanloc.vision.arrays import Array, compiled
from urbanloc.vision.fusion.drives import APART_M
from urbanloc.vision.fusion.model import MAX_RANGE_M, MIN_RANGE_M, UNKNOWN, dot, fit, freedom, gain

MIN_EVIDENCE = 1.0
_NEARBY_VIEWS, _PARTNER_VIEWS = 32, 10
_ROUNDS = 8


def find_tracks(rays: Array, free: Array, places: Array, prices: Array | None = None) -> tuple[Array, Array]:
    """For each ray its track or -1, and each track's state. Views are searched if their `places` are near.

    A proposal is accepted when it is the best for every one of its rays. The rest try again without those.
    It pays the `prices` of its rays out of its evidence.
    """
    prices = np.zeros(len(rays)) if prices is None else prices
    owner, states = np.full(len(rays), -1), np.zeros((0, 4))
    pool = np.flatnonzero(free)
    pool = pool[np.lexsort((rays["view"][pool], rays["kind"][pool]))]
    for _ in range(_ROUNDS):
        if not len(pool):
            break
        kind, view = rays["kind"][pool], rays["view"][pool]
        starts = np.flatnonzero((np.diff(kind, prepend=-1) != 0) | (np.diff(view, prepend=-1) != 0))
        bundles = np.column_stack([places[view[starts]], kind[starts] * APART_M])
        nearby = KDTree(bundles).query(bundles, _NEARBY_VIEWS, distance_upper_bound=MAX_RANGE_M)[1]
        choice, size, evidence = np.full(len(pool), -1), np.zeros(len(pool), np.int64), np.full(len(pool), MIN_EVIDENCE)
        proposed = np.empty((len(pool), 4))
        _propose(rays[pool], prices[pool], np.append(starts, [len(pool)] * 2), nearby, choice, size, evidence, proposed)
        _, first, proposal, votes = np.unique(choice, return_index=True, return_inverse=True, return_counts=True)
        accepted = votes[proposal] == size
        owner[pool[accepted]] = len(states) + proposal[accepted]
        states = np.concatenate([states, proposed[first]])
        pool = pool[~accepted & (choice >= 0)]
    return owner, states


@compiled
def _propose(
    rays: Array, prices: Array, starts: Array, nearby: Array, choice: Array, size: Array, evidence: Array, states: Array
) -> None:
    """Leaves for each ray the best proposal that holds it. A bundle is the rays of one class in one view."""
    state, system, members, number = np.empty(4), np.empty((4, 5)), np.empty(nearby.shape[1], np.int64), 0
    for bundle in range(len(nearby)):
        for a in range(starts[bundle], starts[bundle + 1]):
            for partner in nearby[bundle, :_PARTNER_VIEWS]:
                for b in range(starts[partner], starts[partner + 1]):
                    known = choice[a] >= 0 and choice[a] == choice[b]
                    if known or (partner == bundle and a != b) or not _start(rays[a], rays[b], state):
                        continue
                    members[0], members[1], label = a, b, rays[a]["label"]
                    count = 1 if a == b else 2
                    fit(rays, members[:count], state, system, np.int64(2))
                    if min(gain(rays[a], state, label) - prices[a], gain(rays[b], state, label) - prices[b]) <= 0:
                        continue
                    count, total = _grow(rays, prices, starts, nearby[bundle], label, members, count, state, system)
                    number += 1
                    for member in members[:count]:
                        if count > 1 and total > evidence[member]:
                            choice[member], size[member], evidence[member] = number, count, total
                            for i in range(4):
                                states[member, i] = state[i]


@compiled
def _start(a: Array, b: Array, state: Array) -> bool:
    """Put `state` on ray `a`, at the range that best suits ray `b`'s direction and size. Alone, `a` needs a range."""
    base = (a["origin"][0] - b["origin"][0], a["origin"][1] - b["origin"][1], a["origin"][2] - b["origin"][2])
    ahead = (a["ahead"][0], a["ahead"][1], a["ahead"][2])
    if a["view"] == b["view"]:
        if a["range_error"] >= UNKNOWN:
            return False
        distance = math.exp(a["log_range"])
    else:
        scale = math.exp(a["log_size"] - b["log_size"])
        slopes = (dot(b["right"], ahead), dot(b["up"], ahead), dot(b["ahead"], ahead) - scale)
        offsets = (dot(b["right"], base), dot(b["up"], base), dot(b["ahead"], base))
        errors = (b["right_rad"], b["up_rad"], max(a["size_error"], b["size_error"]) * scale)
        curvature = pull = 0.0
        for i in range(3):
            curvature += (slopes[i] / errors[i]) ** 2
            pull -= slopes[i] * offsets[i] / errors[i] ** 2
        distance = pull / curvature
    if not MIN_RANGE_M < distance < MAX_RANGE_M:
        return False
    for i in range(3):
        state[i] = a["origin"][i] + distance * ahead[i]
    state[3] = a["log_size"] + math.log(distance)
    return gain(b, state, int(b["label"])) > -UNKNOWN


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
    """Take each bundle's best ray and fit again, while that finds more. Returns their number and their evidence."""
    for attempt in range(5):
        before, count, total = count, 0, 0.0
        for bundle in bundles:
            best = 0.0
            for index in range(starts[bundle], starts[bundle + 1]):
                value = gain(rays[index], state, label) - prices[index]
                if value > best:
                    best, members[count] = value, index
            if best > 0:
                count, total = count + 1, total + best
        if count <= before or attempt == 4:
            break
        fit(rays, members[:count], state, system, np.int64(2))
    return count, total - freedom(rays, members[:count], state, system) if count else 0.0
