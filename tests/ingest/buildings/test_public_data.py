import numpy as np
import pytest
from PIL import Image

from urbanloc.errors import InputError

MODELS = {
    "formats/citygml/52397519_bldg_6697_op.gml": (None, 13, (139.74, 35.26)),
    "formats/citygml/LoD1_24045862_2_2021-01-25.gml": (None, 9, (7.58, 52.91)),
    "formats/citygml/LoD2_32_325_5729_1_NW.gml": (None, 29, (6.48, 51.69)),
    "formats/citygml/lod2_buildings_v3.gml": (None, 100, (13.04, 52.33)),
    "formats/cityjson/3dbag_b2.city.json": (None, 2, (4.37, 52.00)),
    "formats/cityjson/3dbag_b2.city.jsonl": (None, 2, (4.37, 52.00)),
    "formats/cityjson/zurich_subset_lod2.json": (None, 49, (8.53, 47.38)),
    "formats/cityjson/lod2_buildings_as_CityJSON_features.jsonl": ("EPSG:3068", 100, (13.04, 52.33)),
    "formats/cityjson/DH_01_subs.city.json": ("EPSG:7415", 4, (4.27, 52.10)),
    "formats/cityjson/multi_lod.json": ("EPSG:7415", 10, (5.37, 51.72)),
    "formats/cityjson/rotterdam_subset.json": ("EPSG:7415", 16, (4.46, 51.91)),
    "geodata/delft/testarea.json": (None, 160, (4.37, 52.01)),
    "aerial/uavd4l/buildings.city.json": (None, 701, (113.00, 28.29)),
}


@pytest.mark.parametrize("name", MODELS)
def test_city_models_land_in_their_cities(region, data, name):
    crs, count, place = MODELS[name]
    if crs:
        with pytest.raises(InputError, match="--crs"):
            region.ingest_buildings(data / name)
    assert region.ingest_buildings(data / name, crs=crs).complete
    found = region.layer("buildings")
    assert len(found) == count
    assert found.get_coordinates().median().tolist() == pytest.approx(place, abs=0.02)
    assert found.is_valid.all()
    assert 3 < found.height_m.median() < 30
    assert 20 < found.area_m2.mean() < 1000


def test_sizes_are_those_that_the_agency_states(region, data):
    report = region.ingest_buildings(*sorted(data.glob("formats/citygml/LoD2_32_*")))
    assert "LoD2_32_324_5730_1_NW.gml holds no buildings" in report.warnings[0]
    found = region.layer("buildings")
    stated = found.attributes.str.get("measuredHeight").dropna()
    assert found.height_m[stated.index].tolist() == pytest.approx(stated.tolist(), abs=0.01)
    assert len(stated) == 28


def test_outlines_without_heights(region, data):
    path = data / "geodata/kampala/labels.geojson"
    with pytest.raises(InputError, match="--default-height"):
        region.ingest_buildings(path)
    assert region.ingest_buildings(path, default_height=4).counts == {"added": 206}
    assert region.layer("buildings").get_coordinates().median().tolist() == pytest.approx((32.59, 0.35), abs=0.01)


def test_delft_from_footprints_and_lidar_is_like_the_published_model(new_region, data):
    made, published, delft = new_region(), new_region(), data / "geodata/delft"
    made.ingest_lidar(*sorted(delft.glob("*.laz")), crs="EPSG:7415")
    made.ingest_buildings(delft / "bgt_pand.sqlite")
    published.ingest_buildings(delft / "testarea.json")
    ours, theirs = (region.layer("buildings").set_index("uid") for region in (made, published))
    assert len(ours) >= 158
    assert (ours.roof_alt - theirs.roof_alt).abs().median() < 1
    assert (ours.area_m2 - theirs.area_m2).abs().max() < 0.1


def test_silhouettes_at_the_true_poses_match_masks_made_elsewhere(region, data, tmp_path):
    folder = data / "aerial/uavd4l"
    region.ingest_buildings(folder / "buildings.city.json")
    header, *poses = (folder / "truth_near.csv").read_text().splitlines()[:21]
    lens = ",SIMPLE_PINHOLE,560 301 224,602,448\n"
    (tmp_path / "c.csv").write_text(f"{header},camera_model,camera_params,width,height\n{lens.join(poses)}{lens}")
    overlaps = []
    for view in region.views(tmp_path / "c.csv", layers=["silhouette"]):
        mask = np.array(Image.open(folder / "near" / view.name).convert("L")) > 0
        overlaps.append((mask & view.silhouette).sum() / (mask | view.silhouette).sum())
    assert np.median(overlaps) > 0.75  # The masks are ragged, and have buildings shifted or missing.
