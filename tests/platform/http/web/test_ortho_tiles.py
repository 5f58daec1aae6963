import io

import numpy as np
import pytest
from PIL import Image

from tests.ingest.rasters.samples import NORTH, WEST, plain, texture, write_raster
from tests.platform.http.web.places import WEB
from urbanloc.platform.http.gis import ortho_tiles
from urbanloc.storage.blobs import BlobStore

pytestmark = pytest.mark.usefixtures("in_process")


def colour_at(service, region, easting, northing, zoom):
    lon, lat = map(float, region._record.frame.to_lonlat(easting, northing))
    tile = WEB.tile(lon, lat, zoom)
    template = service.get(f"/regions/{region.name}/ortho.json").json()["tiles"][0]
    image = Image.open(io.BytesIO(service.get(template.format(**tile._asdict())).content)).convert("RGBA")
    (left, bottom, right, top), (x, y) = WEB.xy_bounds(tile), WEB.xy(lon, lat)
    return image.getpixel((int((x - left) / (right - left) * 512), int((top - y) / (top - bottom) * 512)))


@pytest.mark.parametrize(
    ("crs", "west", "north"),
    [("EPSG:25832", WEST, NORTH), ("EPSG:27700", 529_000, 181_000)],
    ids=["UTM", "other datum"],
)
def test_tiles_show_the_stack_where_it_is(service, workspace, tmp_path, crs, west, north):
    region = workspace.region(f"St. Mary's {crs[5:]}")
    place = {"pixel": 0.25, "crs": crs}
    newer = write_raster(tmp_path / "new.tif", plain((200, 20, 20), 8), west + 50, north - 50, **place)
    region.ingest_ortho(write_raster(tmp_path / "old.tif", plain((20, 20, 200), 400), west, north, **place))
    region.ingest_ortho(newer)
    assert colour_at(service, region, west + 50.6, north - 50.6, 19) == pytest.approx((200, 20, 20, 255), abs=25)
    assert colour_at(service, region, west + 49.4, north - 49.4, 19) == pytest.approx((20, 20, 200, 255), abs=25)
    assert colour_at(service, region, west + 20, north - 20, 12) == (20, 20, 200, 255)
    assert colour_at(service, region, west - 30, north - 20, 12)[3] == 0
    for zoom in (0, 22):
        tile = WEB.tile(*region._record.frame.to_lonlat(west + 20, north - 20), zoom)
        assert service.get(f"/regions/{region.name}/ortho/{tile.z}/{tile.x}/{tile.y}").is_success
    assert service.get(f"/regions/{region.name}/ortho/12/0/0").status_code == 204


def test_a_tile_has_no_seams_reads_little_and_is_cached(service, region, tmp_path, monkeypatch, sql):
    corner = np.array([WEST, NORTH]) // 2048 * 2048
    region.ingest_ortho(write_raster(tmp_path / "wide.tif", texture(1400, 1400), *(np.add(corner, [-700, 700]))))
    stored = sql("select count(*), sum(bytes) from raster_tile where region_id = %s", [region._record.id]).fetchone()
    assert stored.count == 4

    def fetch(zoom, **headers):
        tile = WEB.tile(*region._record.frame.to_lonlat(*corner), zoom)
        return service.get(f"/regions/{region.name}/ortho/{tile.z}/{tile.x}/{tile.y}", headers=headers)

    assert fetch(16).headers["content-type"] == "image/jpeg", "no pixel is empty"
    lengths, get_range = [], BlobStore.get_range
    monkeypatch.setattr(BlobStore, "get_range", lambda *given: lengths.append(given[-1]) or get_range(*given))
    coarse = fetch(11)
    assert 0 < sum(lengths) < stored.sum / 10
    assert fetch(11, **{"If-None-Match": coarse.headers["etag"]}).status_code == 304

    monkeypatch.setattr(ortho_tiles, "MAX_COGS", 3)
    minzoom = service.get(f"/regions/{region.name}/ortho.json").json()["minzoom"]
    assert fetch(minzoom).status_code == 200 and f"zoom {minzoom}" in fetch(5).json()["detail"]
