import os
import re
import subprocess
import sys

import numpy as np
import pytest
from numba import cuda

from benchmarks.embree import Embree, agreement, rotation, surface_triangles, world_rays
from tests.conftest import REPOSITORY
from tests.vision.render.scenes import boxes, kernel_as_ptx, small_views, town_heights
from urbanloc.errors import InputError, SetupError
from urbanloc.vision.camera import MODELS, PANORAMA, Camera
from urbanloc.vision.render import LAYERS, Patch, Renderer

WEST, NORTH = 32_691_000.0, 5_800_100.0
MIDDLE = np.array([WEST + 49, NORTH - 58, 500])
PINHOLE = Camera.from_colmap("SIMPLE_PINHOLE", [170, 101.5, 75], 203, 150)
POSES = {
    "nadir": ((0, -90), (0, 0, 60)),
    "far above": ((33, -90), (0.3, 0, 900)),
    "oblique": ((50, -40, 10), (-30, -30, 45)),
    "from outside": ((270, -35), (110, 0, 90)),
    "street, along an axis": ((90, 0), (0, 0, 5)),
    "street, upward": ((200, 25, -30), (0, 0, 5)),
}


@pytest.fixture(scope="module")
def heights():
    return Patch(town_heights(), WEST, NORTH, 0.5)


@pytest.fixture(scope="module")
def mesh():
    random = np.random.default_rng(1)
    lows = MIDDLE + random.uniform((-45, -50, -5), (40, 45, -4), (61, 3))
    lows = lows[np.abs(lows - MIDDLE)[:, :2].max(axis=1) > 12]
    return boxes(lows, lows + random.uniform((2, 2, 12), (8, 8, 30), lows.shape))


@pytest.fixture(scope="module")
def both(heights, mesh):
    return Renderer(heights, mesh=mesh), Embree(np.concatenate([mesh.triangles, surface_triangles(heights)]))


def assert_same_as_embree(both, mesh, camera, turn, center):
    views = both[0].render(camera, turn, center).to_host()
    depth, triangles = both[1].cast(camera, turn, center)
    ids = np.append(mesh.ids, 0)[np.clip(triangles, -1, len(mesh.ids))]
    assert agreement(views.depth[0], depth, 0.02) > 0.999
    assert np.mean(views.ids[0] == ids) > 0.999
    assert (views.silhouette == (views.ids > 0)).all()
    assert ids.any()


@pytest.mark.parametrize("pose", POSES)
def test_depth_and_ids_agree_with_embree(both, mesh, pose):
    angles, offset = POSES[pose]
    assert_same_as_embree(both, mesh, PINHOLE, rotation(*angles), MIDDLE + offset)


@pytest.mark.parametrize("model", [*MODELS, PANORAMA])
def test_every_camera_model(both, mesh, model):
    values = {"f": 90, "fx": 90, "fy": 95, "cx": 62, "cy": 43, "k1": -0.05, "k2": 0.01, "p1": 0.002, "p2": -0.003}
    params = [values.get(name, 0.001) for name in MODELS[model][1].split()] if model in MODELS else []
    camera = Camera.from_colmap(model, params, 120, 90)
    assert_same_as_embree(both, mesh, camera, rotation(120, -10), MIDDLE + np.array([0, 0, 6]))


def test_pixels_beyond_the_rim_of_a_fisheye_are_empty():
    room = Renderer(mesh=boxes([(-5, -5, -5)], [(5, 5, 5)]))
    camera = Camera.from_colmap("SIMPLE_FISHEYE", [10, 40, 40], 80, 80)
    seen = room.render(camera, np.eye(3), np.zeros(3)).to_host().silhouette[0]
    radius = np.hypot(*(np.indices((80, 80)) - 39.5))
    assert (seen == (radius < 10 * np.pi)).all()


def test_no_ray_slips_through_a_seam(heights):
    camera = Camera.from_colmap("SIMPLE_PINHOLE", [1000, 400.5, 300.5], 801, 601)
    flat = heights._replace(values=np.full((300, 300), 500, np.float32))
    # From over a corner of the grid, whole rows and diagonals of rays run along its seams.
    above_corner = np.array([WEST + 50.25, NORTH - 50.25, 600])
    for patch in (flat, heights):
        depth = Renderer(patch).render(camera, rotation(0, -90), above_corner, ["depth"]).to_host().depth
        assert not np.isnan(depth).any()
    room = Renderer(mesh=boxes([MIDDLE - 300], [MIDDLE + 300]))
    assert room.render(Camera.from_colmap(PANORAMA, [], 1001, 501), np.eye(3), MIDDLE).to_host().silhouette.all()


def test_a_gap_shows_nothing_and_a_camera_under_a_canopy_sees_out():
    values = np.zeros((41, 41), np.float32)
    values[18:23, 18:23], values[5:10, 18:23] = 10, np.nan
    renderer = Renderer(Patch(values, -20.5, 20.5, 1))
    ray = Camera.from_colmap("SIMPLE_PINHOLE", [100, 0.5, 0.5], 1, 1)
    turns, centers = [rotation(0, -90), rotation(90, -30)], [(0, 13, 50), (0, 0, 4)]
    over_gap, under_canopy = renderer.render(ray, turns, centers).to_host().depth.ravel()
    assert np.isnan(over_gap)
    assert under_canopy == pytest.approx(8, abs=1e-3)


