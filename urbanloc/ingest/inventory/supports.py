"""Keeps the tables `support` and `mount` in step with the objects, and hands on the ids of supports."""

import math
from collections import Counter, defaultdict
from itertools import product
from typing import Any

import numpy as np

from urbanloc.storage.database import Database, Row, point
from urbanloc.storage.squares import Squares, take_stale

CLASSES = ["pole", "traffic_sign", "traffic_light", "street_light"]
SAME_PLACE_M = 1.0  # A post this near to where another stood is that one, even if all that it carries is new.


def update_supports(db: Database, region_id: int) -> None:
    for stale in take_stale(db, region_id, "supports"):
        _regroup(db, region_id, stale.dilated(1), stale.dilated(2))


def _regroup(db: Database, region_id: int, inner: Squares, outer: Squares) -> None:
    """Rewrite the supports of the `inner` squares. The `outer` ones are read so that no post is cut by an edge."""
    scope = {"region": region_id, **outer.parameters}
    posts, known = _group(db.rows("supports.objects", classes=CLASSES, **scope)), db.rows("supports.known", **scope)
    ids = _inherit_ids(posts, known)
    own = {support.id for support in known if inner.holds(support.x, support.y)}
    written = [index for index, (foot, *_) in enumerate(posts) if inner.holds(foot.x, foot.y) or ids.get(index) in own]
    if new := [index for index in written if index not in ids]:
        ids.update(zip(new, (number for (number,) in db.rows("supports.new_ids", count=len(new))), strict=True))
    if written:
        db.execute("supports.prepare")
        db.copy("incoming_support", ({"id": ids[i], "region_id": region_id} | _describe(posts[i]) for i in written))
        db.execute("supports.write")
    db.execute("supports.retire", ids=list(own - {*ids.values()}))


def _group(objects: list[Row]) -> list[list[Row]]:
    """Return the objects of each post. The first of them marks its foot."""
    if not objects:
        return []
    from urbanloc.vision.supports import group_by_post

    places, classes = np.array([(row.x, row.y) for row in objects]), np.array([row.kind for row in objects])
    feet = group_by_post(places, classes, np.array(list(map(_top_m, objects)), float)).tolist()
    posts = {foot: [objects[foot]] for foot in feet}
    for index, foot in enumerate(feet):
        if index != foot:
            posts[foot].append(objects[index])
    return list(posts.values())


def _inherit_ids(posts: list[list[Row]], known: list[Row]) -> dict[int, int]:
    """Match posts with known supports greedily: by their objects and their place, then by objects, then by place.

    The founder decides between the parts of a post that splits, so undoing a merge gives both their old ids.
    """
    by_id, by_founder, by_place = {support.id: support for support in known}, defaultdict(list), defaultdict(list)
    for support in known:
        by_founder[support.founder_id].append(support.id)
        for cell in product(*({(at + side * SAME_PLACE_M) // 2 for side in (-1, 1)} for at in (support.x, support.y))):
            by_place[cell].append(support.id)
    claims = []
    for index, members in enumerate(posts):
        foot, shared = members[0], Counter(row.support_id for row in members)
        founded = {number for row in members for number in by_founder.get(row.id, ())}
        for number in by_id.keys() & {*shared, *founded, *by_place.get((foot.x // 2, foot.y // 2), ())}:
            distance = math.hypot(by_id[number].x - foot.x, by_id[number].y - foot.y)
            is_near, has_founder, votes = distance <= SAME_PLACE_M, number in founded, shared[number]
            if is_near or has_founder or votes:
                rank = is_near and has_founder, is_near and votes > 0, votes, has_founder, -distance, -number
                claims.append((rank, index, number))
    ids: dict[int, int] = {}
    for _, index, number in sorted(claims, reverse=True):
        if index not in ids and by_id.pop(number, None):
            ids[index] = number
    return ids


def _top_m(row: Row) -> float | None:
    return None if row.above_ground_m is None else float(row.above_ground_m + (row.height_m or 0) / 2)


def _describe(members: list[Row]) -> dict[str, Any]:
    foot, counts = members[0], Counter(row.kind for row in members)
    return {
        "founder_id": min(row.id for row in members),
        "object_ids": [row.id for row in sorted(members, key=lambda row: (-row.alt, row.id))],
        "pole_id": foot.id if foot.kind == "pole" else None,
        "signs": counts["traffic_sign"],
        "lamps": counts["street_light"],
        "traffic_lights": counts["traffic_light"],
        "x": foot.x,
        "y": foot.y,
        "geom": point(foot.lon, foot.lat, foot.alt - (foot.above_ground_m or 0)),
        "sigma_m": foot.sigma_m,
        "height_m": max((round(top, 2) for top in map(_top_m, members) if top is not None), default=None),
    }
