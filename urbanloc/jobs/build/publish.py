"""Turns candidates into objects with stable ids, and logs their changes, in the transaction that publishes a build."""

from urbanloc.ingest.pairing import pair_assets
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord

SAME_PLACE_M, FARTHEST_M = 2.0, 4.0
"""An id is handed on over the first distance, or as far as the second if the sigmas allow."""


def publish_objects(db: Database, region: RegionRecord, build_id: int) -> None:
    """Only the tiles that changed and their neighbours are read, and the rows never leave the database."""
    if not db.value("publish.is_due", region=region.id):
        return
    is_first = db.value("changes.is_first_map", region=region.id)
    db.execute("publish.prepare")
    db.execute("publish.find_affected_tiles", region=region.id)
    db.execute("publish.find_rivals", region=region.id)
    db.execute("publish.choose_candidates")
    db.execute("publish.share_out_detections")
    db.execute("publish.inherit_by_detections")
    while db.execute("publish.inherit_by_place", region=region.id, near=SAME_PLACE_M, farthest=FARTHEST_M).rowcount:
        pass
    db.execute("publish.number_new_objects")
    db.execute("publish.write_objects", region=region.id)
    db.execute("publish.write_sightings")
    db.execute("publish.retire_objects")
    db.execute("changes.retract")
    db.execute("changes.record", region=region.id, build=build_id, is_first=is_first)
    pair_assets(db, region.id)
