"""Turns the tiles' candidates into objects with stable ids, inside the transaction that publishes a build."""

from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord

SAME_PLACE_M = 2.0


def publish_objects(db: Database, region: RegionRecord, build_id: int) -> None:
    """Only the tiles that changed and their neighbours are read, and the rows never leave the database."""
    db.execute("publish.prepare")
    if not db.execute("publish.find_affected_tiles", region=region.id).rowcount:
        return
    db.execute("publish.find_claims", region=region.id)
    db.execute("publish.choose_candidates")
    db.execute("publish.inherit_by_detections")
    db.execute("publish.inherit_by_place", region=region.id, radius=SAME_PLACE_M)
    db.execute("publish.write_objects", region=region.id)
    db.execute("publish.retire_objects")
    db.execute("publish.write_sightings")
