import math

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pyproj import Geod
from scipy.spatial.transform import Rotation

from tests.ingest.mapillary.service import JUNE_2024_MS, LAT, LON, TOKEN, Service, detection
from tests.jobs.inventory.conftest import lonlat, put_object, register, town  # noqa: F401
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


@pytest.fixture
def changed_street(town, mapillary, lonlat, register, in_process):  # noqa: F811
    """Mapillary's drives of two years, between which one lamp went and one was put up, and a register of the first."""
    north = np.radians(float(town._record.frame.north(*lonlat(0, 0))))
    rotation = (Rotation.from_rotvec([np.pi / 2, 0, 0]) * Rotation.from_rotvec([0, 0, -north])).as_rotvec().tolist()
    stayed, gone, new = [(5, 30), (-5, 40), (-5, 62), (5, 70)], (5, 48), (-5, 78)
    for days, lamps in ((0, gone), (-1, gone), (-2, gone), (728, new), (729, new), (730, new)):
        for step in range(0, 69, 3):
            found = []
            for east, ahead in ((east, north - step) for east, north in (*stayed, lamps) if 11 < north - step < 30):
                x, y, half = 0.5 + 0.8 * east / ahead, 0.5 - 0.8 * 4 / 3 * 4.5 / ahead, 0.8 * 0.3 / ahead
                found.append(detection("object--street-light", (x - half, y - half, x + half, y + half)))
            lon, lat = lonlat(0, step)
            pose = {"computed_rotation": rotation, "camera_parameters": [0.8, 0, 0]}
            when = {"sequence": f"day {days}", "captured_at": JUNE_2024_MS + 86_400_000 * days + 300 * step}
            mapillary.add(lon=lon, lat=lat, detections=found, **pose, **when)
    town.configure(detector="none")
    town.ingest_mapillary()
    town.build("objects")
    entries = [("a", 5, 30), ("b", -5, 40), ("astray", -5, 57), ("c", 5, 70), ("removed", *gone)]
    town.ingest_assets(register(*((name, "street_light", east, north) for name, east, north in entries)))
    return town


@pytest.fixture
def panoramas(town, lonlat, tmp_path, in_process):  # noqa: F811
    """The ids of two that were taken 4 m apart, heading north and then west, with a red sign 6 m east and 8 m north."""
    rows = ["name,lon,lat,alt,heading,pitch,roll,accuracy_m,accuracy_deg,camera_model"]
    grid_north = Geod(ellps="WGS84").inv(*lonlat(0, 0), *lonlat(0, 10))[0]
    for number, heading in enumerate((0, 270)):
        picture = Image.new("RGB", (1024, 512), (90, 90 + number, 90))
        x = (512 + 1024 * (math.atan2(6, 8 - 4 * number) / math.tau - heading / 360)) % 1024
        ImageDraw.Draw(picture).circle((x, 256), 7, "red")
        picture.save(tmp_path / f"{number}.jpg")
        lon, lat = lonlat(0, 4 * number)
        rows.append(f"{number}.jpg,{lon},{lat},2,{heading + grid_north},0,0,0.1,0.5,EQUIRECTANGULAR")
    (tmp_path / "cameras.csv").write_text("\n".join(rows))
    town.ingest_photos(tmp_path)
    return town.layer("cameras").sort_values("name").id.tolist()
