"""Whether a hypothesis is what its detector called it.

Rays that meet show that something is there. They cannot show that it is a sign, because a detector that takes a window
for one does so from every side. So this is judged once, from the best scores, a second look, and the size and height.
"""

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.class_priors import get_class_priors
from urbanloc.vision.fusion.hypotheses import Hypotheses
from urbanloc.vision.fusion.inputs import SecondLooks
from urbanloc.vision.fusion.options import APPEARANCE


def best_scores(objects: Hypotheses, rays: Array) -> Array:
    """Return the mean of each hypothesis's two best scores, or 1 if one of its detections has none."""
    scores = np.nan_to_num(rays["score"][objects.members], nan=2).clip(1e-3)
    best = groups.ranks(objects.member_of, scores) < 2
    return groups.means(objects.member_of, scores, best.astype(float), len(objects)).clip(None, 1)


def choose_views(
    objects: Hypotheses, rays: Array, shape_odds: Array, can_look: Array, is_sign: Array, is_reverse: Array
) -> Array:
    """Return the rays whose crops are worth a second look: the nearest and surest of each doubtful hypothesis.

    Any sign is looked at from both sides, to tell its front. `is_reverse` masks the `members` of one side.
    """
    scores, obj, ranges = best_scores(objects, rays), objects.member_of, objects.ranges(rays)
    is_doubtful = (scores < APPEARANCE.sure_score) | is_sign
    is_doubtful &= _score_odds(scores.clip(None, APPEARANCE.sure_score)) + shape_odds > APPEARANCE.hopeless_score
    own = rays[objects.members]
    usable = is_doubtful[obj] & can_look[objects.members] & (ranges < APPEARANCE.max_look_range_m)
    is_cut = np.isnan(own["width"] + own["height"])
    merit = np.sqrt(own["score"]) / ranges * np.where(is_cut, APPEARANCE.cut_box_merit, 1)
    side = 2 * obj + is_reverse
    return np.asarray(objects.members[usable][groups.ranks(side[usable], merit[usable]) < APPEARANCE.looks])


def choose_lone_boxes(rays: Array, priors: Array, free: Array) -> Array:
    """Return the `free` rays that deserve a second look though they met no other. Photos may be far apart."""
    least = np.where(_is_placed(rays, priors), APPEARANCE.min_placed_score, APPEARANCE.min_lone_score)
    return np.flatnonzero(free & (rays["score"] > least) & (rays["score"] < APPEARANCE.sure_score))


def weigh_rays(rays: Array, classes: Array, tracked_as: Array, looks: SecondLooks) -> None:
    """Let the second look at a box say how likely it is to be clutter, in place."""
    own = rays[looks.detection]
    odds = np.where(tracked_as == own["class_id"][:, None], _by_class(looks, classes), -np.inf).max(axis=1)
    total = _score_odds(own["score"]) + APPEARANCE.look_weight * (odds - APPEARANCE.neutral_look)
    rays["log_prior"][looks.detection] = np.where(
        np.isfinite(odds) & (own["score"] < APPEARANCE.sure_score),
        total.clip(*APPEARANCE.box_log_odds),
        own["log_prior"],
    )


def add_lone_rays(objects: Hypotheses, rays: Array, priors: Array, active: Array) -> Hypotheses:
    """Add a hypothesis for each cover that one photo shows, if the second look confirmed it and the road places it."""
    (lone,) = np.nonzero(active & (objects.assignment < 0) & (rays["log_prior"] > 0) & _is_placed(rays, priors))
    own, assignment = rays[lone], np.full(len(rays), -1)
    assignment[lone] = np.arange(len(lone))
    positions = own["origin"] + own["ahead"] * np.exp(own["log_range"])[:, None]
    return objects.extend(rays, assignment, np.column_stack([positions, own["log_size"] + own["log_range"]]))


def _is_placed(rays: Array, priors: Array) -> Array:
    """Mask the rays of flat objects that meet the road steeply, and at a size that their class may have."""
    own = priors[rays["class_id"]]
    fits = distance_outside(rays["log_size"] + rays["log_range"], np.log(own["size_m"])) == 0
    return np.asarray(own["flat"] & (rays["range_sigma"] < APPEARANCE.max_range_sigma) & fits)


