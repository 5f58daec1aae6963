"""Radius queries, vector tiles and pages of features, on a generated map of 5 million objects.

    python -m benchmarks.queries fill [OBJECTS]    fills a workspace under benchmarks/results, and resumes if stopped
    python -m benchmarks.queries [OBJECTS]         fills what is missing, and then measures

The objects thin out from a centre of about 8,700 to the square kilometre, and one in a thousand is reviewed. They are
inserted with every index and trigger in place, from west to east, so that hardly any two neighbours share a page.
The tables are read into the operating system's cache first, as on a server in use. The workspace takes 7 GB.
"""

import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import httpx
import numpy as np
import psycopg

from benchmarks.harness import RESULTS, print_table, step
from tests.platform.http.serving import served
from tests.platform.http.web.places import WEB, counted, read_tile
from urbanloc import Workspace
from urbanloc.ingest.classes import CLASSES
from urbanloc.platform.http.gis.vector_tiles import MAX_ZOOM

LON, LAT = 11.575, 48.137
PIECE = 50_000
PLACES = 12

FILL = """
insert into object (
    region_id, status, class, label, x, y, geom, sigma_m, confidence, width_m, depth_m, height_m, above_ground_m,
    facing, sightings, first_seen, last_seen
)
select
    %(region)s, 'present', class, class, x, y, st_pointz(%(lon)s + x / 74300, %(lat)s + y / 111200, 520, 4326),
    random(), random(), random(), random(), random(), random(), 360 * random(), 3 + n %% 40,
    now() - n * interval '1 s', now()
from (
    select n, class, %(spread)s * ln(u / (1 - u)) as x, %(spread)s * ln(v / (1 - v)) as y
    from (
        select n, (n + 0.5)::float8 / %(total)s as u, 1e-6 + random() * (1 - 2e-6) as v,
            (%(classes)s::text[])[1 + n %% 9] as class
        from generate_series(%(first)s::int, %(last)s) n
    ) drawn
) placed
"""
REVIEW = """
insert into review (object_id, applies_to, action, x, y, geom, sigma_m)
select id, id, (array['confirm', 'reject', 'move'])[1 + id %% 3], x, y, st_translate(geom, 1e-5, 0), 0.5
from object where id > %s and id %% 1000 = 0
"""
PREWARM = """
create extension if not exists pg_prewarm;
select pg_prewarm(oid, 'read') from pg_class
where relname ~ '^(object|cell)(_|$)' and relkind in ('r', 'i') and relnamespace = 'urbanloc'::regnamespace
"""
RADIUS = "select * from objects where st_dwithin(geom::geography, st_point(%s, %s, 4326)::geography, 100)"


def fill(workspace: Workspace, total: int) -> None:
    region = workspace.regions() or [workspace.add_region("city", bbox=(LON - 0.5, LAT - 0.3, LON + 0.5, LAT + 0.3))]
    connection = workspace._session.stores.db.connection
    stored = connection.execute("select count(*) from object").fetchone()[0]
    shared = {"region": region[0]._record.id, "lon": LON, "lat": LAT, "total": total, "classes": list(CLASSES)}
    for first in range(stored, total, PIECE):
        with connection.transaction():
            newest = connection.execute(
                "select coalesce(max(id), 0), setseed(%s) from object", [first / total]
            ).fetchone()
            piece = {"first": first, "last": min(first + PIECE, total) - 1, "spread": spread_m(total)}
            connection.execute(FILL, shared | piece)
            connection.execute(REVIEW, [newest[0]])
        print(f"{piece['last'] + 1:,} objects", file=sys.stderr, flush=True)
    step(f"queries-{total}-vacuumed", lambda: bool(connection.execute("vacuum analyze")))


def spread_m(total: int) -> float:
    return 6000 * (total / 5e6) ** 0.5


def milliseconds(run: Callable[[Any], object], cases: Iterable[Any]) -> dict[str, float]:
    """Each case runs once, so none finds its own rows in PostgreSQL's buffers."""
    times = []
    for case in cases:
        started = time.perf_counter()
        run(case)
        times.append(1000 * (time.perf_counter() - started))
    return {"median ms": float(np.median(times)), "95% ms": float(np.percentile(times, 95)), "slowest ms": max(times)}


