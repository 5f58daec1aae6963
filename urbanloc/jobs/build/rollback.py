"""Returns a region to its inputs and its map as they were before its last refresh, by undoing the journal."""

from dataclasses import dataclass
from datetime import datetime
from graphlib import TopologicalSorter

from psycopg import sql

from urbanloc.errors import BusyError, NotFoundError
from urbanloc.ingest.inventory import update_inventory
from urbanloc.jobs.build.additions import follow_poses
from urbanloc.jobs.build.publish import MapChanges, count_changes
from urbanloc.jobs.build.run import exclusively
from urbanloc.storage import history
from urbanloc.storage.database import Database, Row, query
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores


@dataclass
class RollbackReport:
    restored_to: datetime
    """When the refresh that was undone began."""
    objects: MapChanges


def roll_back(stores: Stores, region: RegionRecord) -> RollbackReport:
    """Reviews and object ids are kept, and so is a source that was ingested by hand since."""
    db = stores.db
    with exclusively(db, region), db.transaction():
        if not db.value("rollback.try_lock", region=region.id):
            raise BusyError(f"A refresh of {region.name} is running. Wait for it, or stop it.")
        if not (target := db.row("rollback.target", region=region.id)):
            raise NotFoundError(
                f"The region {region.name} has no refresh to roll back: none has changed it in the last "
                f"{history.KEPT_DAYS} days, or all were rolled back already."
            )
        where = {"region": region.id, "checkpoint": target.id}
        build_id = db.value("build.start", region=region.id, kind="rollback", inputs=None)
        total = db.value("publish.count_objects", region=region.id)
        db.execute("rollback.gather", **where)
        db.execute("rollback.prepare")
        _undo(db)
        for step in ("withdraw_new_objects", "hand_back_reviews", "keep_results"):
            db.execute(f"rollback.{step}")
        follow_poses(db, region)
        db.execute("changes.record_departures", build=build_id, reason="the refresh that found it was rolled back")
        update_inventory(stores, region)
        changes = count_changes(db, region, total)
        db.execute("rollback.finish", since=target.created_at, **where)
        db.execute("rollback.release_hold", region=region.id)
        db.execute("build.finish", build=build_id, units=None, **changes._asdict())
    return RollbackReport(target.created_at, changes)


def _undo(db: Database) -> None:
    """New rows go first, since an old one may need a unique value that they hold. Parents return before children."""
    tables = {table.name: table for table in db.rows("rollback.tables")}
    graph = {name: {*table.parents.values()} & tables.keys() - {name} for name, table in tables.items()}
    ordered = [tables[name] for name in TopologicalSorter(graph).static_order()]
    for table in reversed(ordered):
        if table.key and table.name != "object":
            db.execute(_statement("delete_new", table))
    for table in ordered:
        if table.key:
            db.execute(_statement("restore_changed", table))
        db.execute(_statement("restore_deleted", table))


def _statement(name: str, table: Row) -> sql.Composed:
    def joined(template: str, names: list[str], separator: str = ", ") -> sql.Composed:
        return sql.SQL(separator).join(sql.SQL(template).format(sql.Identifier(name)) for name in names)

    # Only the key's first column is sure to have a value, and an index serves only `=`.
    same_key = joined("live.{0} = old.{0}", table.key[:1]) + joined(
        " and live.{0} is not distinct from old.{0}", table.key[1:], ""
    )
    # A row's parent may have been removed for good since, with its source.
    exists = sql.SQL("(old.{0} is null or exists (select from {1} parent where parent.id = old.{0}))")
    parents = [exists.format(*map(sql.Identifier, link)) for link in table.parents.items()]
    others = [column for column in table.columns if column not in table.key]
    return query(f"rollback.{name}").format(
        table=sql.Identifier(table.name),
        name=table.name,
        columns=joined("{}", table.columns),
        old_columns=joined("old.{}", table.columns),
        others=joined("{}", others),
        old_others=joined("old.{}", others),
        same_key=same_key if table.key else sql.SQL("false"),
        has_parents=sql.SQL(" and ").join([sql.SQL("true"), *parents]),
    )
