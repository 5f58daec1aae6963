import numpy as np
import pandas as pd
import pytest
import rasterio
from psycopg import sql

from benchmarks import regent_street
from benchmarks.city import CRS, ORIGIN, City, shifted_crs, store
from benchmarks.objects import served
from urbanloc.demo.score import read_table, score_objects

CITY = City(31, blocks=1)


@pytest.fixture(scope="module")
def drives():
    return list(CITY.drives())


@pytest.fixture
def mapped(new_region, in_process):
    def build(drives, crs=CRS):
        region = new_region(crs=crs)
        store(region, drives)
        assert region.build().complete
        return region

    return build


def content(region):
    """The map without its ids."""
    seen = region.layer("sightings").sort_values(["image", "left_px"]).groupby("object_id")["image"].agg(" ".join)
    objects = (
        read_table(region.layer("objects")).join(seen, on="id").drop(columns=["id", "region", "geom", "support_id"])
    )
    return pd.DataFrame(objects).sort_values(["lon", "alt"], ignore_index=True)


def test_objects_are_published_with_their_columns_and_sightings(mapped, drives):
    region = mapped(drives)
    objects, sightings = region.layer("objects").set_index("id"), region.layer("sightings")
    score = score_objects(objects, CITY.truth(np.array([row["shows"] for _, found in drives for row in found])))
    assert min(score.precision, score.recall) >= 0.95
    assert sightings.groupby("object_id").size().to_dict() == objects.sightings.to_dict()
    assert sightings.groupby("object_id").captured_at.max().to_dict() == objects.last_seen.to_dict()
    assert not sightings.duplicated(["object_id", "image_id"]).any()
    assert objects.confidence.between(0.5, 1).all()
    assert objects.facing[objects["class"] == "traffic_sign"].between(0, 360).all()
    assert objects.facing[objects["class"] == "pole"].isna().all()
    assert objects.above_ground_m[objects["class"] == "street_light"].median() == pytest.approx(7.9, abs=0.4)
    assert not any(stage.to_run for stage in region.plan().stages)


def test_the_map_does_not_depend_on_the_order_and_ids_stay(mapped, drives):
    whole, region = mapped(drives), mapped(drives[1::2][::-1])
    before = region.layer("objects").set_index("id")
    added = store(region, [(images[::-1], found[::-1]) for images, found in drives[::2]], "more")
    region.build()
    pd.testing.assert_frame_equal(content(region), content(whole))
    assert before.index.isin(region.layer("objects").id).mean() > 0.95

    region.remove_source(added)
    region.build()
    assert before.index.isin(region.layer("objects").id).mean() > 0.98


def test_the_map_does_not_depend_on_where_tiles_end(mapped, drives):
    region, shifted = mapped(drives), mapped(drives, shifted_crs(128))
    before = region.layer("objects")
    same = score_objects(shifted.layer("objects"), before, 0.3)
    assert min(same.precision, same.recall) >= 0.99

    region.configure(tile_m=128)
    region.build()
    after = region.layer("objects")
    assert len(set(after.id) ^ set(before.id)) <= 0.01 * len(before)


def test_a_change_too_small_to_matter_keeps_the_rows_but_corrected_times_do_not(mapped, drives, stores):
    region = mapped(drives[:2])
    nudge = sql.SQL("update image set alt = alt + 0.004 where region_id = %(region)s").format()
    stores.db.execute(nudge, region=region._record.id)
    stage = next(stage for stage in region.build().stages if stage.stage == "objects")
    assert stage.kept > stage.built == 0

    before = region.layer("objects").set_index("id").last_seen
    later = sql.SQL("update image set captured_at = captured_at + interval '2 hours' where region_id = %(region)s")
    stores.db.execute(later.format(), region=region._record.id)
    region.build()
    assert set(region.layer("objects").set_index("id").last_seen - before) == {pd.Timedelta(hours=2)}


def test_objects_stand_on_the_ground_model(mapped, drives, tmp_path):
    region, corner = mapped(drives[:4]), ORIGIN - 300 + 300j
    grid = {
        "width": 300,
        "height": 300,
        "crs": CRS,
        "transform": rasterio.Affine(2, 0, corner.real, 0, -2, corner.imag),
    }
    with rasterio.open(tmp_path / "ground.tif", "w", count=1, dtype="float32", **grid) as file:
        file.write(np.full((1, 300, 300), 250, np.float32))
    region.ingest_dsm(tmp_path / "ground.tif", terrain=True)
    assert region.build().complete
    objects = region.layer("objects")
    assert len(objects) > 20
    assert objects.geometry.z.to_numpy() == pytest.approx(250 + objects.above_ground_m, abs=0.01)


def test_photos_that_look_in_no_known_direction_give_no_objects(mapped, drives):
    images, found = drives[0]
    assert mapped([([row | {"heading": None} for row in images], found)]).layer("objects").empty


def test_grid_city(data, new_region):
    folder = data / "street/grid-city"
    region = new_region(bbox=[float(edge) for edge in (folder / "bbox.txt").read_text().split(",")])
    with served(folder):
        region.ingest_mapillary(images=False)
    assert region.build().complete
    score = score_objects(region.layer("objects"), folder / "truth_objects.csv")
    assert min(score.precision, score.recall) >= 0.95
    assert score.calibrated


def test_regent_street(data):
    folder = data / "street/regent-street"
    assert score_objects(regent_street.locate(folder / "detection_input.csv"), folder / "truth_objects.csv", 3).f1 > 0.5
