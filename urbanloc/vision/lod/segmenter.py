"""Finds the buildings in a photo: a light decoder on DINOv2's frozen patches, with the pixels to sharpen its edges."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
import torch
from kornia.filters import guided_blur
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.nn import functional

from urbanloc.vision import threads
from urbanloc.vision.arrays import Array
from urbanloc.vision.lod.options import SEGMENTER
from urbanloc.vision.lod.training_samples import TrainingSample
from urbanloc.vision.models.backbone import PATCH, Backbone, Patches, backbone
from urbanloc.vision.models.device import best_device, in_batches
from urbanloc.vision.models.hosting import batched, hosted, on_gpu

GPU_BATCH = 16
_FEATURES = 384


def _layer(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, side, stride, (side - stride + 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Sequential(nn.Dropout2d(0.1), _layer(_FEATURES, 64, 1), _layer(64, 64), nn.Conv2d(64, 32, 1))
        self.pixels = _layer(3, 32, 6, 4)
        self.both = nn.Sequential(_layer(32, 32), _layer(32, 32), nn.Conv2d(32, 4, 1), nn.PixelShuffle(2))

    def forward(self, features: Tensor, images: Tensor) -> Tensor:
        """Logits at half the images' size."""
        images = images.float()
        images = images - images.mean(dim=(2, 3), keepdim=True)
        images = images / (images.square().mean(dim=(1, 2, 3), keepdim=True).sqrt() + 2)
        is_fast = images.is_cuda or torch.cpu._is_avx512_bf16_supported()
        with torch.autocast(images.device.type, torch.bfloat16, enabled=is_fast):
            fine = self.pixels(images)
            coarse = functional.interpolate(self.patches(features.float()), fine.shape[2:], mode="bilinear")
            logits: Tensor = self.both(fine + coarse)
        return logits[:, 0].float()


class _Network:
    """DINOv2, the decoder and the refinement of edges, with nothing leaving the device between them."""

    def __init__(self, weights: bytes) -> None:
        self._dinov2, self._decoder = backbone().model, Decoder()
        self._decoder.load_state_dict(load(weights))
        self._decoder.eval().to(best_device())

    @batched(GPU_BATCH)
    def logits(self, images: Sequence[Array]) -> list[Array]:
        return in_batches(self._logits, images, GPU_BATCH, np.shape)

    @torch.inference_mode()
    def _logits(self, images: list[Array]) -> Array:
        pixels = _batch(np.stack(images))
        tokens = self._dinov2.tokens_on_device([Patches.of(image) for image in images])[:, 1:]
        logits = self._decoder(tokens.unflatten(1, (pixels.shape[2] // PATCH, -1)).permute(0, 3, 1, 2), pixels)
        return _refine_edges(logits[:, None], functional.avg_pool2d(pixels / 255, 2))[:, 0].cpu().numpy()


@hosted
def _network(weights: bytes) -> _Network:
    return _Network(weights)


class Segmenter:
    def __init__(self, weights: bytes) -> None:
        self._network = _network(weights)

    def __call__(self, image: Array, width: int, height: int) -> Array:
        """Return the boolean mask (height, width) of the buildings in RGB bytes (H, W, 3)."""
        scale = SEGMENTER.photo_px / max(image.shape[:2]) / (2 * PATCH)
        size = [2 * PATCH * max(1, round(side * scale)) for side in image.shape[1::-1]]
        (logits,) = self._network.logits([cv2.resize(image, size, interpolation=cv2.INTER_AREA)])
        return np.asarray(cv2.resize(logits, (width, height)) > 0)


def _refine_edges(logits: Tensor, guide: Tensor) -> Tensor:
    """Run mean-field inference, in which a guided filter pulls each pixel toward its neighbours of similar colour."""
    beliefs = logits
    for _ in range(SEGMENTER.mean_field_rounds):
        neighbours = guided_blur(guide, beliefs.sigmoid(), SEGMENTER.filter_px, SEGMENTER.filter_eps, separable=True)
        beliefs = (logits + SEGMENTER.pairwise_weight * (neighbours - 0.5)) / 2
    return beliefs


def train(backbone: Backbone, samples: Iterable[TrainingSample], seed: int) -> tuple[bytes, float]:
    """Train the decoder. Return its weights as safetensors, and its IoU in the last epoch."""

    def encode(sample: TrainingSample) -> tuple[Array, ...]:
        features = backbone.outputs(sample.image).astype(np.float16)
        return features, sample.image, _halved(sample.buildings), _halved(sample.known)

    # These tensors are small: threads that shared one would mostly wait for each other, and more so on a busy machine.
    with threads.spread() as pool:
        return _fit(*map(np.stack, zip(*pool.map(encode, samples), strict=True)), seed=seed)


@on_gpu(is_long=True)
def _fit(features: Array, images: Array, buildings: Array, known: Array, *, seed: int) -> tuple[bytes, float]:
    random, steps = np.random.default_rng(seed), max(1, len(images) // SEGMENTER.batch_size)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        decoder = Decoder().to(best_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = torch.optim.AdamW(decoder.parameters(), weight_decay=0.05, fused=True)
        total_steps = SEGMENTER.epochs * steps
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=total_steps, pct_start=0.15)
        for _ in range(SEGMENTER.epochs):
            overlap = torch.zeros(2, device=best_device())
            for chosen in np.array_split(random.permutation(len(images)), steps):
                logits = decoder(_batch(features[chosen]), _batch(images[chosen]))
                wanted, weights = (torch.from_numpy(each[chosen]).to(logits) for each in (buildings, known))
                optimizer.zero_grad()
                functional.binary_cross_entropy_with_logits(logits, wanted, weights).backward()
                optimizer.step()
                schedule.step()
                found, inside = logits > 0, wanted > 0.5
                overlap += (torch.stack([found & inside, found | inside]) * weights).sum(dim=(1, 2, 3))
    state = {name: value.contiguous() for name, value in decoder.state_dict().items()}
    return save(state), float(overlap[0] / (overlap[1] + 1))


def _halved(mask: Array) -> Array:
    return cv2.resize(mask.astype(np.float32), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA).astype(np.float16)


def _batch(images: Array) -> Tensor:
    return torch.from_numpy(images).to(best_device()).permute(0, 3, 1, 2)
