import csv
import json
import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from scipy.spatial.transform import Rotation

from tests.platform.http.conftest import flight  # noqa: F401
from urbanloc.errors import InputError
from urbanloc.geo.frame import Frame
from urbanloc.jobs.localize.files import ResultFile
from urbanloc.jobs.localize.queries import list_photos
from urbanloc.jobs.localize.run import COLUMNS

PLACE = {"lon": 11.5, "lat": 48.1, "alt": 600.0}


def results(heading=30.0, pitch=-60.0, roll=0.0, side_tilt=0.0):
    pose = PLACE | {"heading": heading, "pitch": pitch, "roll": roll, "sigma_m": 0.5, "sigma_z_m": 0.3}
    refused = {"name": "=b.jpg", "status": "refused", "reason": "it is blank"}
    rows = [{"name": "day 1/a.jpg", "status": "localized", "side_tilt": side_tilt, **pose}, refused]
    table = pd.DataFrame(rows, columns=COLUMNS).assign(geom=[shapely.Point(*PLACE.values()), None])
    return gpd.GeoDataFrame(table, geometry="geom", crs=4326)


def written(path, table, kind=None, crs=None):
    ResultFile(path, kind, crs).write(table)
    return path.read_text().splitlines()


def test_photos_on_s3_are_read_as_those_on_a_disk(flight, s3, tmp_path):  # noqa: F811
    card = shutil.copytree(flight.mask.parent, tmp_path / "card")
    (card / "damaged.png").write_text("not a mask")
    address = s3.upload(card)
    from_disk, from_s3 = (
        flight.region.localize(place, masks=True).drop(columns="seconds") for place in (card, address)
    )
    assert from_s3.status.tolist() == ["refused", "localized"]
    pd.testing.assert_frame_equal(from_s3, from_disk)
    photos = list_photos([f"{address}/mask.png", card / "mask.png"])
    assert [photo.name for photo in photos] == [f"{address}/mask.png", str(card.resolve() / "mask.png")]
    assert photos[0].folder.rows["mask.png"] == photos[1].folder.rows["mask.png"]


def test_odm_gets_the_pitch_from_straight_down_and_a_weightless_placeholder_for_a_refused_photo(tmp_path):
    assert written(tmp_path / "geo.txt", results()) == [
        "EPSG:4326",
        "a.jpg 11.5 48.1 600.0 30.0 30.0 0.0 0.4 0.3",
        "=b.jpg 11.5 48.1 600.0 30.0 30.0 0.0 1000.0 1000.0",
    ]
    assert (tmp_path / "geo.refused.csv").read_text() == "name,reason\n'=b.jpg,it is blank\n"
    assert [path.name for path in tmp_path.glob("*.txt")] == ["geo.txt"]  # NodeODM takes others for control points.


def test_a_placeholder_is_at_the_nearest_localized_photo(tmp_path):
    table = results().iloc[[1, 0, 1, 1, 0, 1]].reset_index(drop=True)
    table = table.assign(name=list("abcdef"), alt=[None, 1, None, None, 2, None])
    assert [line.split()[3] for line in written(tmp_path / "geo.txt", table)[1:]] == ["1.0"] * 3 + ["2.0"] * 3


def test_odm_gets_the_side_tilt_of_a_nadir_photo_as_a_bank_to_the_left(tmp_path):
    assert written(tmp_path / "geo.txt", results(30.0, -91.0, 0.0, 2.0))[1].split()[4:7] == ["30.0", "-1.0", "-2.0"]


def test_pix4d_gets_latitude_first_and_no_angles_for_a_north_up_nadir_photo(tmp_path):
    assert written(tmp_path / "p.csv", results(0.0, -90.0), "pix4d")[0] == "a.jpg,48.1,11.5,600.0,0.0,0.0,0.0,0.4,0.3"