def test_colour_is_the_orthophotos_at_the_point_that_is_hit(heights):
    rows, columns = np.indices((240, 200))
    image = np.stack([columns, rows, np.full_like(rows, 7), np.full_like(rows, 255)], axis=-1).astype(np.uint8)
    renderer, turn, center = (
        Renderer(heights, Patch(image, WEST, NORTH, 0.5)),
        rotation(20, -70),
        MIDDLE + 40 * np.eye(3)[2],
    )
    views = renderer.render(PINHOLE, turn, center).to_host()
    points = center + world_rays(PINHOLE, turn) * views.depth[0, ..., None]
    expected = np.stack([points[..., 0] - WEST, NORTH - points[..., 1]], axis=-1) / 0.5 - 0.5
    assert abs(views.color[0, ..., :2] - expected).max() <= 1.01
    assert abs((views.color[0, ..., :2] - expected).mean(axis=(0, 1))).max() < 0.03
    assert (views.color[0, ..., 2:] == (7, 255)).all()


def test_fine_detail_is_averaged_from_afar_and_gaps_are_grey():
    image = np.full((512, 512, 4), 255, np.uint8)
    image[np.indices((512, 512)).sum(axis=0) % 2 == 0, :3] = 0
    image[:, 256:] = 255, 0, 0, 0
    renderer = Renderer(Patch(np.zeros((60, 60)), -30, 30, 1), Patch(image, -25.6, 25.6, 0.1))
    camera = Camera.from_colmap("SIMPLE_PINHOLE", [100, 20, 20], 40, 40)
    color = renderer.render(camera, rotation(0, -90), (0, 0, 93)).to_host().color[0].astype(int)
    assert abs(color[:, :18] - (128, 128, 128, 255)).max() <= 1
    assert (color[:, 22:] == (214, 214, 214, 0)).all()


def test_many_views_at_once_equal_each_alone(both):
    turns = [rotation(*angles) for angles, _ in POSES.values()]
    centers = [MIDDLE + offset for _, offset in POSES.values()]
    together = both[0].render(PINHOLE, turns, centers).to_host()
    for index, pose in enumerate(zip(turns, centers, strict=True)):
        for layer in LAYERS:
            alone = both[0].render(PINHOLE, *pose, [layer]).to_host()
            np.testing.assert_array_equal(getattr(alone, layer)[0], getattr(together, layer)[index])
            assert sum(image is not None for image in vars(alone).values()) == 1


def test_near_and_far_limit_what_is_seen():
    renderer = Renderer(mesh=boxes([(-9, -9, 10), (-9, -9, 30)], [(9, 9, 11), (9, 9, 31)]))
    ray = Camera.from_colmap("SIMPLE_PINHOLE", [100, 0.5, 0.5], 1, 1)
    spans = [(0, 100), (20, 100), (12, 29)]
    assert [renderer.render(ray, np.eye(3), np.zeros(3), LAYERS, *s).to_host().ids.item() for s in spans] == [1, 2, 0]


def test_refusals():
    with pytest.raises(InputError, match="not finite"):
        Renderer().render(PINHOLE, np.eye(3), (0, np.nan, 0))
    if not cuda.is_available():
        with pytest.raises(SetupError, match="no CUDA GPU"):
            Renderer(device="cuda")


def test_the_cuda_kernel_gives_the_same_images(tmp_path):
    """On a GPU if there is one, and else in Numba's simulator."""
    if cuda.is_available():
        on_cuda = small_views("cuda")
    else:
        script = "import sys, numpy, scenes; numpy.savez(sys.argv[1], **scenes.small_views('cuda'))"
        simulated = os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_DISABLE_JIT": "1"}
        simulated["PYTHONPATH"] = str(REPOSITORY)
        subprocess.run(
            [sys.executable, "-c", script, tmp_path / "views"],
            env=simulated,
            cwd=REPOSITORY / "tests/vision/render",
            check=True,
        )
        on_cuda = np.load(tmp_path / "views.npz")
    on_cpu = small_views("cpu")
    assert set(np.unique(on_cpu["ids"])) == {0, 1, 2}
    for layer, tolerance in zip(LAYERS, (2, 1e-3, 0, 0), strict=True):
        np.testing.assert_allclose(on_cuda[layer].astype(float), on_cpu[layer].astype(float), atol=tolerance)


def test_the_cuda_kernel_compiles_and_computes_in_float32():
    pytest.importorskip("numba_cuda")
    assert not re.findall(r"\b(?:add|sub|mul|fma|div|sqrt)\S*\.f64", ptx := kernel_as_ptx())
    assert re.search(r"fma\S*\.f32", ptx)


def test_it_imports_without_the_rest_of_the_platform():
    heavy = "{'psycopg', 'pyproj', 'rasterio', 'ray', 'shapely', 'torch'}"
    script = f"import sys, urbanloc.vision.render; assert not {heavy} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)
