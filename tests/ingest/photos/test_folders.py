import math
import shutil

import pytest
from PIL.ExifTags import GPS
from PIL.TiffImagePlugin import IFDRational

from tests.ingest.photos.make import cameras, photo, save, street
from urbanloc.errors import InputError


def counts(report):
    return dict(+report.counts)


def test_a_bad_file_is_named_and_the_rest_go_in(region, tmp_path):
    save(tmp_path / "good.jpg", gps={GPS.GPSAltitude: 0.0})
    save(tmp_path / "no altitude.JPG", gps={GPS.GPSAltitude: IFDRational(0, 0)})
    save(tmp_path / "dop.jpg", gps={GPS.GPSDOP: 0.0})
    (tmp_path / "cut.jpg").write_bytes(photo()[:2000])
    (tmp_path / "empty.png").touch()
    (tmp_path / "._good.jpg").write_bytes(b"a resource fork")
    (tmp_path / "notes.txt").write_text("not a photo")
    report = region.ingest_photos(tmp_path)
    assert counts(report) == {"added": 3, "skipped": 2}
    assert "cut.jpg: it is damaged" in report.problems[0]
    assert "empty.png: it is not a JPEG" in report.problems[1]
    found = cameras(region)
    assert found.alt["good.jpg"] == 0
    assert math.isnan(found.alt["no altitude.JPG"])
    assert found.sigma_m["dop.jpg"] == found.sigma_m["good.jpg"] > 5


def test_ingesting_twice_adds_nothing(region, tmp_path):
    assert counts(region.ingest_photos(street(tmp_path, 4))) == {"added": 4}
    before = cameras(region)
    (tmp_path / "00.jpg").touch()
    assert counts(region.ingest_photos(tmp_path)) == {"unchanged": 4}
    assert cameras(region).equals(before)
    save(tmp_path / "more" / "00.jpg")
    assert counts(region.refresh()) == {"unchanged": 4, "added": 1}
    assert len(region.sources()) == 1


@pytest.mark.parametrize("wild", [(0, 0), (-70, -30), (11.53, 48.1), (179, 48.1)])
def test_a_wild_fix_changes_neither_the_extent_nor_the_crs(new_region, tmp_path, wild):
    clean, spoiled = new_region(), new_region()
    clean.ingest_photos(street(tmp_path, 10))
    save(tmp_path / "0.jpg", at=wild, time="2024:05:01 09:59:59")
    report = spoiled.ingest_photos(tmp_path)
    assert report.complete
    assert len(report.warnings) == 1
    assert [spoiled.describe()[fact] for fact in ("crs", "bbox")] == ["EPSG:32632", clean.describe()["bbox"]]
    assert cameras(spoiled).geom.isna().tolist() == [True] + [False] * 10


def test_two_districts_are_both_believed(region, tmp_path):
    street(tmp_path / "north", 8, lat=48.2)
    street(tmp_path / "south", 8)
    assert not region.ingest_photos(tmp_path).warnings
    assert cameras(region).geom.notna().all()


def test_photos_on_both_sides_of_a_zone_border_share_one_crs(region, stores, tmp_path):
    region.ingest_photos(save(tmp_path / "a" / "a.jpg", at=(11.9995, 48.1)).parent)
    region.ingest_photos(save(tmp_path / "b" / "b.jpg", at=(12.0005, 48.1)).parent)
    places = [stores.db.row("images.by_id", image=int(image)) for image in cameras(region).id]
    assert math.dist(*((place.x, place.y) for place in places)) == pytest.approx(74.5, abs=0.1)


def test_photos_outside_the_area_are_left_out(new_region, tmp_path):
    region = new_region(bbox=(11.49, 48.09, 11.50025, 48.11))
    assert counts(region.ingest_photos(street(tmp_path, 5))) == {"added": 3, "outside": 2}


def test_moved_and_renamed_photos_keep_their_ids(region, tmp_path):
    region.ingest_photos(street(tmp_path / "old", 3))
    ids, folder = cameras(region).id.tolist(), (tmp_path / "old").rename(tmp_path / "new")
    region.ingest_photos(folder)
    assert cameras(region).id.tolist() == ids
    for index in (2, 1, 0):
        (folder / f"{index:02}.jpg").rename(folder / f"{index + 1:02}.jpg")
    assert counts(region.ingest_photos(folder)) == {"updated": 3}
    assert cameras(region).id.to_dict() == dict(zip(["01.jpg", "02.jpg", "03.jpg"], ids, strict=True))


def test_a_copy_goes_in_once(region, tmp_path):
    shutil.copytree(street(tmp_path / "a", 2), tmp_path / "backup")
    report = region.ingest_photos(tmp_path)
    assert counts(report) == {"added": 2, "duplicate": 2}
    assert "backup/00.jpg is a copy of" in report.warnings[0]
    assert counts(region.refresh()) == {"unchanged": 2, "duplicate": 2}


def test_a_folder_that_has_gone_is_reported_and_loses_nothing(region, tmp_path):
    region.ingest_photos(street(tmp_path / "a", 2), street(tmp_path / "b", 2))
    shutil.rmtree(tmp_path / "a")
    assert str(tmp_path / "a") in region.refresh().problems[0]
    assert len(cameras(region)) == 4


def test_single_files_bring_only_themselves(region, tmp_path):
    street(tmp_path, 4)
    region.ingest_photos(tmp_path / "00.jpg")
    region.ingest_photos(tmp_path / "02.jpg")
    region.refresh()
    assert cameras(region).index.tolist() == ["00.jpg", "02.jpg"]


def test_linked_folders_are_followed_once(region, tmp_path):
    (tmp_path / "all").mkdir()
    (tmp_path / "all" / "drive").symlink_to(street(tmp_path / "disk", 2))
    (tmp_path / "all" / "loop").symlink_to(tmp_path / "all")
    assert counts(region.ingest_photos(tmp_path / "all")) == {"added": 2}


def test_a_first_ingest_that_fails_creates_no_region(workspace, region, tmp_path):
    with pytest.raises(InputError, match="no file or folder"):
        region.ingest_photos(tmp_path / "missing")
    with pytest.raises(InputError, match="holds no photos"):
        region.ingest_photos(tmp_path)
    (tmp_path / "a.jpg").write_text("<html>")
    with pytest.raises(InputError, match=r"a\.jpg: it is not a JPEG"):
        region.ingest_photos(tmp_path)
    assert region.name not in [each.name for each in workspace.regions()]


def test_real_phone_photos(region, data):
    report = region.ingest_photos(data / "street/lund")
    assert (counts(report), report.warnings) == ({"added": 29}, [])
    assert region.describe()["crs"] == "EPSG:32633"


def test_real_panoramas_whose_tags_are_for_twice_their_size(region, data):
    region.ingest_photos(data / "street/panoramas")
    assert cameras(region).camera_params.tolist() == ["2880 1440"] * 5


def test_real_odd_photos(region, data):
    assert region.ingest_photos(data / "street/odd-photos").complete
    found = cameras(region)
    sizes = dict(zip(found.index, zip(found.width, found.height, strict=True), strict=True))
    assert {sizes[f"landscape_{number}.jpg"] for number in range(1, 9)} == {(600, 450)}
    assert sizes["iphone_13_pro_max.HEIC"] == (3024, 4032)
    assert found.camera_params["crop.jpg"].startswith("128 64 0 20.4")
