"""Change detection: which hypotheses are real, and which appeared, moved or disappeared between drives."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion import groups
from urbanloc.vision.fusion.drives import APART_M
from urbanloc.vision.fusion.hypotheses import Hypotheses
from urbanloc.vision.fusion.options import CHANGES, VISIBILITY
from urbanloc.vision.fusion.visibility import Visibility

EVENT = np.dtype([("happened", "?"), ("before", "f8"), ("after", "f8")])  # The times are the drives' on either side.

_MONTH_S = 30 * 86400.0

_LIFETIME = np.dtype(
    [("confidence", "f8"), ("since", "f8"), ("until", "f8"), ("appeared", EVENT), ("moved", EVENT), ("gone", EVENT)]
)


@dataclass(frozen=True)
class History:
    accepted: Array  # A mask of the hypotheses. The other arrays have a row for each accepted one.
    events: Array  # These include `confidence`, and the span of its detections: `since` and `until`.
    successor: Array  # The hypothesis that is the same object later on, or -1.
    latest: Array  # The last of its successors, or itself.


class _Absence(NamedTuple):
    """The evidence of the drives before a hypothesis's first sighting, or of those after its last."""

    log_odds: Array
    tempered: Array  # The same log odds, with less weight where misses are no surprise.
    seen: Array
    missed: Array  # The time of the drive nearest to `seen` that missed it.


def detect_changes(objects: Hypotheses, visibility: Visibility, prior: Array, chance: Array, is_low: Array) -> History:
    """Select real objects and date their changes. A vehicle can hide what `is_low`.

    `prior` has the log odds that something is there, and `chance` the probability that it is then of its class.
    """
    count, obj = len(objects), visibility.obj
    best = groups.quantiles(obj, visibility.log_odds, 1, count)[obj]
    detected = (visibility.log_odds > np.minimum(CHANGES.detected_score, best / 2)) | (visibility.log_odds == best)
    first, last = (groups.quantiles(obj[detected], visibility.seconds[detected], end, count) for end in (0, 1))
    last[obj[detected & np.isnan(visibility.seconds)]] = np.nan
    earlier = visibility.seconds < first[obj] - CHANGES.other_day_s
    later = visibility.seconds > last[obj] + CHANGES.other_day_s
    during = ~(earlier | later)
    score = prior + groups.sums(obj, visibility.log_odds * during, count)
    # An object that drives missed while it stood there is easily hidden, and a miss says less of it.
    misses = groups.sums(obj, during & (visibility.log_odds < CHANGES.missed_score), count)
    tries = groups.sums(obj, during, count) + CHANGES.occlusion_prior_drives
    hidden = (misses + CHANGES.occlusion_prior_drives * VISIBILITY.occlusion_rate) / tries
    weights = _independence_weights(visibility, is_low)
    log_odds, tempered = weights * visibility.log_odds, weights * np.maximum(visibility.log_odds, np.log(hidden)[obj])
    backward, forward = (tempered * _reliability_weights(objects, visibility, score > 0, sign) for sign in (-1, 1))
    before = _sum_absence(visibility, log_odds, backward, earlier, first, -1)
    after = _sum_absence(visibility, log_odds, forward, later, last, 1)

    older, newer, is_move = _match_moves(objects, score, before, after)
    life = np.zeros(count, _LIFETIME)
    life["appeared"] = _events(before.tempered <= _change_threshold(first - before.missed), before.missed, first)
    life["gone"] = _events(after.tempered <= _change_threshold(after.missed - last), last, after.missed)
    life["moved"][newer] = _events(is_move, last[older], first[newer])
    successor = np.full(count, -1)
    successor[older] = newer
    has_start, has_end = life["appeared"]["happened"] | np.isin(np.arange(count), newer), life["gone"]["happened"]
    life["since"] = np.where(has_start, first - CHANGES.other_day_s, -np.inf)
    life["until"] = np.where(has_end | (successor >= 0), last + CHANGES.other_day_s, np.inf)

    # From here on, each hypothesis's figures include those of the places where it stood earlier.
    earlier_odds = groups.sums(obj, visibility.log_odds * earlier, count).clip(CHANGES.min_absence_score)
    latest = np.arange(count)
    for link in np.argsort(first[newer], kind="stable"):
        was, now = older[link], newer[link]
        score[now] += score[was]
        earlier_odds[now], life["appeared"][now] = earlier_odds[was], life["appeared"][was]
        latest[latest == was] = now
    life["confidence"] = chance * expit(score + earlier_odds + after.log_odds.clip(CHANGES.min_absence_score))
    accepted = ((life["confidence"] >= 0.5) | has_end & (score + earlier_odds >= 0))[latest]
    number = np.append(np.cumsum(accepted) - 1, -1)
    return History(accepted, life[accepted], number[successor[accepted]], number[latest[accepted]])


