"""Keeps the tables `pairing` and `asset_shift` in step with the registers and the objects."""

import math
from itertools import groupby

import numpy as np

from urbanloc.storage.database import Database, Row
from urbanloc.storage.squares import Squares, take_stale
from urbanloc.vision.arrays import Array

REACH_RINGS = 2  # An entry's shift depends on the objects within 100 m, and on the entries within 25 m of those.


def update_pairs(db: Database, region_id: int) -> list[Squares]:
    """Pair the entries near what has changed, and return the squares in which that was done."""
    done = []
    for stale in take_stale(db, region_id, "pairing"):
        inner, outer = stale.dilated(REACH_RINGS), stale.dilated(2 * REACH_RINGS)
        entries = db.rows("register.entries", region=region_id, **outer.parameters)
        for register, rows in groupby(entries, lambda entry: entry.register):
            around = list(rows)
            if own := [entry for entry in around if inner.holds(entry.x, entry.y)]:
                db.execute("register.unpair", ids=[entry.id for entry in own])
                objects = db.rows("register.objects", region=region_id, register=register, **outer.parameters)
                _store_shifts(db, own, _pair(db, own, around, objects) if objects else np.full((len(own), 2), np.nan))
        if entries:
            done.append(inner)
    return done


def _pair(db: Database, entries: list[Row], around: list[Row], objects: list[Row]) -> Array:
    """Store the pairs of `entries`, and return their shifts (N, 2), for which all the entries `around` them count."""
    from urbanloc.vision.pairing import Assets, pair
    from urbanloc.vision.register_shift import estimate_shifts

    def as_arrays(rows: list[Row]) -> Assets:
        names = np.array([(row.kind, row.label) for row in rows], object)
        return Assets(np.array([(row.x, row.y) for row in rows]), *names.T)

    ours, nearby, mapped = map(as_arrays, (entries, around, objects))
    sigma = np.array([row.sigma_m for row in objects])
    shifts = estimate_shifts(ours.places, nearby.places, nearby.classes, mapped.places, mapped.classes, sigma)
    if free := [index for index, row in enumerate(objects) if not row.is_taken]:
        within, displaced = np.array([(row.within_m, row.displaced_m) for row in entries]).T
        pairs = pair(ours, Assets(*(column[free] for column in mapped)), within, displaced, sigma[free], shifts)
        register = entries[0].register
        db.copy(
            "pairing",
            (
                {"asset_id": entries[entry].id, "object_id": objects[free[at]].id, "register": register, "status": name}
                for entry, at, name in zip(*(column.tolist() for column in pairs), strict=True)
            ),
        )
    return shifts.offsets


def _store_shifts(db: Database, entries: list[Row], offsets: Array) -> None:
    """Only changes of a decimetre are written, since each one has its entry's lines of sight traced again."""
    offsets, stored = offsets.round(1), np.array([(entry.east_m, entry.north_m) for entry in entries], float)
    (changed,) = np.nonzero(~np.isclose(offsets, stored, equal_nan=True).all(axis=1))
    db.execute("register.forget_shifts", ids=[entries[index].id for index in changed])
    rows = zip(changed, offsets[changed].tolist(), strict=True)
    db.copy(
        "asset_shift",
        ({"asset_id": entries[index].id, "east_m": x, "north_m": y} for index, (x, y) in rows if not math.isnan(x)),
    )
