"""Tells a sign's front from its back, and one sign that is seen from both sides from two that stand back to back."""

from dataclasses import dataclass

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.detection.vocabulary import SIGN_BACK
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.drives import Drives
from urbanloc.vision.fusion.extents import estimate_extents
from urbanloc.vision.fusion.hypotheses import Hypotheses
from urbanloc.vision.fusion.inputs import SecondLooks, Views
from urbanloc.vision.fusion.visibility import is_in_frame


@dataclass(frozen=True)
class SideOptions:
    min_log_odds: float = 0.4  # Second looks at small or dark signs score within this of zero, from either side.
    split_log_odds: float = 0.8  # Splitting a sign in two needs a clearer look than telling its front.
    min_cosine: float = 0.5  # A view more than 60 degrees off a plate's normal could be of either side.
    min_views: int = 3  # Fewer boxes from one side may be strays.
    min_passed: int = 5  # It takes this many signs that were passed on both sides to tell whether backs get boxes.
    max_two_sided: float = 0.2  # No larger share of signs has another on its back.


SIDES = SideOptions()


def find_reverse_rays(objects: Hypotheses, rays: Array, priors: Array, is_sign: Array) -> tuple[Array, Array]:
    """Return the normal (H, 2) of each sign, or NaN, and a mask of the `members` that see it from the other side."""
    facing = np.full(len(objects), np.nan)
    if is_sign.any():
        facing[is_sign] = estimate_extents(objects.select(is_sign, rays), rays, priors[is_sign])[3]
    normals = np.column_stack([np.sin(facing), np.cos(facing)])
    return normals, _cosines(normals[objects.member_of], rays["ahead"][objects.members]) > 0


def resolve_sides(
    objects: Hypotheses, rays: Array, views: Views, drives: Drives, priors: Array, is_sign: Array, looks: SecondLooks
) -> tuple[Hypotheses, Array]:
    """Set the `side` of the rays in place, and split each sign that has two fronts.

    Returns the hypotheses, and for each the index of the one that it came from.
    """
    count, members, obj = len(objects), objects.members, objects.member_of
    normals, is_reverse = find_reverse_rays(objects, rays, priors, is_sign)
    side, odds = 2 * obj + is_reverse, np.full(len(rays), np.nan)
    for column in np.flatnonzero(looks.classes == SIGN_BACK):
        odds[looks.detection] = looks.log_odds[:, column]
    nearness = np.isfinite(odds[members]) / objects.ranges(rays) ** 2
    odds = groups.means(side, np.nan_to_num(odds[members]), nearness, 2 * count)
    is_labelled_back = groups.sums(side, rays["side"][members] < 0, 2 * count) > 0
    is_square = np.abs(_cosines(normals[obj], rays["ahead"][members])) > SIDES.min_cosine
    is_seen = groups.sums(side, is_square, 2 * count) >= SIDES.min_views
    is_two_sided = is_seen[::2] & is_seen[1::2]
    was_looked_at = (is_sign & np.isfinite(odds).reshape(-1, 2).any(axis=1))[obj] & ~is_labelled_back[side]
    rays["side"][members[was_looked_at]] = np.where(abs(odds) > SIDES.min_log_odds, -np.sign(odds), 0)[
        side[was_looked_at]
    ]
    if not is_two_sided.any():
        return objects, np.arange(count)

    passed = _was_passed_behind(objects, rays, normals, views, drives)
    has_fronts_only = passed.sum() >= SIDES.min_passed and is_two_sided[passed].mean() <= SIDES.max_two_sided
    is_front = np.where(np.isnan(odds), has_fronts_only, odds < -SIDES.split_log_odds) & ~is_labelled_back
    is_pair = is_two_sided & is_front[::2] & is_front[1::2]
    assignment, moved = np.full(len(rays), -1), is_pair[obj] & is_reverse
    assignment[members[moved]] = (np.cumsum(is_pair) - 1)[obj[moved]]
    return objects.extend(rays, assignment, objects.states[is_pair]), np.append(np.arange(count), np.nonzero(is_pair))


def _was_passed_behind(objects: Hypotheses, rays: Array, normals: Array, views: Views, drives: Drives) -> Array:
    """Mask the plates whose reverse side was in the frame of several views, from as near as they were detected."""
    ranges = groups.quantiles(objects.member_of, objects.ranges(rays), 0.5, len(objects))
    sampled = np.flatnonzero(drives.is_keyframe)
    obj, view = groups.radius_pairs(objects.positions[:, :2], drives.centers[sampled, :2], ranges.max())
    toward = objects.positions[obj] - drives.centers[sampled[view]]
    keep = (np.linalg.norm(toward, axis=1) < ranges[obj]) & (_cosines(normals[obj], toward) > SIDES.min_cosine)
    obj = obj[keep][is_in_frame(views, sampled[view[keep]], toward[keep])]
    return np.bincount(obj, minlength=len(objects)) >= SIDES.min_views


def _cosines(normals: Array, directions: Array) -> Array:
    return np.asarray((normals * directions[:, :2]).sum(axis=1) / np.hypot(*directions[:, :2].T).clip(1e-6))