def _change_threshold(seconds: Array) -> Array:
    """Return the log odds that show a change between two drives this far apart."""
    suddenness = np.log(_MONTH_S / seconds) / np.log(30)
    return np.asarray(CHANGES.absent_score + CHANGES.sudden_score * suddenness.clip(0, 1))


def _events(happened: Array, before: Array, after: Array) -> Array:
    return np.rec.fromarrays([happened, before, after], EVENT)


def _independence_weights(visibility: Visibility, is_low: Array) -> Array:
    """Weight each row by how little a parked vehicle could explain its miss."""
    order = np.lexsort((visibility.seconds, visibility.obj))
    goes_on = np.diff(visibility.seconds[order], prepend=0) < CHANGES.same_visit_s
    goes_on &= np.diff(visibility.obj[order], prepend=-1) == 0
    visit = np.empty(len(order), int)
    visit[order] = np.cumsum(~goes_on)
    is_repeat = ~groups.is_max(visit, -visibility.log_odds) & is_low[visibility.obj] & (visibility.clear_views <= 0)
    detected, occluded = visibility.log_odds > 0, visibility.clear_views < 0
    return np.select([detected, occluded, is_repeat], [1, 0, CHANGES.same_visit_weight], 1)


def _sum_absence(
    visibility: Visibility, log_odds: Array, tempered: Array, side: Array, seen: Array, sign: int
) -> _Absence:
    """Sum the rows that `side` masks, which are those after `seen` if `sign` is 1, and before it if it is -1."""
    count, obj, silent = len(seen), visibility.obj, side & (log_odds < 0)
    missed = sign * groups.quantiles(obj[silent], sign * visibility.seconds[silent], 0, count)
    return _Absence(groups.sums(obj, log_odds * side, count), groups.sums(obj, tempered * side, count), seen, missed)


def _reliability_weights(objects: Hypotheses, visibility: Visibility, is_real: Array, sign: int) -> Array:
    """Weight each row by whether its drive detected the neighbours that earlier drives did (later ones, for -1)."""
    obj, seconds, detected = visibility.obj, sign * visibility.seconds, visibility.log_odds > CHANGES.detected_score
    known = groups.quantiles(obj[detected], seconds[detected], 0, len(objects))[obj] < seconds - CHANGES.other_day_s
    landmarks = np.flatnonzero(is_real[obj] & known & (detected | visibility.is_near & (visibility.log_odds < 0)))
    places = np.column_stack([objects.positions[obj, :2], visibility.drive * APART_M])
    asked = np.flatnonzero(visibility.log_odds < 0)
    row, landmark = groups.radius_pairs(places[asked], places[landmarks], CHANGES.neighbour_radius_m)
    row, landmark = asked[row], landmarks[landmark]
    hits, tries = (groups.sums(row, (row != landmark) & counts, len(obj)) for counts in (detected[landmark], True))
    return np.where(visibility.is_near & (3 * (hits + 1) >= tries + 1), 1, CHANGES.unreliable_weight)


def _match_moves(objects: Hypotheses, score: Array, before: _Absence, after: _Absence) -> tuple[Array, Array, Array]:
    """Match hypotheses that disappeared with similar ones that appeared later, and say whether each really moved."""
    ended, begun = (np.flatnonzero((side.log_odds < CHANGES.missed_score) & (score > 1)) for side in (after, before))
    older, newer = groups.radius_pairs(objects.positions[ended, :2], objects.positions[begun, :2], CHANGES.max_move_m)
    older, newer = ended[older], begun[newer]
    change = objects.states[newer] - objects.states[older]
    distance = np.hypot(change[:, 0], change[:, 1])
    chi2 = (change[:, 2] / (0.3 + 0.05 * distance)) ** 2 + (change[:, 3] / 0.12) ** 2
    same_class = objects.class_id[older] == objects.class_id[newer]
    labels = (objects.label[older], objects.label[newer])
    other_label = same_class & (labels[0] != labels[1]) & (labels[0] * labels[1] > 0)
    is_move = distance > CHANGES.min_move_m + 2 * np.hypot(objects.sigma_m[older], objects.sigma_m[newer])
    elapsed = before.seen[newer] - after.seen[older]
    possible = (elapsed > CHANGES.other_day_s) & (chi2 < 9) & ~other_label
    # At the same place it is one object that two days' detectors or poses describe differently.
    is_shown = after.tempered[older] + before.tempered[newer] <= _change_threshold(elapsed.clip(1))
    possible &= ~is_move | same_class & is_shown
    older, newer, is_move, cost = (column[possible] for column in (older, newer, is_move, chi2 + distance / 2))
    chosen = groups.match_greedily(older, newer, -cost)
    return older[chosen], newer[chosen], is_move[chosen]
