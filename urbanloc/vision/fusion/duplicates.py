"""Non-maximum suppression in 3D. A detector may box one object twice: whole and in part, or by two names."""

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.hypotheses import Hypotheses
from urbanloc.vision.fusion.options import APPEARANCE, DUPLICATES


def find_duplicate_objects(objects: Hypotheses, rays: Array, priors: Array, scores: Array, log_odds: Array) -> Array:
    """Mask the hypotheses that a better one explains. Each has its detector's `scores` and its `log_odds`."""
    merit = np.log(objects.evidence.clip(1)) + DUPLICATES.odds_weight * log_odds.clip(None, DUPLICATES.max_log_odds)
    rank = np.argsort(np.argsort(merit, kind="stable"))
    worse, better = groups.radius_pairs(objects.positions, objects.positions, DUPLICATES.ghost_radius_m)
    worse, better = worse[rank[better] > rank[worse]], better[rank[better] > rank[worse]]
    offset, is_unsure = objects.positions[better] - objects.positions[worse], scores < APPEARANCE.sure_score
    is_near = np.linalg.norm(offset, axis=1) < DUPLICATES.radius_m
    same_class = objects.class_id[worse] == objects.class_id[better]
    same_size = np.abs(objects.states[worse, 3] - objects.states[better, 3]) < np.log(DUPLICATES.max_size_ratio)

    on_one_post = same_class & priors["headed"][worse] & (np.hypot(*offset[:, :2].T) < DUPLICATES.lamp_spacing_m)
    # A detector scatters weak boxes around a strong one, and their crops show the same object.
    alike = (
        same_class | priors["faced"][worse] & priors["faced"][better] | priors["flat"][worse] & priors["flat"][better]
    )
    is_echo = alike & is_near & (scores[worse] < DUPLICATES.echo_score_ratio * scores[better])
    duplicate = np.isin(np.arange(len(objects)), worse[is_unsure[worse] & (on_one_post | is_echo)])

    keep = np.where(same_class, is_near | is_unsure[worse], is_near & same_size)
    share = _share_of_boxes_on(objects, rays, priors, worse[keep], better[keep], is_unsure)
    duplicate[worse[keep][share > 0.5]] = True
    return duplicate


def _share_of_boxes_on(
    objects: Hypotheses, rays: Array, priors: Array, worse: Array, better: Array, is_unsure: Array
) -> Array:
    """Return for each pair the share of the `worse` one's boxes that lie on the `better` one. Near ones weigh more."""
    own, ranges, size = rays[objects.members], objects.ranges(rays), np.exp(objects.states[:, 3])
    width = np.fmin(groups.quantiles(objects.member_of, own["width"] * ranges, 0.5, len(objects)), 3 * size)
    pair, member = groups.join(worse, objects.member_of)
    ray, itself, other = own[member], worse[pair], better[pair]
    toward = objects.positions[other] - ray["origin"]
    depth, across, up = (np.einsum("ni,ni->n", toward, ray[axis]) for axis in ("ahead", "right", "up"))
    scale = depth / ranges[member]
    height = np.where(priors["flat"][other], np.abs(ray["ahead"][:, 2]), 1) * (size[other] + size[itself] * scale)
    covers = np.abs(across) < DUPLICATES.overlap * (width[other] + width[itself] * scale) / 2
    covers &= (depth > 0) & (np.abs(up) < DUPLICATES.overlap * height / 2)
    # Boxes that no photo shows together may be two signs back to back, or one that replaced the other.
    span = rays["view"].max() + 1
    is_together = np.isin(other * span + ray["view"], objects.member_of * span + own["view"])
    is_far = np.linalg.norm(objects.positions[other] - objects.positions[itself], axis=1) > DUPLICATES.radius_m
    covers &= is_together | is_unsure[itself] & is_far | (objects.ray_counts[itself] == 1)
    return groups.means(pair, covers, 1 / ranges[member], len(worse))
