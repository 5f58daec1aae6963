"""What follows from the objects and the registers: supports, streets, pairs, and the status of each entry.

Triggers note where those change. Whatever changes them calls one of these functions, which work only there.
"""

from urbanloc.ingest.inventory.absence import update_statuses
from urbanloc.ingest.inventory.pairs import update_pairs
from urbanloc.ingest.inventory.supports import update_supports
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.squares import in_blocks, take_stale
from urbanloc.storage.stores import Stores


def follow_objects(db: Database, region_id: int) -> None:
    """For a change to objects alone, such as a review. Lines of sight are left to the next build."""
    with db.transaction():
        update_supports(db, region_id)
        _place_on_streets(db, region_id)
        for changed in update_pairs(db, region_id):
            update_statuses(db, region_id, changed)


def update_inventory(stores: Stores, region: RegionRecord) -> None:
    """For a change to a register, or to the published map."""
    db = stores.db
    with db.transaction():
        update_supports(db, region.id)
        _place_on_streets(db, region.id)
        paired, stale = update_pairs(db, region.id), take_stale(db, region.id, "visibility")
        for squares in stale:
            db.execute("register.forget_visibility", region=region.id, **squares.parameters)
            if entries := db.rows("register.covered_entries", region=region.id, **squares.parameters):
                from urbanloc.ingest.inventory.visibility import store_visibility

                store_visibility(stores, region, entries)
        for changed in in_blocks(index for squares in paired + stale for index in squares.indices):
            update_statuses(db, region.id, changed)


def _place_on_streets(db: Database, region_id: int) -> None:
    stale = take_stale(db, region_id, "streets")
    if stale and db.value("streets.is_needed", region=region_id):
        for squares in stale:
            db.execute("streets.locate", region=region_id, **squares.parameters)
