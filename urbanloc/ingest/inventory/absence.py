"""Decides whether an entry that has no object is `missing`, or says why that cannot be told."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from urbanloc.storage.database import Database, Row
from urbanloc.storage.squares import SIDE_M, Squares


@dataclass(frozen=True)
class AbsenceOptions:
    rings: int = 3  # Recall is measured within this many squares, where the light, the camera and the assets are alike.
    min_recall: float = 0.8  # Below this, an entry with no object is more often undetected than absent.
    model_prior: tuple[int, int] = (1, 1)  # Hits and misses of a beta prior. A detector has to prove itself.
    label_prior: tuple[int, int] = (8, 1)  # Labels that a source gave are trusted until the register shows otherwise.


ABSENCE = AbsenceOptions()


def update_statuses(db: Database, region_id: int, changed: Squares) -> None:
    inner, outer, radius = changed.dilated(ABSENCE.rings), changed.dilated(2 * ABSENCE.rings), ABSENCE.rings * SIDE_M
    alike = defaultdict(list)
    for entry in db.rows("register.evidence", region=region_id, radius=radius, **outer.parameters):
        alike[entry.register, entry.kind].append(entry)
    updates = [
        (entry.id, *verdict)
        for entries in alike.values()
        for entry, found, tried in _count_neighbours(entries, inner, radius)
        if (verdict := _judge(entry, found, tried)) != (entry.status, entry.reason)
    ]
    if updates:
        ids, statuses, reasons = map(list, zip(*updates, strict=True))
        db.execute("register.write_statuses", ids=ids, statuses=statuses, reasons=reasons)


def _count_neighbours(entries: list[Row], inner: Squares, radius: float) -> Iterator[tuple[Row, int, int]]:
    """Yield each entry with no object, how many others in clear view the map found, and how many there are."""
    if not (unpaired := [entry for entry in entries if entry.pair is None and inner.holds(entry.x, entry.y)]):
        return
    from scipy.spatial import KDTree

    def count(among: list[Row]) -> list[int]:
        tree = KDTree(np.reshape([(entry.x, entry.y) for entry in among], (-1, 2)))
        return list(
            tree.query_ball_point([(entry.x, entry.y) for entry in unpaired], radius, return_length=True).tolist()
        )

    tried = [entry for entry in entries if _tests_detector(entry)]
    found = [entry for entry in tried if entry.pair]
    for entry, hits, tries in zip(unpaired, count(found), count(tried), strict=True):
        yield entry, hits, tries - _tests_detector(entry)


def _tests_detector(entry: Row) -> bool:
    return entry.sight == "clear" and entry.pair != "other_class" and not (entry.has_gone or entry.shares_place)


def _judge(entry: Row, found: int, tried: int) -> tuple[str, str | None]:
    if entry.shares_place:
        return "unverified", "the object in its place is paired with another entry"
    if entry.has_gone:
        return "missing", None
    if entry.sight == "too_small":
        return "not_looked_at", "too few photos show its place from near enough"
    if entry.sight == "hidden":
        return "not_looked_at", "its place is hidden in the photos"
    if entry.has_detections:
        return "unverified", "detections point at its place, but make no object"
    if entry.is_place_uncertain:
        return "unverified", "the positions of the photos are too uncertain"
    if not (entry.is_by_model or entry.is_class_found):
        return "unverified", "nothing of its class was found nearby"
    hits, misses = ABSENCE.model_prior if entry.is_by_model else ABSENCE.label_prior
    if (found + hits) / (tried + hits + misses) < ABSENCE.min_recall:
        return "unverified", f"only {found} of {tried} other entries of its class in clear view nearby were found"
    return "missing", None
