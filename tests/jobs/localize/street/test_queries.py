"""`localize --method street` on a generated street."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.jobs.localize.street.queries import centers, errors, snapshot, written
from urbanloc.demo.town import BUILDING, PLAIN, Box, Town
from urbanloc.demo.walks import view_of
from urbanloc.errors import InputError
from urbanloc.jobs.localize import street_map


@pytest.mark.parametrize(
    ("rig", "night"),
    [("phone", False), ("phone", True), ("dashcam", False), ("fisheye", False), ("360", False), ("unknown", False)],
)
def test_any_camera_is_localized_from_the_pavement(mapped, town, shots, tmp_path, rig, night):
    query = snapshot(town, rig, night=night)
    row = mapped.localize(written(tmp_path, town, query))
    assert (row.status[0], row.method[0]) == ("localized", "street"), row.reason[0]
    metres, degrees = errors(mapped, town, shots, row, query)
    assert metres < 0.3
    assert degrees < 1
    # Most of the true error is the map's own, which sigma must hold.
    assert 0.3 < row.sigma_m[0] < 6
    assert np.linalg.norm(centers(row, town) - query.center) < 2.5 * row.sigma_m[0]


def test_the_buildings_are_in_the_row_the_view_and_the_files(mapped, town, workspace, tmp_path):
    query = snapshot(town, east=10)
    folder = written(tmp_path, town, query)
    (named,) = mapped.localize(folder, output=tmp_path / "poses.csv", overlays=tmp_path / "check").buildings
    mapped.localize(folder, output=tmp_path / "poses.geojson")
    assert pd.read_csv(tmp_path / "poses.csv").buildings[0] == named
    assert json.loads((tmp_path / "poses.geojson").read_text())["features"][0]["properties"]["buildings"] == named
    assert set(workspace.sql("select buildings from localizations where name = %s", [query.name]).buildings) == {named}
    assert Image.open(tmp_path / f"check/{query.name}.overlay.jpg").size == (640, 480)

    numbers = np.flatnonzero(np.isin(np.flatnonzero(town.boxes[:, 8] == BUILDING), view_of(town, query).boxes))
    uids = mapped.layer("buildings").set_index("id").uid[[int(id) for id in named.split()[:4]]]
    assert len(uids) == 4
    assert set(uids) <= {f"building-{number + 1}" for number in numbers}


def test_what_is_not_on_the_map_is_refused(mapped, town, tmp_path):
    other = Town(32, 1)
    folder = written(tmp_path, other, snapshot(other), snapshot(other, "unknown"))
    Image.new("RGB", (640, 480)).save(folder / "black.jpg")
    Image.new("RGB", (3000, 2), "red").save(folder / "strip.png")
    true = Image.open(written(tmp_path / "true", town, snapshot(town)) / "phone-8.jpg")
    true.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(folder / "mirrored.jpg")
    rows = mapped.localize(folder)
    assert set(zip(rows.status, rows.method, strict=True)) == {("refused", "street")}
    assert rows[["lon", "sigma_m", "buildings"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("rig", "source", "target"),
    [
        ("dashcam", (20, 40, 220, 240), (20, 40, 220, 240)),
        ("dashcam", (380, 20, 630, 265), (380, 20, 630, 265)),
        ("unknown", (220, 90, 420, 290), (220, 90, 420, 290)),
        ("dashcam", (0, 0, 420, 350), (0, 0, 420, 350)),
        ("unknown", (0, 60, 640, 290), (0, 60, 640, 290)),
        ("unknown", (0, 0, 640, 480), (192, 144, 448, 336)),
        ("unknown", (0, 0, 640, 480), (100, 75, 540, 405)),
    ],
    ids=["13% of the frame", "20%", "13%, ahead", "48%", "48%, a strip", "a whole view in 16%", "in 47%"],
)
def test_a_poster_of_a_mapped_place_does_not_place_a_photo_taken_elsewhere(
    mapped, shots, files, tmp_path, rig, source, target
):
    other = Town(32, 1)
    folder = written(tmp_path, other, elsewhere := snapshot(other, rig))
    photo, (left, top, right, bottom) = Image.open(folder / elsewhere.name), target
    photo.paste(Image.open(files.photos / shots[3].name).resize((right - left, bottom - top), box=source), target)
    photo.save(folder / elsewhere.name, quality=95)
    (reason,) = mapped.localize(folder).reason
    assert "only a small part" in reason or "well enough" in reason


@pytest.mark.parametrize("night", [False, True])
def test_a_photo_with_its_middle_hidden_is_localized(mapped, town, shots, tmp_path, night):
    van = Box(11.5, 26.1, 1.3, 0.2, 0.9, 1.3, 1, 0, PLAIN, 200, 200, 40)
    query = snapshot(town, night=night)._replace(occluders=np.array([van]))
    assert (view_of(town, query).boxes == len(town.boxes)).mean() > 0.25
    row = mapped.localize(written(tmp_path, town, query))
    assert row.status[0] == "localized", row.reason[0]
    assert errors(mapped, town, shots, row, query)[0] < 0.3


def test_a_false_prior_does_not_move_the_pose(mapped, town, tmp_path):
    folder = written(tmp_path, town, snapshot(town))
    lon, lat, _ = town.geographic(snapshot(town).center)[0]
    rows = pd.concat(mapped.localize(folder, near=(lon + off, lat), within=20) for off in (0, 0.0012, 0.05))
    assert np.ptp(centers(rows, town), axis=0).max() < 0.1


@pytest.mark.parametrize("night", [False, True])
def test_the_index_finds_the_tiles_and_the_cache_stays_in_bounds(mapped, town, shots, tmp_path, monkeypatch, night):
    monkeypatch.setattr(street_map, "MAX_TILES", 1)
    monkeypatch.setattr(street_map, "VOTED_TILES", 1)
    street_map._cache.clear()
    query = snapshot(town, night=night)
    row = mapped.localize(written(tmp_path, town, query))
    assert row.status[0] == "localized", row.reason[0]
    assert errors(mapped, town, shots, row, query)[0] < 0.3
    assert len(street_map._cache) in (2, 4)  # The two parts of one tile, for each kind of features.
    assert 0 < street_map._cache.currsize <= street_map._cache.maxsize == street_map.CACHE_BYTES


def test_a_photo_that_looks_down_is_passed_on_unread(mapped, town, tmp_path, monkeypatch):
    folder = written(tmp_path, town, query := snapshot(town))
    (folder / "cameras.csv").write_text(f"name,pitch\n{query.name},-85\n")
    monkeypatch.delattr("urbanloc.jobs.localize.methods.street.read_photo")
    assert "looks down" in mapped.localize(folder).reason[0]


def test_a_region_without_the_product_says_what_it_needs(region, mapped, files):
    region.ingest_photos(files.photos)
    with pytest.raises(InputError, match="--method street, which takes photos, ingest street photos"):
        region.localize(files.photos, method="street")
    with pytest.raises(InputError, match="cannot localize masks"):
        mapped.localize(files.photos, method="street", masks=True)
