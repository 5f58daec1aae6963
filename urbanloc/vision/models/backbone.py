"""DINOv2's patch features.

The forward pass is spelled out so that it can skip the patches that show nothing, and stop at a middle layer.
"""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional

from urbanloc.vision.arrays import Array
from urbanloc.vision.models.device import best_device
from urbanloc.vision.models.weights import DINOV2, loading

PATCH = 14
LAYER = 7
"""From 0. Later layers say what a patch is, and this one still says which."""
_LAYERS, _HEAD = 12, 64


class Backbone:
    def __init__(self, weights: Path) -> None:
        self._device = best_device()
        is_fast = self._device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
        self._dtype = torch.bfloat16 if is_fast else torch.float32
        self._weights = {name: value.to(self._device, self._dtype) for name, value in load_file(weights).items()}

    @torch.inference_mode()
    def features(self, image: Array, shown: Array, layer: int = LAYER) -> Array:
        """The attention values of a layer, for each patch of the RGB image that is true in `shown`."""
        tokens = self._embed(image, shown)
        for index in range(layer):
            tokens = self._block(tokens, f"encoder.layer.{index}")
        normed = self._norm(tokens[1:], f"encoder.layer.{layer}.norm1")
        return self._linear(normed, f"encoder.layer.{layer}.attention.attention.value").float().cpu().numpy()

    @torch.inference_mode()
    def outputs(self, image: Array) -> Array:
        """What the last layer says that each patch of the RGB image is, as rows and columns of features."""
        shown = np.ones((image.shape[0] // PATCH, image.shape[1] // PATCH), bool)
        tokens = self._embed(image, shown)
        for index in range(_LAYERS):
            tokens = self._block(tokens, f"encoder.layer.{index}")
        return self._norm(tokens[1:], "layernorm").view(*shown.shape, -1).float().cpu().numpy()

    @torch.inference_mode()
    def tokens(self, images: Array, depths: tuple[int, ...]) -> Array:
        """The class token and the patches of standardized RGB images (B, H, W, 3), after each number of layers.

        The result is (B, 1 + patches, 384 * len(depths)).
        """
        rows, columns = images.shape[1] // PATCH, images.shape[2] // PATCH
        patches = images.reshape(-1, rows, PATCH, columns, PATCH, 3).transpose(0, 1, 3, 5, 2, 4)
        tokens = self._project(patches.reshape(len(images), rows * columns, -1), np.ones((rows, columns), bool))
        kept = []
        for index in range(max(depths)):
            tokens = self._block(tokens, f"encoder.layer.{index}")
            if index + 1 in depths:
                kept.append(self._norm(tokens, "layernorm"))
        return torch.cat(kept, dim=2).float().cpu().numpy()

    def _block(self, tokens: torch.Tensor, name: str) -> torch.Tensor:
        normed = self._norm(tokens, f"{name}.norm1")
        heads = -1, tokens.shape[-2], tokens.shape[-1] // _HEAD, _HEAD
        query, key, value = (
            self._linear(normed, f"{name}.attention.attention.{part}").view(heads).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        mixed = _attend(query, key, value, tokens.ndim == 3).transpose(1, 2).reshape(tokens.shape)
        mixed = self._linear(mixed, f"{name}.attention.output.dense")
        tokens = tokens.addcmul(mixed, self._weights[f"{name}.layer_scale1.lambda1"])
        hidden = functional.gelu(self._linear(self._norm(tokens, f"{name}.norm2"), f"{name}.mlp.fc1"))
        return tokens.addcmul(self._linear(hidden, f"{name}.mlp.fc2"), self._weights[f"{name}.layer_scale2.lambda1"])

    def _embed(self, image: Array, shown: Array) -> torch.Tensor:
        rows, columns = shown.shape
        patches = image.reshape(rows, PATCH, columns, PATCH, 3).transpose(0, 2, 4, 1, 3)[shown].astype(np.float32)
        # Exposure and haze differ between sensors, so each image is given the same mean and contrast.
        patches -= patches.mean(axis=(0, 2, 3), keepdims=True)
        patches /= patches.std() + 2
        return self._project(patches.reshape(len(patches), -1), shown)

    def _project(self, patches: Array, shown: Array) -> torch.Tensor:
        rows, columns = shown.shape
        pixels = torch.from_numpy(patches).to(self._device, self._dtype)
        table = self._weights["embeddings.position_embeddings"][0]
        side = round((len(table) - 1) ** 0.5)
        grid = table[1:].T.reshape(1, -1, side, side).float()
        places = functional.interpolate(grid, (rows, columns), mode="bicubic")[0].permute(1, 2, 0)
        tokens = self._linear(pixels, "embeddings.patch_embeddings.projection") + places[shown].to(self._dtype)
        first = self._weights["embeddings.cls_token"][0] + table[:1]
        return torch.cat([first.expand(*tokens.shape[:-2], 1, -1), tokens], dim=-2)

    def _linear(self, tokens: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(tokens, self._weights[f"{name}.weight"].flatten(1), self._weights[f"{name}.bias"])

    def _norm(self, tokens: torch.Tensor, name: str) -> torch.Tensor:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return functional.layer_norm(tokens, weight.shape, weight, bias, 1e-6)


def _attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, in_windows: bool) -> torch.Tensor:
    """In small windows, plain products in bfloat16 are faster on a CPU than the fused kernel."""
    if in_windows and query.is_cpu and query.dtype == torch.bfloat16:
        return torch.matmul(((query * _HEAD**-0.5) @ key.mT).softmax(-1), value)
    return functional.scaled_dot_product_attention(query, key, value)


def backbone() -> Backbone:
    """It stays loaded until its weights change."""
    with loading(DINOV2.name, "It is downloaded at first use, unless URBANLOC_MODELS has it."):
        return _loaded(DINOV2.identity())


_loaded = lru_cache(1)(lambda identity: Backbone(DINOV2.file()))