def test_omega_phi_and_kappa_are_about_the_axes_of_the_chosen_crs(tmp_path):
    x, y, _, *angles = map(
        float, written(tmp_path / "p.csv", results(roll=5.0), "pix4d", "EPSG:25832")[0].split(",")[1:7]
    )
    frame = Frame("EPSG:25832")
    assert (x, y) == pytest.approx(np.array(frame.from_lonlat(11.5, 48.1)), abs=1e-3)
    world_from_photo = frame.rotations(11.5, 48.1, [30, -60, 5])[0].T @ np.diag([1, -1, -1])
    assert Rotation.from_euler("XYZ", angles, degrees=True).as_matrix() == pytest.approx(world_from_photo, abs=1e-4)


def test_pix4dmatic_gets_the_angles_of_an_aircraft_and_the_axes_of_the_crs(tmp_path):
    assert written(tmp_path / "p.csv", results(), "pix4dmatic")[0] == "a.jpg,48.1,11.5,600.0,30.0,30.0,0.0,0.4,0.3"
    for crs, first_km in (("EPSG:25832", 686), ("EPSG:31468", 5329)):
        assert float(written(tmp_path / "p.csv", results(), "pix4dmatic", crs)[0].split(",")[1]) // 1000 == first_km


def test_pix4d_gets_heights_in_the_unit_of_the_crs(tmp_path):
    line = written(tmp_path / "p.csv", results(), "pix4d", "+proj=utm +zone=32 +datum=WGS84 +units=ft")[0]
    assert float(line.split(",")[3]) == pytest.approx(600 / 0.3048)


def test_a_name_that_two_photos_share_places_neither(tmp_path):
    twins = results().assign(name=["day 1/a.jpg", "day 2/a.jpg"])
    assert written(tmp_path / "geo.txt", twins)[1:] == ["a.jpg 11.5 48.1 600.0 30.0 30.0 0.0 1000.0 1000.0"]
    assert list(pd.read_csv(tmp_path / "geo.refused.csv").name) == ["day 1/a.jpg", "day 2/a.jpg"]


def test_csv_and_geojson_carry_every_column(tmp_path):
    table = results().assign(extra=pd.array(["12 7", None], "string"))
    row = next(csv.DictReader(written(tmp_path / "a.csv", table)))
    properties = json.loads("".join(written(tmp_path / "a.geojson", table)))["features"][0]["properties"]
    assert list(row) == list(properties) == [*COLUMNS, "extra"]
    assert row["extra"] == properties["extra"] == "12 7"


def test_csv_and_geojson_keep_the_refused(tmp_path):
    first, second = csv.DictReader(written(tmp_path / "a.csv", results(), crs="EPSG:25832"))
    assert (first["lon"], round(float(first["x"]), -3), second["name"], second["x"]) == ("11.5", 686_000, "'=b.jpg", "")
    features = json.loads("".join(written(tmp_path / "a.geojson", results())))["features"]
    assert [feature["geometry"] and feature["geometry"]["coordinates"] for feature in features] == [
        [11.5, 48.1, 600],
        None,
    ]


@pytest.mark.parametrize(("kind", "lines"), [("odm", 1), ("pix4d", 0), ("pix4dmatic", 0), ("csv", 2)])
def test_a_batch_that_was_all_refused_is_written_too(tmp_path, kind, lines):
    assert len(written(tmp_path / "out", results()[1:], kind, "EPSG:25832")) == lines


@pytest.mark.parametrize(
    ("name", "crs", "cause"),
    [
        ("a.xls", None, "--format"),
        ("no/a.csv", None, "Cannot write"),
        ("a.csv", "EPSG:7415", "2D"),
        ("cameras.csv", None, "lost"),
    ],
)
def test_a_file_that_cannot_be_written_is_refused_before_the_work(tmp_path, name, crs, cause):
    (tmp_path / "cameras.csv").touch()
    with pytest.raises(InputError, match=cause):
        ResultFile(tmp_path / name, None, crs)
