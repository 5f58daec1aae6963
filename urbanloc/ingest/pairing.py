"""Keeps the table `pairing` true. Whatever changes a register or the published objects calls `pair_assets`."""

import numpy as np

from urbanloc.geo.tiles import Bounds
from urbanloc.ingest.inventory.supports import update_supports
from urbanloc.ingest.options import MAX_DISPLACED_M
from urbanloc.storage.database import Database, Row
from urbanloc.storage.squares import take_stale

EVERYWHERE = Bounds(-1e9, -1e9, 1e9, 1e9)


def pair_assets(db: Database, region_id: int, around: tuple[float, float] | None = None) -> None:
    """Pair the region's registers with its objects anew: everywhere, or only near a place that changed."""
    with db.transaction():
        update_supports(db, region_id)
        take_stale(db, region_id, "pairing")
        for (register,) in db.rows("assets.registers", region=region_id):
            scope = {"region": region_id, "register": register}
            inner, outer = (_window(around, steps * MAX_DISPLACED_M)._asdict() for steps in (2, 3))
            db.execute("assets.unpair", **scope, **inner)
            entries = db.rows("assets.entries", **scope, **inner)
            if entries and (objects := db.rows("assets.free_objects", **scope, **outer)):
                _store_pairs(db, register, entries, objects)


def _window(center: tuple[float, float] | None, reach: float) -> Bounds:
    return Bounds(center[0] - reach, center[1] - reach, center[0] + reach, center[1] + reach) if center else EVERYWHERE


def _store_pairs(db: Database, register: str, entries: list[Row], objects: list[Row]) -> None:
    from urbanloc.vision.pairing import Assets, pair

    def things(rows: list[Row]) -> Assets:
        names = np.array([(row.kind, row.label) for row in rows], object)
        return Assets(np.array([(row.x, row.y) for row in rows]), *names.T)

    within, displaced = np.array([(row.within_m, row.displaced_m) for row in entries]).T
    pairs = pair(things(entries), things(objects), within, displaced, np.array([row.sigma_m for row in objects]))
    db.copy(
        "pairing",
        (
            {"asset_id": entries[entry].id, "object_id": objects[found].id, "register": register, "status": status}
            for status, chosen in pairs.items()
            for entry, found in chosen
        ),
    )
