import io
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.ingest.photos.make import photo
from tests.platform.http.web.places import HOSTILE, LONG_ID
from urbanloc.errors import ModelError
from urbanloc.jobs.export import photos
from urbanloc.jobs.export.crops import COLOUR, boxed_photo
from urbanloc.jobs.export.photos import Photo

PLATE = np.s_[484:497, 620:674]
"""The rows and columns of a number plate in a photo of Lund. It came blurred, so the test letters it."""


def bounds_of(jpeg, colour):
    """Left, top, right and bottom of the pixels of about that colour."""
    rows, columns = np.nonzero(np.abs(np.asarray(Image.open(io.BytesIO(jpeg)), int) - colour).max(axis=2) < 70)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    ("box", "orientation"),
    [((0.4, 0.5, 0.45, 0.7), 1), ((0.01, 0.02, 0.03, 0.05), 1), ((0.6, 0.1, 0.7, 0.9), 6), ((0.97, 0.4, 1.02, 0.5), 1)],
    ids=["middle", "corner", "turned", "seam"],
)
def test_the_box_is_drawn_around_the_object(box, orientation, whole):
    pixels = np.full((1000, 2000, 3), 128, np.uint8)
    left, top, right, bottom = np.round(np.multiply(box, [2000, 1000] * 2)).astype(int)
    pixels[top:bottom, np.arange(left, right) % 2000] = 0, 0, 255
    stored = photo(image=Image.fromarray(np.rot90(pixels, orientation == 6)), tags={274: orientation})
    drawn = boxed_photo(Photo("", stored, (2000, 1000), right > 2000, False, None), box, whole=whole)
    assert bounds_of(drawn, COLOUR) == pytest.approx(bounds_of(drawn, (0, 0, 255)), abs=11)
    assert max(Image.open(io.BytesIO(drawn)).size) == (1600 if whole else 480)


def test_an_object_has_its_photos_with_their_credit(service, town, lamp, new_region, sql):
    best, *others = service.get(f"/regions/{town.name}/objects/{lamp}/photos").json()
    assert (best["mapillary_id"], best["author"], best["licence"], len(others)) == (LONG_ID, HOSTILE, "CC BY-SA 4.0", 5)
    path = f"sightings/{best['sighting']}.jpg"
    assert Image.open(io.BytesIO(service.get(f"/regions/{town.name}/{path}").content)).size == (480, 360)
    other = new_region(bbox=(0, 0, 0.1, 0.1))
    assert service.get(f"/regions/{other.name}/{path}").status_code == 404
    assert service.get(f"/regions/{other.name}/objects/{lamp}/photos").status_code == 404
    for ending in ("", ".jpg"):
        assert service.get(f"/regions/{other.name}/photos/{best['image_id']}{ending}").status_code == 404
    sql("update image set blob = null where region_id = %s", [town._record.id])
    assert service.get(f"/regions/{town.name}/{path}").status_code == 404


def test_reviews(service, town, put_object, lonlat):
    key = put_object("pole", 0, 0)

    def review(**body):
        return service.post(f"/regions/{town.name}/objects/{key}/reviews", json=body)

    lon, lat = lonlat(3, 4)
    assert review(action="move", lon=lon, lat=lat, reviewer=HOSTILE).json()["id"] == key
    assert review(action="relabel", **{"class": "bench"}).status_code == 201
    ((name, place, status),) = town.layer("objects")[["class", "geom", "status"]].values
    assert (name, place.x, place.y, status) == ("bench", lon, lat, "confirmed")
    for bad in ({"action": "paint"}, {"action": "move", "lon": 0, "lat": 99}, {"action": "reject", "note": "\0"}):
        assert review(**bad).status_code == 400
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda _: review(action="reject").status_code, range(8))) == {201}
    assert town.layer("objects").empty
    review(action="reset")
    assert town.layer("objects")["class"].tolist() == ["pole"]


def test_a_review_carries_the_name_of_its_token(service, workspace, town, put_object):
    path = f"/regions/{town.name}/objects/{put_object('pole', 0, 0)}/reviews"
    headers = {"Authorization": f"Bearer {workspace.tokens.add('Lighting', 'reviewer')}"}
    service.post(path, json={"action": "confirm", "reviewer": "Roads"}, headers=headers)
    workspace.tokens.revoke("Lighting")
    assert town.layer("reviews").reviewer.tolist() == ["Lighting"]


def test_only_an_admin_can_read_a_plate(service, region, data, viewer, sql, in_process, monkeypatch, tmp_path):
    def contrast_of_plate(**request):
        picture = Image.open(io.BytesIO(service.get(path, **request).content)).convert("L")
        return np.abs(np.diff(np.asarray(picture, float)[PLATE], axis=1)).mean()

    def fail(_):
        raise ModelError("Cannot load the model.")

    original = Image.open(data / "street/lund/19.jpg")
    pixels = np.array(original)
    pixels[PLATE] = 230
    cv2.putText(pixels, "ABC 123", (621, 495), cv2.FONT_HERSHEY_SIMPLEX, 0.38, (0, 0, 0))
    Image.fromarray(pixels).save(tmp_path / "car.jpg", exif=original.getexif(), quality=95)
    region.ingest_photos(tmp_path / "car.jpg")
    (sighting,) = sql(
        "insert into detection (source_id, image_id, uid, class, label, box) select source_id, id, 1, 'pole', 'pole', "
        "'{0.1, 0.1, 0.2, 0.2}' from image where region_id = %s returning id",
        [region._record.id],
    ).fetchone()
    path = f"/regions/{region.name}/sightings/{sighting}.jpg?whole=true"
    with monkeypatch.context() as patch:
        patch.setattr(photos, "find_private_areas", fail)
        assert "withheld" in service.get(path, headers=viewer).json()["detail"]
        assert region.build("blur").stages[0].built == 1
        assert contrast_of_plate() > 20 > 3 > (built := contrast_of_plate(headers=viewer))
    sql("delete from unit where region_id = %s", [region._record.id])
    assert contrast_of_plate(headers=viewer) == pytest.approx(built, abs=0.2)
    path = f"/regions/{region.name}/photos/{region.layer('cameras').id[0]}.jpg"
    assert contrast_of_plate() > 20 > 3 > contrast_of_plate(headers=viewer)


def test_mapillarys_photos_are_not_blurred_again(service, town, lamp, viewer):
    best = service.get(f"/regions/{town.name}/objects/{lamp}/photos").json()[0]
    path = f"/regions/{town.name}/sightings/{best['sighting']}.jpg"
    assert service.get(path, headers=viewer).content == service.get(path).content
    assert not town.plan("blur").stages[0].to_run
