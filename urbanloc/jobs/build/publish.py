"""Turns candidates into objects with stable ids, and logs their changes, in the transaction that publishes a build."""

from typing import NamedTuple

from urbanloc.jobs.build.additions import follow_poses, inherit_added_ids
from urbanloc.storage.database import Database
from urbanloc.storage.regions import RegionRecord

SAME_PLACE_M, FARTHEST_M = 2.0, 4.0
"""An id is handed on over the first distance, or as far as the second if the sigmas allow."""
MOVED_M = 1.0
"""The view `builds` counts the objects that moved farther, since every new photo moves its objects a little."""
DISPLACED_M = 5.0
"""New photos do not move an object by this much and by three of its sigmas, but wrong positions do."""
SIGHTINGS_AT_ONCE = 200_000


class MapChanges(NamedTuple):
    """Counts of objects. The `merged` are among the `removed`, and the `displaced` among the `moved`."""

    before: int = 0
    added: int = 0
    removed: int = 0
    merged: int = 0
    moved: int = 0
    displaced: int = 0


def publish_objects(db: Database, region: RegionRecord, build_id: int) -> MapChanges:
    """Only the tiles that changed and their neighbours are read, and the rows never leave the database."""
    follow_poses(db, region)
    if not db.value("publish.is_due", region=region.id):
        return MapChanges()
    total = db.value("publish.count_objects", region=region.id)
    is_first = db.value("changes.is_first_map", region=region.id)
    db.execute("publish.prepare")
    db.execute("publish.find_affected_tiles", region=region.id)
    db.execute("publish.remember_objects")
    db.execute("publish.find_rivals", region=region.id)
    db.execute("publish.choose_candidates")
    db.execute("publish.share_out_detections")
    db.execute("publish.settle_unchanged")
    db.execute("publish.find_sightings")
    db.execute("publish.inherit_by_detections", farthest=FARTHEST_M)
    db.execute("publish.analyze_heirs")
    inherit_added_ids(db, region, FARTHEST_M)
    while db.execute("publish.inherit_by_place", region=region.id, near=SAME_PLACE_M, farthest=FARTHEST_M).rowcount:
        pass
    db.execute("publish.number_new_objects")
    db.execute("publish.write_objects", region=region.id)
    db.execute("publish.drop_sightings")
    last = 0
    while last is not None:
        last = db.value("publish.add_sightings", after=last, most=SIGHTINGS_AT_ONCE)
    db.execute("publish.retire_objects")
    db.execute("changes.retract")
    db.execute("changes.record", region=region.id, build=build_id, is_first=is_first)
    db.execute("changes.record_departures", build=build_id, reason="the photos of its place no longer support it")
    return count_changes(db, region, total)


def count_changes(db: Database, region: RegionRecord, before: int) -> MapChanges:
    """Compares the map with the temporary table `earlier`, which holds the objects that may have changed."""
    counts = db.row("publish.count_changes", moved=MOVED_M, displaced=DISPLACED_M)
    added = db.value("publish.count_objects", region=region.id) - before + counts.removed
    return MapChanges(before, added, **counts._asdict())
