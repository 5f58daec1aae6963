import json

import numpy as np
import pytest
import rasterio
from PIL import Image

from benchmarks.embree import Embree, agreement, surface_triangles, world_rays
from tests.ingest.buildings.make import cityjson, cube
from tests.vision.render.scenes import town_heights
from urbanloc.errors import InputError
from urbanloc.geo.frame import frame_of
from urbanloc.jobs.stages import render_scene
from urbanloc.vision.camera import Camera
from urbanloc.vision.render import Patch

CRS = "EPSG:25832"
CORNER = np.array([644 * 1024.0, 5664 * 1024.0])
"""Near a northing of 5,800,000, and where four tiles meet."""
HEIGHTS = Patch(town_heights(600, 600), CORNER[0] - 150, CORNER[1] + 150, 0.5)
CAMERA = Camera.from_colmap("RADIAL", [150, 80, 60, -0.1, 0.01], 160, 120)
POSES = {
    "nadir.jpg": ((0, 0, 600), (10, -90, 0)),
    "flight 2/oblique.v1": ((-60, -80, 560), (35, -25, 5)),
    "street": ((0, 0, 505), (200, 0, 0)),
}
HEADER = "name,lon,lat,alt,heading,pitch,roll,camera_model,camera_params,width,height"


def save_raster(path, bands, cell):
    transform = rasterio.Affine(cell, 0, HEIGHTS.west, 0, -cell, HEIGHTS.north)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with rasterio.open(path, "w", crs=CRS, transform=transform, dtype=bands.dtype, **shape) as file:
        file.write(bands)
    return path


def save_cameras(path, poses=POSES):
    lines = [HEADER]
    for name, ((x, y, alt), angles) in poses.items():
        lon, lat = frame_of(CRS).to_lonlat(*(CORNER + np.array([x, y])))
        lines.append(",".join(map(str, [name, lon, lat, alt, *angles, "RADIAL,150 80 60 -0.1 0.01,160,120"])))
    path.write_text("\n".join(lines))
    return path


def pose(name):
    (x, y, alt), angles = POSES[name]
    center = np.array([CORNER[0] + x, CORNER[1] + y, alt])
    return frame_of(CRS).rotations(*frame_of(CRS).to_lonlat(*center[:2]), angles)[0], center


def save_tower(path, top):
    path.write_text(json.dumps(cityjson({"tower": cube((*(CORNER + 5), 490), (10, 10, top - 490))}, 25832)))
    return path


