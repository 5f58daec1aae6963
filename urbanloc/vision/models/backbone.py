"""DINOv2's patch features.

The forward pass is spelled out so that it can skip the patches that show nothing, and stop at a middle layer.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional

from urbanloc.vision.arrays import Array
from urbanloc.vision.models.device import best_device, in_batches
from urbanloc.vision.models.hosting import batched, hosted
from urbanloc.vision.models.weights import DINOV2, loading

PATCH = 14
LAYER = 7
"""From 0. Later layers say what a patch is, and this one still says which."""
GPU_BATCH = 64
_LAYERS, _HEAD = 12, 64
_FEW_TOKENS = 512  # Their attention weights fit in a processor's cache.


class Patches(NamedTuple):
    pixels: Array
    """(N, 3, 14, 14) of one image, or (B, N, 3, 14, 14) of some windows."""
    shown: Array
    """The mask (rows, columns) of where the N patches lie."""
    is_standardized: bool = False

    @classmethod
    def of(cls, image: Array, shown: Array | None = None) -> "Patches":
        rows, columns = image.shape[0] // PATCH, image.shape[1] // PATCH
        shown = np.ones((rows, columns), bool) if shown is None else shown
        return cls(image.reshape(rows, PATCH, columns, PATCH, 3).transpose(0, 2, 4, 1, 3)[shown], shown)


class Dinov2:
    def __init__(self, weights: Path) -> None:
        self._device = best_device()
        is_fast = self._device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
        self._dtype = torch.bfloat16 if is_fast else torch.float32
        self._weights = {name: value.to(self._device, self._dtype) for name, value in load_file(weights).items()}
        self._positions = lru_cache(16)(self._interpolate_positions)

    @batched(GPU_BATCH)
    def values(self, images: Sequence[Patches], layer: int) -> list[Array]:
        """The attention values (N, 384) of a layer, for each image."""

        def forward(batch: list[Patches]) -> torch.Tensor:
            tokens = self._embed(batch)
            for index in range(layer):
                tokens = self._block(tokens, index)
            normed = self._norm(tokens[:, 1:], f"encoder.layer.{layer}.norm1")
            return self._linear(normed, f"encoder.layer.{layer}.attention.attention.value")

        return _to_arrays(forward, images)

    @batched(GPU_BATCH)
    def tokens(self, images: Sequence[Patches], depths: tuple[int, ...]) -> list[Array]:
        """For each image, its class token and its patches after each number of layers: (1 + N, 384 * len(depths))."""
        return _to_arrays(lambda batch: self.tokens_on_device(batch, depths), images)

    def tokens_on_device(self, batch: Sequence[Patches], depths: tuple[int, ...] = (_LAYERS,)) -> torch.Tensor:
        """The same for images of one size, as one tensor. Only a model in the same process can use it."""
        tokens, kept = self._embed(batch), []
        for index in range(max(depths)):
            tokens = self._block(tokens, index)
            if index + 1 in depths:
                kept.append(self._norm(tokens, "layernorm"))
        return torch.cat(kept, dim=-1)

    def _block(self, tokens: torch.Tensor, index: int) -> torch.Tensor:
        name = f"encoder.layer.{index}"
        normed = self._norm(tokens, f"{name}.norm1")
        heads = -1, tokens.shape[-2], tokens.shape[-1] // _HEAD, _HEAD
        query, key, value = (
            self._linear(normed, f"{name}.attention.attention.{part}").view(heads).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        is_small = tokens.ndim == 4 or tokens.shape[-2] <= _FEW_TOKENS
        mixed = _attend(query, key, value, is_small).transpose(1, 2).reshape(tokens.shape)
        mixed = self._linear(mixed, f"{name}.attention.output.dense")
        tokens = tokens.addcmul(mixed, self._weights[f"{name}.layer_scale1.lambda1"])
        hidden = functional.gelu(self._linear(self._norm(tokens, f"{name}.norm2"), f"{name}.mlp.fc1"))
        return tokens.addcmul(self._linear(hidden, f"{name}.mlp.fc2"), self._weights[f"{name}.layer_scale2.lambda1"])

    def _embed(self, batch: Sequence[Patches]) -> torch.Tensor:
        pixels = torch.from_numpy(np.stack([each.pixels for each in batch])).to(self._device).float()
        if not batch[0].is_standardized:
            # Exposure and haze differ between sensors, so each image is given the same mean and contrast.
            pixels -= pixels.mean((1, 3, 4), keepdim=True)
            pixels /= pixels.square().mean((1, 2, 3, 4), keepdim=True).sqrt() + 2
        tokens = self._linear(pixels.flatten(-3).to(self._dtype), "embeddings.patch_embeddings.projection")
        shown = torch.from_numpy(np.flatnonzero(batch[0].shown)).to(self._device)
        tokens += self._positions(*batch[0].shown.shape).index_select(0, shown)
        first = self._weights["embeddings.cls_token"][0] + self._weights["embeddings.position_embeddings"][0, :1]
        return torch.cat([first.expand(*tokens.shape[:-2], 1, -1), tokens], dim=-2)

    def _interpolate_positions(self, rows: int, columns: int) -> torch.Tensor:
        table = self._weights["embeddings.position_embeddings"][0, 1:]
        side = round(len(table) ** 0.5)
        grid = functional.interpolate(table.T.reshape(1, -1, side, side).float(), (rows, columns), mode="bicubic")
        return grid[0].flatten(1).T.to(self._dtype).contiguous()

    def _linear(self, tokens: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(tokens, self._weights[f"{name}.weight"].flatten(1), self._weights[f"{name}.bias"])

    def _norm(self, tokens: torch.Tensor, name: str) -> torch.Tensor:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return functional.layer_norm(tokens, weight.shape, weight, bias, 1e-6)


class Backbone:
    """Cuts images into patches in the calling process, and has DINOv2 describe them wherever it runs."""

    def __init__(self, model: Dinov2) -> None:
        self.model = model

    def features(self, image: Array, shown: Array, layer: int = LAYER) -> Array:
        """The attention values of a layer, for each patch of the RGB image that is true in `shown`."""
        return np.asarray(self.model.values([Patches.of(image, shown)], layer)[0], np.float32)

    def outputs(self, image: Array) -> Array:
        """What the last layer says that each patch of the RGB image is, as rows and columns of features."""
        (tokens,) = self.model.tokens([patches := Patches.of(image)], (_LAYERS,))
        return np.asarray(tokens[1:].reshape(*patches.shown.shape, -1), np.float32)

    def tokens(self, images: Array, depths: tuple[int, ...], at_once: int) -> Array:
        """The class token and the patches of standardized RGB images (B, H, W, 3), after each number of layers.

        The result is (B, 1 + patches, 384 * len(depths)). A CPU takes `at_once` images at a time.
        """
        rows, columns = images.shape[1] // PATCH, images.shape[2] // PATCH
        pixels = images.reshape(-1, rows, PATCH, columns, PATCH, 3).transpose(0, 1, 3, 5, 2, 4)
        parts = np.split(pixels.reshape(len(images), -1, 3, PATCH, PATCH), range(at_once, len(images), at_once))
        windows = [Patches(part, np.ones((rows, columns), bool), is_standardized=True) for part in parts]
        return np.concatenate(self.model.tokens(windows, depths), dtype=np.float32)


@torch.inference_mode()
def _to_arrays(forward: Callable[[list[Patches]], torch.Tensor], images: Sequence[Patches]) -> list[Array]:
    def run(batch: list[Patches]) -> Array:
        # Float16 holds these bfloat16 values, and halves what leaves a GPU.
        return (found := forward(batch)).to(torch.float16 if found.is_cuda else torch.float32).cpu().numpy()

    return in_batches(run, images, GPU_BATCH, lambda each: (each.pixels.shape, each.shown.shape, each.shown.tobytes()))


def _attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, is_small: bool) -> torch.Tensor:
    """On few tokens, plain products in bfloat16 are faster on a CPU than the fused kernel."""
    if is_small and query.is_cpu and query.dtype == torch.bfloat16:
        return torch.matmul(((query * _HEAD**-0.5) @ key.mT).softmax(-1), value)
    return functional.scaled_dot_product_attention(query, key, value)


def backbone() -> Backbone:
    """Its model stays loaded until the weights change."""
    with loading(DINOV2.name, "It is downloaded at first use, unless URBANLOC_MODELS has it."):
        return Backbone(_dinov2(DINOV2.identity()))


@hosted
def _dinov2(identity: str) -> Dinov2:
    return Dinov2(DINOV2.file())
