import pytest
from psycopg import sql

from tests.ingest.mapillary.service import BBOX, LAT, LON, TOKEN, Service
from urbanloc.ingest.inventory import follow_objects
from urbanloc.ingest.mapillary import client
from urbanloc.storage.database import point


@pytest.fixture(autouse=True)
def service(monkeypatch):
    """Used by every test here, so that none can reach the real service."""
    served = Service()
    monkeypatch.setenv("MAPILLARY_TOKEN", TOKEN)
    monkeypatch.setenv("URBANLOC_MAPILLARY_GRAPH_URL", served.url)
    monkeypatch.setenv("URBANLOC_MAPILLARY_TILES_URL", served.url)
    monkeypatch.setattr(client, "FIRST_WAIT_S", 0.0005)
    yield served
    served.close()


@pytest.fixture
def town(new_region):
    return new_region(bbox=BBOX)


@pytest.fixture
def lonlat(town):
    """Longitude and latitude from metres east and north of the start of the drive."""
    frame = town._record.frame
    x, y = frame.from_lonlat(LON, LAT)
    return lambda east, north: tuple(map(float, frame.to_lonlat(x + east, y + north)))


@pytest.fixture
def put_object(town, lonlat, stores):
    """Puts an object on the map, as a build would."""
    insert = sql.SQL(
        "insert into object (region_id, status, class, label, x, y, geom, sigma_m, confidence, sightings) "
        "values (%(region)s, 'present', %(kind)s, %(label)s, %(x)s, %(y)s, %(geom)s, 0.3, 0.9, 5) returning id"
    ).format()

    def put(kind, east, north, label=None):
        x, y = map(float, town._record.frame.from_lonlat(*lonlat(east, north)))
        values = {"kind": kind, "label": label or kind, "x": x, "y": y, "geom": point(*lonlat(east, north), 3)}
        number = stores.db.value(insert, region=town._record.id, **values)
        follow_objects(stores.db, town._record.id)
        return number

    return put


@pytest.fixture
def register(tmp_path, lonlat):
    def write(*entries, name="register.csv"):
        lines = [",".join(map(str, (ref, kind, *lonlat(east, north)))) for ref, kind, east, north in entries]
        (tmp_path / name).write_text("\n".join(["id,class,lon,lat", *lines]))
        return tmp_path / name

    return write
