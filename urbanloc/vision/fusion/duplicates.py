"""Non-maximum suppression in 3D. A detector may box one object twice: whole and in part, or by two names."""

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.hypotheses import Hypotheses
from urbanloc.vision.fusion.options import DUPLICATES


def find_duplicate_objects(objects: Hypotheses, rays: Array, priors: Array, merit: Array, is_unsure: Array) -> Array:
    """Mask the hypotheses that one of more `merit` explains, because most of their boxes lie on it."""
    count, own, ranges = len(objects), rays[objects.members], objects.ranges(rays)
    size = np.exp(objects.states[:, 3])
    width = np.fmin(groups.quantiles(objects.member_of, own["width"] * ranges, 0.5, count), 3 * size)
    rank = np.argsort(np.lexsort((objects.evidence, merit)))
    worse, better = groups.radius_pairs(objects.positions, objects.positions, DUPLICATES.ghost_radius_m)
    offset = objects.positions[better] - objects.positions[worse]
    is_near = np.linalg.norm(offset, axis=1) < DUPLICATES.radius_m
    same_class = objects.class_id[worse] == objects.class_id[better]
    same_size = np.abs(np.log(size[worse] / size[better])) < np.log(DUPLICATES.max_size_ratio)
    is_outranked = rank[better] > rank[worse]
    on_one_post = same_class & priors["headed"][worse] & (np.hypot(*offset[:, :2].T) < DUPLICATES.lamp_spacing_m)
    duplicate = np.isin(np.arange(count), worse[is_outranked & is_unsure[worse] & on_one_post])
    keep = is_outranked & np.where(same_class, is_near | is_unsure[worse], is_near & same_size)
    worse, better = worse[keep], better[keep]

    pair, member = groups.join(worse, objects.member_of)
    ray, other = own[member], better[pair]
    toward = objects.positions[other] - ray["origin"]
    depth = np.einsum("ni,ni->n", toward, ray["ahead"])
    across, up = (np.abs(np.einsum("ni,ni->n", toward, ray[axis])) for axis in ("right", "up"))
    scale = depth / ranges[member]
    height = np.where(priors["flat"][other], np.abs(ray["ahead"][:, 2]), 1) * (size[other] + size[worse[pair]] * scale)
    covers = across < DUPLICATES.overlap * (width[other] + width[worse[pair]] * scale) / 2
    covers &= (depth > 0) & (up < DUPLICATES.overlap * height / 2)
    # Sure boxes that no photo shows together may be two signs back to back, or one that replaced the other.
    span = rays["view"].max() + 1
    covers &= is_unsure[worse[pair]] | np.isin(other * span + ray["view"], objects.member_of * span + own["view"])
    share = groups.means(pair, covers, 1 / ranges[member], len(worse))
    duplicate[worse[share > 0.5]] = True
    return duplicate
