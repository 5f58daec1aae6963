import numpy as np
import torch

from tests.vision.render.scenes import boxes
from urbanloc.vision.lod.segmenter import _refine_edges
from urbanloc.vision.lod.training_samples import TrainingArea, render_training_sample
from urbanloc.vision.render import Renderer


def test_a_training_sample_does_not_depend_on_the_buildings_ids():
    mesh = boxes([(-20, -20, 0), (5, -20, 0), (-10, 5, 0)], [(-5, -5, 15), (20, -5, 15), (10, 20, 15)])

    def sample(ids):
        renderer = Renderer(mesh=mesh._replace(ids=ids), device="cpu")
        site = TrainingArea(renderer, renderer, np.zeros((1, 3)), np.array([[-100, -100], [100, 100]]))
        return render_training_sample(site, np.random.default_rng(0))

    first, second = sample(mesh.ids), sample(1000 - mesh.ids)
    assert first.known.any(), "no walls are in view"
    np.testing.assert_array_equal(first.image, second.image)


def test_a_mask_that_is_a_little_off_is_drawn_to_the_roofs_edge():
    roof = torch.zeros(1, 1, 48, 48)
    roof[..., 12:36, 12:36] = 1
    colors = 0.4 + roof * torch.tensor([0.2, -0.1, 0]).view(1, 3, 1, 1)
    logits = 4 * roof.roll(2, dims=3) - 2
    assert ((_refine_edges(logits, colors) > 0) == roof.bool()).all()
