"""Photos that stay in the user's bucket, which may change under the region."""

from types import SimpleNamespace

import pytest
from PIL import Image
from PIL.ExifTags import Base

from tests.ingest.photos.make import cameras, photo, street
from urbanloc import Workspace
from urbanloc.errors import InputError, NotFoundError, SetupError


@pytest.fixture
def drive(s3, region, stores, tmp_path):
    url = s3.upload(folder := street(tmp_path / "drive", 8))
    assert +region.ingest_photos(url, in_place=True).counts == {"added": 8}
    return SimpleNamespace(
        url=url, bucket=s3.store(url.rpartition("/")[2]), file=lambda name: (folder / name).read_bytes()
    )


def pixels(region, stores, name):
    """Of each photo that has had the name, from the first."""
    rows = (stores.db.row("images.by_id", image=id) for id in sorted(cameras(region).loc[[name]].id.tolist()))
    return [row.blob and stores.blobs.get(row.blob) for row in rows]


def copies(region, stores):
    return len(list(stores.blobs.keys(region._record.prefix)))


def test_nothing_is_copied_until_asked_and_no_object_is_ever_deleted(workspace, region, stores, drive, monkeypatch):
    assert pixels(region, stores, "03.jpg") == [drive.file("03.jpg")] and not copies(region, stores)
    with monkeypatch.context() as patch, pytest.raises(SetupError, match=r"03\.jpg, which is used in place: Signature"):
        patch.setenv("AWS_SECRET_ACCESS_KEY", "expired")
        pixels(region, stores, "03.jpg")
    region.delete_photo("00.jpg")
    assert +region.ingest_photos(drive.url).counts == {"unchanged": 7, "deleted earlier": 1}
    assert copies(region, stores) == 7
    (other := workspace.region(f"{region.name}b")).ingest_photos(drive.url, in_place=True)
    other.remove_source(other.sources()[0]["id"])
    region.remove()
    assert len(drive.bucket.list().collect()) == 8


def test_a_replaced_or_deleted_object_gives_no_pixels_until_it_is_back(region, stores, drive):
    drive.bucket.put("01.jpg", other := photo(time="2025:01:01 12:00:00")), drive.bucket.delete("02.jpg")
    drive.bucket.put("moved.jpg", drive.file("03.jpg")), drive.bucket.delete("03.jpg")
    for name in ("01.jpg", "02.jpg"):
        with pytest.raises(NotFoundError, match=f"{name} is used in place, and was deleted or replaced"):
            pixels(region, stores, name)
    assert +region.refresh().counts == {"unchanged": 5, "added": 1, "updated": 1, "pixels removed": 2}
    assert pixels(region, stores, "01.jpg") == [None, other] and pixels(region, stores, "02.jpg") == [None]
    assert pixels(region, stores, "moved.jpg") == [drive.file("03.jpg")]
    drive.bucket.put("02.jpg", drive.file("02.jpg"))
    region.refresh()
    assert pixels(region, stores, "02.jpg") == [drive.file("02.jpg")] and not copies(region, stores)
    drive.bucket.delete([f"{number:02}.jpg" for number in (0, 2, 4, 5, 6)])
    assert "5 of the 8 photos that are used in place" in region.refresh().held[0]


def test_a_retagged_object_is_the_same_photo_and_a_cropped_one_is_not(region, stores, drive):
    image = Image.new("RGB", (80, 60))
    retagged = photo(at=(11.5, 48.1001), time="2024:05:01 10:00:00", tags={Base.Artist: "A"}, image=image)
    cropped = photo(time="2024:05:01 10:00:01", size=(40, 30))
    drive.bucket.put("00.jpg", retagged), drive.bucket.put("01.jpg", cropped)
    region.refresh()
    assert (pixels(region, stores, "00.jpg"), pixels(region, stores, "01.jpg")) == ([retagged], [None, cropped])


def test_a_bucket_that_keeps_versions_loses_nothing(s3, region, stores):
    bucket, (first, second, kept) = s3.versioned_store(), (photo(time=f"2024:05:0{day} 10:00:00") for day in (1, 2, 3))
    bucket.put("drive/a.jpg", first), bucket.put("drive/b.jpg", kept)
    region.ingest_photos("s3://versioned/drive", in_place=True)
    bucket.put("drive/a.jpg", second), bucket.delete("drive/b.jpg")
    assert +region.refresh().counts == {"added": 1}
    assert (pixels(region, stores, "a.jpg"), pixels(region, stores, "b.jpg")) == ([first, second], [kept])


def test_a_backup_leaves_them_in_the_bucket_and_says_so(s3, new_database, tmp_path, monkeypatch):
    def opened(name):
        monkeypatch.setenv("URBANLOC_DATABASE_URL", new_database())
        monkeypatch.setenv("URBANLOC_STORE", str(tmp_path / name))
        return Workspace()

    url = s3.upload(street(tmp_path / "drive", 3))
    with opened("first") as workspace:
        (region := workspace.region("town")).ingest_photos(url, in_place=True)
        with pytest.raises(InputError, match="not on S3"):
            region.ingest_photos(street(tmp_path / "local", 1), in_place=True)
        region.ingest_photos(tmp_path / "local")
        s3.store().put(f"{url.rpartition('/')[2]}/02.jpg", photo())
        region.refresh()
        report = workspace.backup(tmp_path / "backup")
        assert (report.problems, report.blobs, report.in_place) == ([], 1, 3)
    with opened("second") as workspace:
        assert workspace.restore(tmp_path / "backup").in_place == 3
        restored = pixels(workspace.region("town"), workspace._session.stores, "01.jpg")
        assert restored == [(tmp_path / "drive/01.jpg").read_bytes()]
