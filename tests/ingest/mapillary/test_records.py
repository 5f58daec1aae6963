import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.ingest.mapillary.service import detection
from urbanloc.geo.frame import Frame
from urbanloc.ingest import pixels
from urbanloc.ingest.classes import class_of
from urbanloc.ingest.mapillary.detections import street_objects
from urbanloc.ingest.mapillary.records import Image, attitude
from urbanloc.vision.camera import Camera

PLACE = {"coordinates": [9.0, 48.0]}
RECORD = {"id": "1", "width": 400, "height": 300, "geometry": PLACE, "computed_geometry": PLACE}


@pytest.mark.parametrize(
    ("rotation", "heading", "pitch"),
    [
        ((1.3964990445, -0.8533145935, 0.4262309981), 47.300, -2.80),
        ((0.3181137781, -1.8970785220, 2.3246601655), 165.864, 10.97),
        ((math.pi / 2, 0, 0), 0, 0),
    ],
)
def test_rotations_of_real_records(rotation, heading, pitch):
    assert attitude(rotation)[:2] == pytest.approx((heading, pitch), abs=0.01)


@pytest.mark.parametrize(("orientation", "roll"), [(1, 5), (6, -85), (3, 185), (8, 95)])
def test_a_point_lands_on_the_same_pixel_of_the_upright_image(orientation, roll):
    stored = Rotation.from_euler("z", roll, degrees=True) * Rotation.from_rotvec([1.5, 0.2, -0.1])
    point = np.array([-1.0, 10, 2])
    x, y, z = stored.apply(point)
    expected = pixels.upright((0.8 * 400 * np.array([x, y]) / z + (200, 150)) / (400, 300), orientation)
    fields = {"computed_rotation": stored.as_rotvec().tolist(), "camera_parameters": [0.8, 0, 0]}
    row = Image(**RECORD, **fields, exif_orientation=orientation).columns(None)
    rotation = Frame("EPSG:32632").rotations([9.0], [48.0], [row["heading"], row["pitch"], row["roll"]])[0]
    camera = Camera.from_colmap(row["camera_model"], row["camera_params"], row["width"], row["height"])
    assert camera.pixels(rotation @ point)[0] / (row["width"], row["height"]) == pytest.approx(expected)


def test_a_wild_or_unusable_computed_pose_gives_way_to_the_fix():
    wild = RECORD | {"computed_geometry": {"coordinates": [9.01, 48.0]}, "computed_rotation": [1.5, 0, 0]}
    for record in (wild, RECORD | {"computed_rotation": [math.nan, 0, 0], "camera_parameters": [0, 0, 0]}):
        row = Image(**record).columns(None)
        assert (row["pose_source"], row["lon"], row["camera_source"]) == ("gps", 9.0, "guess")


def test_rows_count_down_from_the_top():
    geometry = "GjgKBm1weS1vchIYEgIAABgDIhAJgBCACBqAEAAAgAj/DwAPGgR0eXBlIgkKB3BvbHlnb24ogCB4Ag=="
    (sign,), _ = street_objects([{"value": "regulatory--stop--g1", "geometry": geometry}], is_panorama=False)
    assert (sign["class"], sign["outline"]) == ("traffic_sign", None)
    assert np.multiply(sign["box"], (4000, 3000) * 2).tolist() == [1000, 375, 2000, 750]


def test_parts_on_both_sides_of_the_seam_are_one_object():
    bench = detection("object--bench", (0, 0.5, 0.03125, 0.625), (0.9375, 0.5, 1, 0.625))
    assert street_objects([bench], is_panorama=True)[0][0]["box"] == [0.9375, 0.5, 1.03125, 0.625]


def test_only_street_furniture_is_kept_and_each_sign_once():
    box, elsewhere = (0.1, 0.1, 0.2, 0.2), (0.5, 0.1, 0.6, 0.2)
    records = [detection(value, box) for value in ("nature--sky", "object--vehicle--car", "warning--children--g1")]
    records += [detection("object--traffic-sign--front", place) for place in (box, elsewhere)]
    found, unreadable = street_objects([*records, {"value": "object--bench", "geometry": "AAAA"}], is_panorama=False)
    assert [each["label"] for each in found] == ["warning--children--g1", "object--traffic-sign--front"]
    assert unreadable == 1


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("object--support--utility-pole", "pole"),
        ("object--traffic-light--pedestrians-front", "traffic_light"),
        ("object--sign--advertisement", "advertisement"),
        ("Traffic Sign (Front)", "traffic_sign"),
        ("streetlight, street lamp", "street_light"),
    ],
)
def test_other_peoples_names_for_classes(label, name):
    assert class_of(label) == name
