import csv

import geopandas as gpd
import pytest
import shapely
from PIL.ExifTags import Base

from tests.ingest.photos.make import cameras, save, street
from urbanloc.errors import InputError, NotFoundError


def test_an_area_file_in_any_crs_limits_a_region(new_region, tmp_path):
    area = gpd.GeoSeries([shapely.box(11.49, 48.09, 11.50015, 48.11)], crs=4326).to_crs(3857)
    area.to_file(tmp_path / "area.gpkg")
    region = new_region(area=tmp_path / "area.gpkg", crs="EPSG:25832+7837")
    assert region.ingest_photos(street(tmp_path, 4)).counts["outside"] == 2
    assert [region.describe()[fact] for fact in ("crs", "height_reference")] == ["EPSG:25832", "EPSG:7837"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"bbox": (11.6, 48.1, 11.5, 48.2)}, "west, south, east, north"),
        ({"bbox": (691000, 5334000, 692000, 5335000)}, "in degrees"),
        ({"bbox": (-10, 35, 40, 60)}, "smaller area"),
        ({"bbox": (139, 35, 140, 36), "crs": "EPSG:25832"}, "not true to scale"),
        ({"crs": "EPSG:3857"}, "stretches distances"),
        ({"crs": "EPSG:2263"}, "in metres"),
        ({"heights": "EPSG:4326"}, "vertical"),
        ({"area": "no such file.gpkg"}, "no file or folder"),
    ],
)
def test_a_region_that_cannot_work_is_not_created(workspace, arguments, cause):
    with pytest.raises(InputError, match=cause):
        workspace.add_region("never", **arguments)
    with pytest.raises(NotFoundError):
        workspace.region("never").describe()


@pytest.mark.parametrize("heights", ["ellipsoid", "EPSG:7837"])
def test_a_height_reference_can_be_stated_before_any_data(new_region, heights):
    assert new_region(heights=heights).describe()["height_reference"] == heights


def test_settings_are_checked_and_can_be_restored(new_region):
    region = new_region(crs="EPSG:25832")
    region.configure(tile_m="64")
    for wrong in ({"tile_m": 100}, {"tile": 64}):
        with pytest.raises(InputError, match="tile"):
            region.configure(**wrong)
    assert region.settings.tile_m == 64
    region.configure(tile_m=None)
    assert region.settings.tile_m == 256


def test_removing_deletes_its_own_blobs_and_no_other_regions_or_users_files(new_region, stores, tmp_path):
    first, second = new_region(), new_region()
    for region in (first, second):
        region.ingest_photos(street(tmp_path / "a", 2), street(tmp_path / "b", 3))
    prefixes = [region._record.prefix for region in (first, second)]

    def blobs():
        return [len(list(stores.blobs.keys(prefix))) for prefix in prefixes]

    with pytest.raises(NotFoundError):
        first.remove_source(second.sources()[0]["id"])
    first.remove_source(first.sources()[0]["id"])
    assert (len(cameras(first)), blobs()) == (3, [3, 5])
    first.remove()
    assert (len(cameras(second)), blobs()) == (5, [0, 5])
    assert len(list(tmp_path.rglob("*.jpg"))) == 5


def test_a_csv_export_has_coordinates_and_keeps_text_from_becoming_formulas(region, tmp_path):
    save(tmp_path / "photos" / 'a, "b".jpg', at=(-70.5, -33.25), tags={Base.Artist: "=1+1"})
    save(tmp_path / "photos" / "z.jpg", at=None)
    region.ingest_photos(tmp_path / "photos")
    assert region.export("cameras", tmp_path / "out.csv") == 2
    located, unlocated = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert [located[name] for name in ("name", "lon", "lat", "alt", "author")] == [
        'a, "b".jpg',
        "-70.5",
        "-33.25",
        "",
        "'=1+1",
    ]
    assert (unlocated["lon"], unlocated["left_out"]) == ("", "it has no GPS position")


def test_exported_cameras_can_be_read_back_as_cameras_csv(new_region, tmp_path):
    first, second = new_region(), new_region()
    first.ingest_photos(save(street(tmp_path, 2) / "-1.jpg").parent)
    first.export("cameras", tmp_path / "cameras.csv")
    assert not [warning for warning in second.ingest_photos(tmp_path).warnings if "rows" in warning]
    assert cameras(second).geom.geom_equals_exact(cameras(first).geom, 1e-8).all()


def test_an_area_file_with_several_layers_is_refused(new_region, tmp_path):
    for layer in ("county", "town"):
        gpd.GeoSeries([shapely.box(11.49, 48.09, 11.5, 48.11)], crs=4326).to_file(tmp_path / "a.gpkg", layer=layer)
    with pytest.raises(InputError, match="layers county, town"):
        new_region(area=tmp_path / "a.gpkg")
