"""A two-layer detection head, which gives each patch a score and a box for each class."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit
from torch.nn import functional

from urbanloc.vision.arrays import Array
from urbanloc.vision.learning.boxes import grown, iou
from urbanloc.vision.learning.features import patch_centers
from urbanloc.vision.learning.options import HEAD
from urbanloc.vision.learning.samples import POSITIVE, UNKNOWN, Samples
from urbanloc.vision.models.device import best_device
from urbanloc.vision.models.hosting import on_gpu


@dataclass(frozen=True)
class Head:
    hidden_weight: Array
    hidden_bias: Array
    output_weight: Array
    output_bias: Array

    def predict(self, grid: Array) -> tuple[Array, Array]:
        """Return each patch's scores (N, C), and its boxes (N, C, 4) in fractions of the grid (rows, columns, D)."""
        hidden = (grid.reshape(-1, grid.shape[2]) @ self.hidden_weight.T + self.hidden_bias).clip(0)
        outputs = (hidden @ self.output_weight.T + self.output_bias).reshape(len(hidden), -1, 5)
        centers = patch_centers(*grid.shape[:2])[:, None] + outputs[..., 1:3]
        half = np.exp(outputs[..., 3:].clip(max=5)) / 2
        return expit(outputs[..., 0].astype(float)), np.concatenate([centers - half, centers + half], axis=2) / (
            2 * grid.shape[1::-1]
        )


@on_gpu(is_long=True)
def train_head(samples: Samples, seed: int, steps: int) -> Head:
    """Minimize cross-entropy on the scores, and an L1 loss relative to the box's size on the boxes."""
    device, generator = best_device(), torch.Generator().manual_seed(seed)
    features, targets, boxes = (torch.from_numpy(each).to(device) for each in samples)
    spread = features[:: 1 + len(features) // 8192].float()
    mean, deviation = spread.mean(0), spread.std(0) + 1e-3
    is_positive = (targets == POSITIVE).cpu()
    # Each class is drawn equally often, however few its boxes are.
    odds = (is_positive / is_positive.sum(0).clamp(min=1)).sum(1)
    negatives = torch.nonzero(odds == 0)[:, 0]
    batches = torch.multinomial(odds, steps * HEAD.positives, replacement=True, generator=generator).view(steps, -1)
    if len(negatives):
        drawn = torch.randint(len(negatives), (steps, HEAD.negatives), generator=generator)
        batches = torch.hstack([batches, negatives[drawn]])
    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(seed)
        first, last = torch.nn.Linear(len(mean), HEAD.hidden), torch.nn.Linear(HEAD.hidden, 5 * targets.shape[1])
        network = torch.nn.Sequential(first, torch.nn.ReLU(), torch.nn.Dropout(HEAD.dropout), last).to(device)
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=HEAD.weight_decay, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, HEAD.learning_rate, total_steps=steps, pct_start=0.1)
        for batch in batches.to(device):
            outputs = network((features[batch] - mean) / deviation).view(len(batch), -1, 5)
            optimizer.zero_grad()
            _loss(outputs, targets[batch], boxes[batch]).backward()
            optimizer.step()
            schedule.step()
    weight = first.weight / deviation
    return Head(*(each.detach().cpu().numpy() for each in (weight, first.bias - weight @ mean, last.weight, last.bias)))


def _loss(outputs: torch.Tensor, targets: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
    is_positive, is_known = targets == POSITIVE, targets != UNKNOWN
    scores = functional.binary_cross_entropy_with_logits(
        outputs[..., 0][is_known], is_positive[is_known].float(), reduction="sum"
    )
    errors = (outputs[..., 1:] - boxes)[is_positive].abs()
    offsets = errors[:, :2] / boxes[is_positive][:, 2:].exp().clamp(min=1)
    return (scores + 2 * offsets.sum() + errors[:, 2:].sum()) / is_positive.sum()


def vote(scores: Array, boxes: Array, min_score: float, margin: Array) -> tuple[Array, Array]:
    """Non-maximum suppression with box voting, of one class's scores (N,) and boxes (N, 4). The best come first.

    Boxes are compared with a `margin` (x, y) around them.
    """
    order = np.argsort(-scores, kind="stable")[: HEAD.max_votes]
    order = order[scores[order] >= 0.75 * min_score]
    scores, boxes = scores[order], boxes[order]
    overlaps, is_free = iou(*[grown(boxes, margin)] * 2), np.ones(len(order), bool)
    kept, voted = [], []
    for index in np.flatnonzero(scores >= min_score):
        if is_free[index]:
            voters = is_free & (overlaps[index] > HEAD.same_iou)
            voted.append(np.average(boxes[voters], axis=0, weights=scores[voters] ** 4))
            kept.append(index)
            is_free &= ~voters
    return scores[kept], np.array(voted).reshape(-1, 4)
