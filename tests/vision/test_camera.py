import numpy as np
import pycolmap
import pytest

from urbanloc.errors import InputError
from urbanloc.vision.camera import MODELS, PANORAMA, Camera

WIDTH, HEIGHT = 1200, 800


def random_params(model, random):
    if model == PANORAMA:
        return [WIDTH, HEIGHT]
    focal = random.uniform(800, 1500)
    known = {
        "f": focal,
        "fx": focal,
        "fy": focal * 1.01,
        "cx": random.uniform(580, 620),
        "cy": random.uniform(380, 420),
    }
    spreads = {"k1": 0.1, "p1": 0.003, "p2": 0.003}
    return [known.get(name) or random.uniform(-1, 1) * spreads.get(name, 0.01) for name in MODELS[model][1].split()]


@pytest.mark.parametrize("model", [*MODELS, PANORAMA])
@pytest.mark.parametrize("seed", range(3))
def test_projection_agrees_with_colmap_and_inverts(model, seed):
    random = np.random.default_rng(seed)
    params, pixels = random_params(model, random), random.uniform(0, (WIDTH, HEIGHT), (200, 2))
    camera = Camera.from_colmap(model, params, WIDTH, HEIGHT)
    points = camera.rays(pixels) * random.uniform(0.5, 100, (200, 1))
    theirs = pycolmap.Camera(model=model, width=WIDTH, height=HEIGHT, params=params)
    assert np.linalg.norm(camera.rays(pixels), axis=1) == pytest.approx(1)
    assert camera.pixels(points) == pytest.approx(pixels, abs=1e-5)
    assert theirs.img_from_cam(points) == pytest.approx(pixels, abs=1e-5)
    assert camera.resized(300, 100).pixels(points) == pytest.approx(pixels / (4, 8), abs=1e-5)
    assert Camera.from_colmap(*camera.to_colmap(), WIDTH, HEIGHT) == camera


def test_points_behind_or_folded_back_into_the_image_are_not_seen():
    camera = Camera.from_colmap("RADIAL", [1000, 600, 400, 0, -0.05], WIDTH, HEIGHT)
    assert camera.sees(camera.pixels([[0, 0, 1], [0, 0, -1], [2.1, 0, 1], [1, 0, 0]])).tolist() == [True] + [False] * 3


def test_a_fisheye_sees_behind_its_own_plane():
    camera = Camera.from_colmap("SIMPLE_FISHEYE", [250, 500, 500], 1000, 1000)
    angle = np.radians(105)
    assert camera.pixels([np.sin(angle), 0, np.cos(angle)])[0] == pytest.approx((500 + 250 * angle, 500))


def test_part_of_a_panorama_has_the_rays_of_the_whole():
    whole, part = (
        Camera.from_colmap(PANORAMA, [], 800, 400),
        Camera.from_colmap(PANORAMA, [800, 400, 100, 150], 400, 100),
    )
    assert part.rays([30, 40]) == pytest.approx(whole.rays([130, 190]))
    assert part.to_colmap() == (PANORAMA, [800, 400, 100, 150])


@pytest.mark.parametrize("params", [[0, 1, 1], [-5, 1, 1], [100, np.nan, 1], [100, 1]])
def test_impossible_parameters_are_refused(params):
    with pytest.raises(InputError):
        Camera.from_colmap("SIMPLE_PINHOLE", params, WIDTH, HEIGHT)
