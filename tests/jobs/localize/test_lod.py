"""The `segmenter` stage and `localize --method lod`, on the generated town."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from urbanloc.demo.files import TownFiles
from urbanloc.demo.flights import HEIGHT, WIDTH, write_flight
from urbanloc.demo.geodata import HEIGHTS, write_geodata
from urbanloc.demo.queries import score_method, write_queries
from urbanloc.demo.town import Town
from urbanloc.errors import InputError
from urbanloc.geo.frame import frame_of, utm_crs

TOWN = Town(seed=2, size=2)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    files = TownFiles(tmp_path_factory.mktemp("town"))
    write_geodata(files, TOWN)
    return files


@pytest.fixture(scope="module")
def flight(tmp_path_factory):
    write_queries(folder := tmp_path_factory.mktemp("queries"), TOWN, 3)
    return folder / "flight", pd.read_csv(folder / "truth/flight.csv")


@pytest.fixture(scope="module")
def bare(new_region, files):
    region = new_region()
    region.ingest_buildings(files.buildings, heights=HEIGHTS)
    return region


def metres_off(found, truth):
    frame = frame_of(utm_crs(truth.lon.iloc[0], truth.lat.iloc[0]))
    here, there = (np.column_stack([*frame.from_lonlat(each.lon, each.lat), each.alt]) for each in (found, truth))
    return np.linalg.norm(here - there, axis=1)


def test_masks_need_no_build_however_they_are_saved(bare, flight, tmp_path):
    photos, truth = flight
    stated = pd.read_csv(photos / "cameras.csv").iloc[:1]
    lens = stated[["camera_model", "camera_params"]].assign(width=WIDTH, height=HEIGHT)
    truth.iloc[:1].join(lens).to_csv(tmp_path / "true.csv", index=False)
    (view,) = bare.views(tmp_path / "true.csv", layers=["silhouette"])
    inside, masks = view.silhouette, tmp_path / "masks"
    saved = {
        "a-bits.png": inside,
        "b-ones.png": inside.astype(np.uint8),
        "c-deep.png": inside.astype(np.uint16),
        "d-red.png": inside[..., None] * np.array([128, 0, 0], np.uint8),
        "e-lossy.jpg": inside * np.uint8(255),
        "f-empty.png": np.zeros_like(inside),
        "g-photo.png": np.array(Image.open(photos / "000.jpg")),
        "h-strip.png": np.tile(inside, 7),
    }
    masks.mkdir()
    for name, pixels in saved.items():
        Image.fromarray(pixels).save(masks / name)
    pd.concat(stated.assign(name=name) for name in saved).to_csv(masks / "cameras.csv", index=False)

    found = bare.localize(masks, masks=True)
    assert list(found.status) == ["localized"] * 5 + ["refused"] * 3
    assert metres_off(found[:5], truth[:1]).max() < 0.5
    assert "no buildings" in found.reason[5]
    assert "not a mask" in found.reason[6]
    assert "a strip" in found.reason[7]


def test_photos_need_no_segmenter_and_another_town_is_refused(bare, flight, tmp_path):
    photos, truth = flight
    with pytest.raises(InputError, match="--method lod"):
        bare.localize(photos)
    found = bare.localize(photos, method="lod")
    assert (metres_off(found, truth) < np.minimum(1, 2 * found.sigma_m)).all(), list(found.reason)
    assert set(bare.localize(write_flight(tmp_path, Town(seed=3, size=2), 3)[0], method="lod").status) == {"refused"}


def test_photos_are_localized_by_a_trained_or_a_borrowed_segmenter(new_region, bare, files, flight, in_process):
    photos, truth = flight
    trained = new_region()
    trained.ingest_ortho(files.ortho)
    trained.ingest_dsm(files.ground, terrain=True)
    trained.ingest_buildings(files.buildings, heights=HEIGHTS)
    trained.configure(segmenter_views=96)
    assert "segmenter" not in [stage.stage for stage in trained.plan().stages]
    assert trained.build("lod").complete
    assert "segmenter" in [stage.stage for stage in trained.plan().stages]
    bare.configure(segmenter=f"from:{trained.name}")
    found = bare.localize(photos, method="lod")
    assert list(found.status) == ["localized"] * 3, list(found.reason)
    assert metres_off(found, truth).max() < 3
    assert score_method(trained, photos.parent, "lod").right == 3


def test_the_segmenter_is_trained_again_only_on_request_or_on_twice_the_buildings(region, files, tmp_path, in_process):
    model, path = json.loads(files.buildings.read_text()), tmp_path / "part.city.json"

    def stale_with(count):
        path.write_text(json.dumps(model | {"CityObjects": dict(list(model["CityObjects"].items())[:count])}))
        region.ingest_buildings(path, heights=HEIGHTS)
        return region.plan("lod").stages[0].to_run

    assert not stale_with(20), "there is no orthophoto to learn from"
    region.ingest_ortho(files.ortho)
    region.configure(segmenter_views=16)
    assert region.build("lod").stages[0].built == 1
    assert not stale_with(39)
    assert stale_with(40)
    assert not stale_with(30)
    region.configure(segmenter_seed=1)
    assert stale_with(30)
    region.configure(segmenter="none")
    assert not stale_with(30)


@pytest.mark.parametrize(("kind", "count"), [("near", 6), ("far", 2)])
def test_masks_of_a_published_city_model(region, data, kind, count):
    folder = data / "aerial/uavd4l"
    truth = pd.read_csv(folder / f"truth_{kind}.csv")[-count:]
    region.ingest_buildings(folder / "buildings.city.json")
    found = region.localize(*(folder / kind / name for name in truth.name), masks=True)
    assert metres_off(found, truth).max() < 2.5