@pytest.fixture(scope="module")
def town(new_region, tmp_path_factory):
    folder, region = tmp_path_factory.mktemp("town"), new_region()
    rows, columns = np.indices((600, 600))
    region.ingest_dsm(save_raster(folder / "dsm.tif", HEIGHTS.values[None], 0.5))
    region.ingest_ortho(
        save_raster(folder / "ortho.tif", np.uint8([columns // 3 + 20, rows // 3 + 20, rows * 0 + 90]), 0.5)
    )
    region.ingest_buildings(save_tower(folder / "tower.json", 530))
    return region


@pytest.fixture(scope="module")
def embree():
    return Embree(surface_triangles(HEIGHTS))


@pytest.fixture
def cameras(tmp_path):
    return save_cameras(tmp_path / "cameras.csv")


@pytest.mark.parametrize("in_shells", [False, True])
def test_nothing_shifts_at_a_tiles_edge_or_a_large_northing(town, embree, cameras, in_shells, monkeypatch):
    assert len(town.layer("raster_tiles").query("layer == 'dsm'")) == 4
    monkeypatch.setattr(render_scene.RenderScene, "fits_in_memory", lambda *_: not in_shells)
    for view in town.views(cameras, geometry="dsm"):
        turn, center = pose(view.name)
        assert agreement(view.depth, embree.cast(CAMERA, turn, center)[0], 0.02) > 0.999
        seen = ~np.isnan(view.depth)
        x, y, _ = (center + world_rays(CAMERA, turn) * view.depth[..., None])[seen].T
        errors = view.color[seen, :2] - (np.stack([x - HEIGHTS.west, HEIGHTS.north - y], axis=-1) / 1.5 + 19.5)
        assert np.percentile(abs(errors), 99) < 2
        assert abs(errors.mean(axis=0)).max() < 0.5


def test_a_region_too_large_for_memory_is_coarser_only_far_away(town, embree, cameras, monkeypatch):
    monkeypatch.setattr(render_scene, "MAX_HEIGHT_CELLS", 500 * 500)
    for view in town.views(cameras, geometry="dsm", layers=["depth"]):
        expected = embree.cast(CAMERA, *pose(view.name))[0]
        assert agreement(view.depth[expected < 120], expected[expected < 120], 0.02) > 0.999
        assert agreement(view.depth, expected, 3) > 0.97


def test_the_command_writes_each_layer(town, cli, cameras, tmp_path):
    listed = json.loads(cli("render", town.name, "--cameras", cameras, "--output", tmp_path / "out", "--json").stdout)
    assert listed[1]["depth"] == str(tmp_path / "out/depth/flight 2/oblique.v1.tif")
    assert listed[0]["color"] == str(tmp_path / "out/color/nadir.png")
    color, depth, ids, silhouette = (np.array(Image.open(path)) for path in list(listed[0].values())[1:])
    view = next(town.views(cameras))
    assert (color == view.color[..., :3]).all()
    assert (depth == view.depth).all()
    assert set(np.unique(ids)) == {0, town.layer("buildings").id.item()}
    assert (silhouette == (ids > 0) * 255).all()
    turn, center = pose("nadir.jpg")
    roof = np.array([*(CORNER + 10), 530])
    column, row = CAMERA.pixels(turn @ (roof - center))[0].astype(int)
    assert ids[row, column]
    assert depth[row, column] == pytest.approx(np.linalg.norm(roof - center), abs=0.1)


def test_a_dsm_above_a_roof_does_not_hide_the_buildings_id(new_region, cameras, tmp_path):
    region = new_region()
    region.ingest_dsm(save_raster(tmp_path / "dsm.tif", np.full((1, 30, 30), 520, np.float32), 10))
    region.ingest_buildings(save_tower(tmp_path / "low.json", 518))
    view, bare = (next(region.views(cameras, geometry=geometry)) for geometry in ("all", "buildings"))
    assert view.silhouette.sum() > 200
    assert (np.isnan(bare.depth) == ~view.silhouette).all()
    assert (view.depth[view.silhouette] < bare.depth[view.silhouette]).all()


def test_without_heights_the_orthophoto_lies_at_the_buildings_feet(region, cameras, tmp_path):
    region.ingest_ortho(save_raster(tmp_path / "ortho.tif", np.full((3, 30, 30), 77, np.uint8), 10))
    with pytest.raises(InputError, match="Ingest a DSM, LiDAR or buildings"):
        region.views(cameras)
    region.ingest_buildings(save_tower(tmp_path / "tower.json", 530))
    view = next(region.views(cameras))
    assert view.depth[60, 80] == pytest.approx(110, abs=0.01)
    assert view.color[60, 80].tolist() == [77, 77, 77, 255]


def test_a_view_of_nothing_is_pointed_out(town, tmp_path, caplog):
    town.render(save_cameras(tmp_path / "c.csv", {"low": ((0, 0, 100), (0, -90, 0))}), tmp_path)
    assert "Nothing is visible in 1 of the views, such as low" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",width,height", ",w,h", "nadir.jpg has no width, height"),
        ("street,", "../street,", "inside the output folder"),
        ("street,", "/street,", "inside the output folder"),
        ("street,", "NADIR.png,", "written to the same files"),
        (",160,120", ",90000,90000", "the limit is"),
        ("lon,lat", "lat,lon", "swapped"),
    ],
)
def test_bad_cameras_are_refused_before_anything_is_written(town, cameras, tmp_path, old, new, message):
    cameras.write_text(cameras.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        town.render(cameras, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_other_refusals(town, cameras):
    with pytest.raises(InputError, match="the layers are color, depth"):
        town.views(cameras, layers=["normals"])
    with pytest.raises(InputError, match=r"max_distance: .* greater than 0"):
        town.views(cameras, max_distance=0)
    with pytest.raises(InputError, match="Cannot write"):
        town.render(cameras, cameras)
