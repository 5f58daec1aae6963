"""Mutual nearest neighbours between descriptors, as matrix products on the CPU or the GPU."""

from collections.abc import Sequence

import numpy as np
import torch

from urbanloc.vision.arrays import Array
from urbanloc.vision.features import DESCRIPTOR_LENGTH
from urbanloc.vision.models.device import best_device
from urbanloc.vision.models.hosting import on_gpu

RATIO = 0.85  # Of Lowe's ratio test. It is loose, since geometric verification follows.
_LANES = 32
_PRODUCTS_AT_ONCE = {"cpu": 2**22, "cuda": 2**28}


@on_gpu()
def match(query: Array, others: Sequence[Array]) -> list[Array]:
    """Returns for each of `others` the (M, 2) indices, in `query` and in it, of mutual matches of int8 descriptors."""
    device = best_device()
    left = _padded([query]).to(device)[0]
    at_once = max(1, _PRODUCTS_AT_ONCE[device.type] // len(left) // max([_LANES, *map(len, others)]))
    matches = []
    for start in range(0, len(others), at_once):
        batch = others[start : start + at_once]
        nearest = _nearest(left, _padded(batch).to(device)).cpu().numpy()[: len(query)]
        for column, other in zip(nearest.T, batch, strict=True):
            found = np.flatnonzero((column >= 0) & (column < len(other)))
            matches.append(np.column_stack([found, column[found]]))
    return matches


@on_gpu()
def nearest_neighbours(query: Array, others: Array, count: int = 4) -> tuple[Array, Array]:
    """Returns the (N, count) indices and dot products of each query's nearest neighbours in `others`, in order.

    No two are from one lane, which now and then costs a runner-up. Where there are too few, the product is 0.
    """
    device = best_device()
    right, found = _padded([others]).to(device)[0], []
    # On a CPU, the products of so few rows stay in the core's own cache.
    at_once = max(_LANES, _PRODUCTS_AT_ONCE[device.type] // 12 // len(right) // _LANES * _LANES)
    for left in _padded([query]).to(device)[0].split(at_once):
        similarity = _products(left, right).view(len(left), -1, _LANES)
        best, lanes = _largest(similarity.amax(dim=1), count)
        rows = similarity.gather(2, lanes[:, None].expand(-1, similarity.shape[1], -1)).max(dim=1).indices
        found.append(torch.stack([rows * _LANES + lanes, best]))
    indices, products = torch.cat(found, dim=1)[:, : len(query)].cpu().numpy()
    return indices.clip(max=len(others) - 1), products


@on_gpu()
def dot_products(left: Array, right: Array) -> Array:
    """Returns the (N, M) dot products of (N, D) and (M, D) int8 descriptors."""
    first, second = (_padded([side]).to(best_device())[0] for side in (left, right))
    return _products(first, second)[: len(left), : len(right)].cpu().numpy()


def _largest(products: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The same as `topk`, which is several times slower on short rows. Each key holds a product and its index."""
    length = products.shape[-1]
    keys = products.long() * length + torch.arange(length, device=products.device)
    found = [keys.amax(-1, keepdim=True)]
    for _ in range(count - 1):
        found.append(keys.scatter_(-1, found[-1] % length, -(2**62)).amax(-1, keepdim=True))
    return torch.cat(found, -1) // length, torch.cat(found, -1) % length


def _padded(sets: Sequence[Array]) -> torch.Tensor:
    length = max(2, -(-max(map(len, sets)) // _LANES)) * _LANES
    stacked = np.zeros((len(sets), length, sets[0].shape[1]), np.int8)
    for target, descriptors in zip(stacked, sets, strict=True):
        target[: len(descriptors)] = descriptors
    return torch.from_numpy(stacked)


def _products(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """The same whole numbers either way. Without dot-product instructions, floats are faster."""
    if left.is_cuda or torch.cpu._is_vnni_supported():
        return torch._int_mm(left, right.T)
    return left.float() @ right.float().T


def _nearest(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """The match of each row of `left` in each set of `right`, or -1."""
    similarity = _products(left, right.flatten(0, 1)).view(len(left), len(right), -1, _LANES)
    # A plain maximum is many times faster than top-k, so first narrow each row to the lane that holds its best.
    lane, _, other_lanes = _best_two(similarity.amax(dim=2))
    within = similarity.gather(3, lane[:, :, None, None].expand(-1, -1, similarity.shape[2], 1))[..., 0]
    row, best, same_lane = _best_two(within)
    index, second = row * _LANES + lane, torch.maximum(same_lane, other_lanes)
    is_mutual = best == similarity.amax(dim=0).flatten(1).gather(1, index.T).T
    perfect = DESCRIPTOR_LENGTH**2
    is_distinct = ((perfect - best).clamp(min=100) < RATIO**2 * (perfect - second)) & (best > 0.6 * perfect)
    return torch.where(is_mutual & is_distinct, index, -1)


def _best_two(products: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Returns the index and the value of the greatest along the last axis, and the value of the runner-up.

    The index rides in each value's lowest bits, so that two plain maxima do the work of top-k.
    """
    bits = (products.shape[-1] - 1).bit_length()
    keys = (products.int() << bits) + torch.arange(products.shape[-1], dtype=torch.int32, device=products.device)
    best = keys.amax(dim=-1)
    second = torch.where(keys == best[..., None], -(2**31), keys).amax(dim=-1)
    return (best & (2**bits - 1)).long(), best >> bits, second >> bits
