import numpy as np
import torch

from tests.vision.render.scenes import boxes
from urbanloc.vision.lod.lessons import Site, take_lesson
from urbanloc.vision.lod.segmenter import _snapped
from urbanloc.vision.render import Renderer


def test_a_lesson_does_not_depend_on_the_buildings_ids():
    mesh = boxes([(-20, -20, 0), (5, -20, 0), (-10, 5, 0)], [(-5, -5, 15), (20, -5, 15), (10, 20, 15)])

    def lesson(ids):
        renderer = Renderer(mesh=mesh._replace(ids=ids), device="cpu")
        site = Site(renderer, renderer, np.zeros((1, 3)), np.array([[-100, -100], [100, 100]]))
        return take_lesson(site, np.random.default_rng(0))

    first, second = lesson(mesh.ids), lesson(1000 - mesh.ids)
    assert first.known.any(), "no walls are in view"
    np.testing.assert_array_equal(first.image, second.image)


def test_a_mask_that_is_a_little_off_is_drawn_to_the_roofs_edge():
    roof = torch.zeros(1, 1, 48, 48)
    roof[..., 12:36, 12:36] = 1
    colors = 0.4 + roof * torch.tensor([0.2, -0.1, 0]).view(1, 3, 1, 1)
    logits = 4 * roof.roll(2, dims=3) - 2
    assert ((_snapped(logits, colors) > 0) == roof.bool()).all()
