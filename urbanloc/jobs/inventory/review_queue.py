"""What most needs a person, in order: disagreements with the register, changes, and doubtful objects."""

from collections.abc import Collection
from typing import Any, Literal, get_args

from urbanloc.storage.database import Database, Row, query
from urbanloc.storage.regions import RegionRecord

Kind = Literal[
    "missing",
    "other_class",
    "displaced",
    "not_seen_again",
    "gone",
    "moved",
    "appeared",
    "unverified",
    "uncertain",
    "doubtful",
    "unregistered",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
_PARTS = {
    **dict.fromkeys(("missing", "unverified"), "without_object"),
    **dict.fromkeys(("other_class", "displaced", "uncertain"), "disagreeing"),
    **dict.fromkeys(("gone", "moved", "appeared"), "changes"),
    **{kind: kind for kind in ("not_seen_again", "doubtful", "unregistered")},
}
"""The query that selects each kind."""

DOUBTFUL_CONFIDENCE = 0.75  # The lower half of the confidences that the map accepts, which start at 0.5.


def next_items(
    db: Database, region: RegionRecord, kinds: Collection[Kind], after: tuple[Kind, int], limit: int
) -> list[Row]:
    """Return the items of these kinds that follow the one with the kind and the position `after`."""
    items: list[Row] = []
    for kind in KINDS[KINDS.index(after[0]) :]:
        if kind in kinds and len(items) < limit:
            position = after[1] if kind == after[0] else 0
            page = {"kind": kind, "after": position, "limit": limit - len(items)}
            items += _select(db, region, "page", _PARTS[kind], **page)
    return items


def count_items(db: Database, region: RegionRecord) -> dict[Kind, int]:
    counts = dict(row for part in {*_PARTS.values()} for row in _select(db, region, "counts", part))
    return {kind: counts[kind] for kind in KINDS if kind in counts}


def _select(db: Database, region: RegionRecord, name: str, part: str, **values: Any) -> list[Row]:
    parts = {"shared": query("review_queue.shared"), "part": query(f"review_queue.{part}")}
    statement = query(f"review_queue.{name}").format(**parts)
    return db.rows(statement, region=region.id, name=region.name, doubtful=DOUBTFUL_CONFIDENCE, **values)