def _by_class(looks: SecondLooks, classes: Array) -> Array:
    """Return the log odds (N, C) of each look for each of the `classes`, with their base rates."""
    offered, column = np.nonzero(classes[:, None] == looks.classes)
    log_odds = np.full((len(looks.detection), len(classes)), -np.inf)
    log_odds[:, offered] = looks.log_odds[:, column]
    return np.asarray(log_odds + get_class_priors(classes)["base_odds"])


def classify(objects: Hypotheses, rays: Array, classes: Array, looks: SecondLooks) -> tuple[Array, Array]:
    """Return each hypothesis's class, among those that its boxes were given, and the log odds of a second look at it.

    The log odds are NaN where there was no second look.
    """
    count, own = len(objects), rays[objects.members]
    votes = np.zeros((count, len(classes)))
    np.add.at(votes, (objects.member_of, own["named_class"]), np.nan_to_num(own["score"], nan=1))
    (rows,) = np.nonzero(objects.assignment[looks.detection] >= 0)
    obj = objects.assignment[looks.detection[rows]]
    nearness = np.linalg.norm(objects.positions[obj] - rays["origin"][looks.detection[rows]], axis=1) ** -2
    mean = groups.means(obj, _by_class(looks, classes)[rows], nearness, count)
    with np.errstate(divide="ignore"):
        by_look = APPEARANCE.vote_weight * np.log(votes) + np.nan_to_num(mean, neginf=-1e3)
    class_id = np.where(best_scores(objects, rays) < APPEARANCE.sure_score, by_look.argmax(axis=1), objects.class_id)
    return class_id, np.where(np.isfinite(odds := mean[np.arange(count), class_id]), odds, np.nan)


def appearance_log_odds(objects: Hypotheses, rays: Array, look_odds: Array, shape_odds: Array) -> Array:
    """Return the log odds that each hypothesis is of its class. They are infinite for labels that have no scores."""
    by_look = APPEARANCE.look_weight * np.nan_to_num(
        look_odds.clip(None, APPEARANCE.max_look) - APPEARANCE.neutral_look
    )
    return np.asarray(_score_odds(best_scores(objects, rays)) + by_look + shape_odds)


def support_log_odds(objects: Hypotheses, approach: Array, by_sfm: Array) -> Array:
    """Return what an unsure hypothesis gains from many boxes that agree, and loses if it is vague or fades up close.

    `approach` is as `unseen_approach` returns it. Only the share of rays that are posed `by_sfm` could place it well.
    """
    agreement = np.log(objects.evidence.clip(*APPEARANCE.evidence_range) / APPEARANCE.usual_evidence)
    fading = np.log((approach / APPEARANCE.usual_approach).clip(1))
    vagueness = by_sfm * np.log1p((objects.sigma_m / APPEARANCE.vague_sigma_m) ** 2)
    return np.asarray(APPEARANCE.evidence_weight * agreement - APPEARANCE.approach_weight * fading - vagueness)


def shape_log_odds(objects: Hypotheses, rays: Array, priors: Array, heights: Array, height_sigmas: Array) -> Array:
    """Return log odds that are zero within the class's ranges of size, width and height, and fall outside them."""
    widths = groups.quantiles(
        objects.member_of, rays["width"][objects.members] * objects.ranges(rays), 0.5, len(objects)
    )
    errors = (
        distance_outside(objects.states[:, 3], np.log(priors["size_m"])) / APPEARANCE.log_size_sigma,
        np.log(np.fmax(widths / priors["max_width_m"], 1)) / APPEARANCE.log_size_sigma,
        distance_outside(heights, priors["above_ground_m"]) / np.sqrt(height_sigmas**2 + objects.covariances[:, 2, 2]),
    )
    return np.asarray(-np.minimum(np.square(errors) / 2, APPEARANCE.max_shape_penalty).sum(axis=0))


def distance_outside(values: Array, limits: Array) -> Array:
    return np.asarray(np.abs(values - values.clip(limits[:, 0], limits[:, 1])))


def _score_odds(scores: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(APPEARANCE.score_weight * np.log(scores / APPEARANCE.even_score) - np.log1p(-scores))