def places(total: int, count: int, seed: int) -> list[tuple[float, float]]:
    """The centre, and places around it."""
    offsets = (
        np.random.default_rng(seed).logistic(0, spread_m(total) * 0.7, (count, 2)) * (np.arange(count) > 0)[:, None]
    )
    return [(LON + x / 74300, LAT + y / 111200) for x, y in offsets.tolist()]


def radius(workspace: Workspace, total: int) -> list[dict[str, Any]]:
    with psycopg.connect(workspace.read_only_url(), prepare_threshold=None) as reader:
        reader.execute(RADIUS, (LON + 1e-2, LAT))  # Loads PostGIS.
        found: list[int] = []
        timed = milliseconds(lambda at: found.append(len(reader.execute(RADIUS, at).fetchall())), places(total, 200, 0))
    return [{"queries": len(found), "median rows": int(np.median(found)), "most rows": max(found), **timed}]


def tiles(client: httpx.Client, total: int) -> list[dict[str, Any]]:
    rows = []
    for zoom in range(MAX_ZOOM + 1):
        chosen = list(dict.fromkeys(WEB.tile(*at, zoom) for at in places(total, PLACES, zoom)))
        paths = [f"/tiles/objects/{tile.z}/{tile.x}/{tile.y}.mvt" for tile in chosen]
        timed = milliseconds(lambda path: client.get(path).raise_for_status(), paths)
        centre = read_tile(client, "objects", chosen[0])
        held = {"the centre's tile holds": ", ".join(centre), "standing for": counted(centre)}
        rows.append({"zoom": zoom, "tiles": len(chosen), **timed, **held})
    return rows


def beside_baselines(workspace: Workspace, client: httpx.Client, total: int) -> list[dict[str, Any]]:
    tile, deep = WEB.tile(LON, LAT, 10), total * 4 // 5
    kept: list[int] = []
    runs = {
        "a tile at zoom 10, from kept counts": lambda: counted(read_tile(client, "objects", tile)),
        "the same, counted from the view": lambda: counted(
            read_tile(client, "objects", tile, status=["present", "confirmed"])
        ),
        "the first page of 1,000 features": lambda: page(client, 0),
        f"the page after id {deep:,}": lambda: page(client, deep),
        "its rows, by `order by id limit 1000` in SQL": lambda: len(
            workspace.sql("select id from objects where id > %s order by id limit 1000", [deep])
        ),
    }
    return [
        {"": name, "ms": milliseconds(lambda run: kept.append(run()), [run])["median ms"], "objects": kept[-1]}
        for name, run in runs.items()
    ]


def page(client: httpx.Client, after: int) -> int:
    return client.get("/collections/objects/items", params={"after": after, "limit": 1000}).json()["numberReturned"]


def main() -> None:
    total = next((int(argument) for argument in sys.argv[1:] if argument.isdigit()), 5_000_000)
    home = RESULTS / f"queries-{total}"
    for name in ("URBANLOC_DATABASE_URL", "URBANLOC_STORE"):
        os.environ.pop(name, None)
    with Workspace(home) as workspace:
        fill(workspace, total)
        if "fill" in sys.argv:
            return
        workspace._session.stores.db.connection.execute(PREWARM)
        with served(lambda: Workspace(home)) as client:
            page(client, total // 2), read_tile(client, "objects", WEB.tile(0, 0, 5))  # The server's first requests.
            parts = {
                "Objects within 100 m, in SQL": lambda: radius(workspace, total),
                "Vector tiles with all properties, over HTTP": lambda: tiles(client, total),
                "Beside plain queries": lambda: beside_baselines(workspace, client, total),
            }
            for title, measure in parts.items():
                print_table(
                    f"{title} ({total:,} generated objects)", step(f"queries-{total}-{title.split()[0]}", measure)
                )


if __name__ == "__main__":
    main()
