"""ALIKED features and the LightGlue matcher, through kornia."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import kornia.feature
import numpy as np
import torch

from urbanloc.errors import ModelError
from urbanloc.vision.arrays import Array
from urbanloc.vision.device import best_device
from urbanloc.vision.features import Features

ALIKED_MODEL = "aliked-n16rot"


class Aliked:
    def __init__(self, weights: str) -> None:
        with _loading("ALIKED", "Set aliked_weights to a copy of its weights, or features=sift."):
            if weights:
                self._model = kornia.feature.ALIKED(ALIKED_MODEL)
                self._model.load_state_dict(torch.load(weights, "cpu", weights_only=True))
            else:
                self._model = kornia.feature.ALIKED.from_pretrained(ALIKED_MODEL)
        self._model.eval().to(best_device())

    @torch.inference_mode()
    def __call__(self, rgb: Array, limit: int) -> tuple[Array, Array]:
        self._model.dkd.n_limit = limit
        (found,) = self._model(torch.from_numpy(rgb).to(best_device()).permute(2, 0, 1)[None] / 255)
        order = found.keypoint_scores.argsort(descending=True, stable=True)[:limit]
        return found.keypoints[order].cpu().numpy() + 0.5, found.descriptors[order].cpu().numpy()


class LightGlue:
    def __init__(self) -> None:
        with _loading("LightGlue", "Check the connection, or set matcher=nearest."):
            self._model = kornia.feature.LightGlue("aliked").eval().to(best_device())

    @torch.inference_mode()
    def __call__(self, first: Features, second: Features) -> Array:
        if min(len(first.positions), len(second.positions)) < 2:
            return np.zeros((0, 2), int)
        found = self._model({"image0": _tensors(first), "image1": _tensors(second)})
        return np.asarray(found["matches"][0].cpu().numpy())


aliked = lru_cache(1)(Aliked)
lightglue = lru_cache(1)(LightGlue)


def _tensors(features: Features) -> dict[str, torch.Tensor]:
    unit = features.descriptors / np.linalg.norm(features.descriptors, axis=1, keepdims=True)
    arrays = {"keypoints": features.positions * features.size, "descriptors": unit, "image_size": features.size}
    return {
        name: torch.tensor(array[None], dtype=torch.float32, device=best_device()) for name, array in arrays.items()
    }


@contextmanager
def _loading(model: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise ModelError(f"Cannot load {model}: {cause}. {advice}") from error
