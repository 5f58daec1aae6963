import pytest

from tests.ingest.mapillary.service import LAT, LON, TOKEN, Service, detection
from tests.jobs.inventory.conftest import lonlat, put_object, town  # noqa: F401
from tests.platform.http.serving import service  # noqa: F401
from tests.platform.http.web.places import HOSTILE, LONG_ID
from urbanloc.geo.tiles import Tile


@pytest.fixture
def sql(stores):
    return stores.db.connection.execute


@pytest.fixture
def scatter(town, sql):  # noqa: F811
    """Puts objects of three classes on a lattice, last seen on ten days, with ids in no order of place."""

    def put(count, spacing_deg=1e-5, lon=11.565, lat=48.14):
        x, y = map(float, town._record.frame.from_lonlat(lon, lat))
        sql(
            """
            insert into object (
                region_id, status, class, label, x, y, geom, sigma_m, confidence, sightings, first_seen, last_seen
            )
            select %(region)s, 'present', (array['bench', 'pole', 'manhole'])[n %% 3 + 1], 'n' || n, %(x)s, %(y)s,
                st_pointz(%(lon)s + n %% 100 * %(step)s, %(lat)s + n / 100 * %(step)s, 500, 4326), 0.3, 0.9, n %% 7,
                '2024-05-01T12:00Z', '2024-05-01T12:00Z'::timestamptz + n %% 10 * interval '1 day'
            from generate_series(0, %(count)s - 1) n
            order by md5(n::text)
            """,
            {"region": town._record.id, "count": count, "step": spacing_deg, "lon": lon, "lat": lat, "x": x, "y": y},
        )

    return put


@pytest.fixture
def mapillary(monkeypatch):
    served = Service()
    monkeypatch.setenv("MAPILLARY_TOKEN", TOKEN)
    monkeypatch.setenv("URBANLOC_MAPILLARY_GRAPH_URL", served.url)
    monkeypatch.setenv("URBANLOC_MAPILLARY_TILES_URL", served.url)
    yield served
    served.close()


@pytest.fixture
def lamp(town, mapillary, put_object, sql, in_process):  # noqa: F811
    """An object that six Mapillary photos show, the largest view by an author with a hostile name."""
    near = [detection("object--street-light", (0.25, 0.25, 0.5, 0.75))]
    mapillary.add(LONG_ID, pixels=(800, 600), detections=near, creator={"id": "7", "username": HOSTILE})
    for _ in range(5):
        mapillary.add()
    town.ingest_mapillary()
    key = put_object("street_light", 10, 20, label=HOSTILE)
    shown = "insert into sighting select detection.id, %s from detection join image on image.id = image_id"
    sql(f"{shown} where region_id = %s", [key, town._record.id])
    return key


@pytest.fixture
def plan_units(town, sql):  # noqa: F811
    """Leaves a row of tiles as a build that is under way does."""

    def plan(stage, done, failed, waiting):
        first = Tile.at(8, *map(float, town._record.frame.from_lonlat(LON, LAT)))
        states = [({}, None)] * done + [(None, HOSTILE)] * failed + [(None, None)] * waiting
        for x, (built_from, error) in enumerate(states, first.x - done):
            sql(
                "insert into unit (region_id, stage, key, level, x, y, wanted, built_from, error) "
                "values (%s, %s, %s, 8, %s, %s, '{}', %s, %s)",
                [town._record.id, stage, str(x), x, first.y, built_from, error],
            )

    return plan
