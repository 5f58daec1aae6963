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

DOUBTFUL_CONFIDENCE = 0.75  # The lower half of the confidences that the map accepts, which start at 0.5.


def next_items(
    db: Database, region: RegionRecord, kinds: Collection[Kind], after: tuple[Kind, int], limit: int
) -> list[Row]:
    """Return the items of these kinds that follow the one with the kind and the position `after`."""
    page = query("review_queue.page").format(items=query("review_queue.items"))
    items: list[Row] = []
    for kind in KINDS[KINDS.index(after[0]) :]:
        if kind in kinds and len(items) < limit:
            position = after[1] if kind == after[0] else 0
            items += db.rows(page, kind=kind, after=position, limit=limit - len(items), **_scope(region))
    return items


def count_items(db: Database, region: RegionRecord) -> dict[Kind, int]:
    counts = dict(db.rows(query("review_queue.counts").format(items=query("review_queue.items")), **_scope(region)))
    return {kind: counts[kind] for kind in KINDS if kind in counts}


def _scope(region: RegionRecord) -> dict[str, Any]:
    return {"region": region.id, "name": region.name, "doubtful": DOUBTFUL_CONFIDENCE}
