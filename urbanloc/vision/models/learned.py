"""ALIKED features and the LightGlue matcher, through kornia."""

import re

import kornia.feature
import numpy as np
import torch

from urbanloc.vision.arrays import Array
from urbanloc.vision.features import Features
from urbanloc.vision.models.device import best_device
from urbanloc.vision.models.hosting import hosted
from urbanloc.vision.models.weights import LIGHTGLUE, Weights, aliked_weights, loading


class Aliked:
    def __init__(self, weights: Weights) -> None:
        self._model = kornia.feature.ALIKED("aliked-n16rot").eval().to(best_device())
        self._model.load_state_dict(torch.load(weights.file(), "cpu", weights_only=True))

    @torch.inference_mode()
    def __call__(self, rgb: Array, limit: int) -> tuple[Array, Array]:
        self._model.dkd.n_limit = limit
        (found,) = self._model(torch.from_numpy(rgb).to(best_device()).permute(2, 0, 1)[None] / 255)
        order = found.keypoint_scores.argsort(descending=True, stable=True)[:limit]
        return found.keypoints[order].cpu().numpy() + 0.5, found.descriptors[order].cpu().numpy()


class LightGlue:
    def __init__(self, weights: Weights) -> None:
        self._model = kornia.feature.LightGlue(None, input_dim=128).eval().to(best_device())
        state = torch.load(weights.file(), "cpu", weights_only=True)
        # The published file names the layers as the paper's first code did, and lacks a buffer that is derived.
        state = {re.sub(r"^(\w+_attn)\.(\d+)", r"transformers.\2.\1", name): value for name, value in state.items()}
        self._model.load_state_dict(dict(self._model.named_buffers()) | state)

    @torch.inference_mode()
    def __call__(self, first: Features, second: Features) -> Array:
        if min(len(first.positions), len(second.positions)) < 2:
            return np.zeros((0, 2), int)
        found = self._model({"image0": _tensors(first), "image1": _tensors(second)})
        return np.asarray(found["matches"][0].cpu().numpy())


def aliked(file: str) -> Aliked:
    with loading("ALIKED", "Set aliked_weights to a copy of its weights, or features=sift."):
        return _aliked(weights := aliked_weights(file), weights.identity())


def lightglue() -> LightGlue:
    with loading("LightGlue", "Check the connection, or set matcher=nearest."):
        return _lightglue(LIGHTGLUE.identity())


@hosted
def _aliked(weights: Weights, identity: str) -> Aliked:
    return Aliked(weights)


@hosted
def _lightglue(identity: str) -> LightGlue:
    return LightGlue(LIGHTGLUE)


def _tensors(features: Features) -> dict[str, torch.Tensor]:
    unit = features.descriptors / np.linalg.norm(features.descriptors, axis=1, keepdims=True)
    arrays = {"keypoints": features.positions * features.size, "descriptors": unit, "image_size": features.size}
    return {
        name: torch.tensor(array[None], dtype=torch.float32, device=best_device()) for name, array in arrays.items()
    }
