"""XFeat keypoints and the LighterGlue matcher, through kornia. `weights.has_xfeat` says whether they can be had."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import kornia.feature
import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torch.nn.utils.rnn import pad_sequence

from urbanloc.vision.arrays import Array
from urbanloc.vision.keypoints import Keypoints, Matches
from urbanloc.vision.models.device import best_device
from urbanloc.vision.models.hosting import batched, hosted
from urbanloc.vision.models.weights import LIGHTERGLUE, XFEAT, loading

_ADVICE = "It is downloaded at first use, unless URBANLOC_MODELS has it."


@dataclass(frozen=True)
class MatchOptions:
    layers: int = 6
    """Each of LighterGlue's six layers has an assignment head, so fewer trade matches for time."""
    min_score: float = 0.1
    """The least probability of a match, as published."""
    min_matchability: float = 0.05
    """After each layer, keypoints that are less likely than this to have a match are pruned, as published."""


class XFeat:
    def __init__(self) -> None:
        self._model = kornia.feature.XFeat().eval()
        self._model.net.load_state_dict(torch.load(XFEAT.file(), "cpu", weights_only=True))
        for module in self._model.modules():
            match [*module.children()]:
                case [torch.nn.Conv2d() as convolution, torch.nn.BatchNorm2d() as norm, _]:
                    module.add_module("0", fuse_conv_bn_eval(convolution, norm))
                    module.add_module("1", torch.nn.Identity())
        self._model.to(best_device(), memory_format=torch.channels_last)

    @batched(16)
    @torch.inference_mode()
    def __call__(self, images: Sequence[Array], limit: int) -> list[Keypoints]:
        """The best `limit` keypoints of each RGB image, (H, W, 3) in uint8. Consecutive ones of a size are a batch."""
        keypoints = []
        for shape, batch in groupby(images, np.shape):
            gray = torch.from_numpy(np.stack(list(batch))).to(best_device()).float() @ self._gray()
            for found in self._model.detectAndCompute(gray[:, None], top_k=limit):
                pixels, descriptors = found["keypoints"].cpu().numpy() + 0.5, found["descriptors"].cpu().numpy()
                keypoints.append(Keypoints(pixels, descriptors, np.array(shape[1::-1])))
        return keypoints

    @staticmethod
    def _gray() -> torch.Tensor:
        return torch.full((3,), 1 / (3 * 255), device=best_device())


@dataclass
class _Tokens:
    """One side of a batch of pairs, padded to N keypoints."""

    states: torch.Tensor
    """(B, N, 96)."""
    encodings: torch.Tensor
    """The rotary encodings of their positions, (2, B, 1, N, 96)."""
    indices: torch.Tensor
    """(B, N): which keypoint each is, or -1 for padding."""

    def prune(self, keep: torch.Tensor) -> None:
        keep = keep & (self.indices >= 0)
        order = keep.argsort(dim=1, descending=True, stable=True)[:, : max(int(keep.sum(1).max()), 1)]
        rows = torch.arange(len(order), device=order.device)[:, None]
        self.states, self.indices = self.states[rows, order], self.indices.where(keep, -1)[rows, order]
        self.encodings = self.encodings[:, :, 0][:, rows, order][:, :, None]


class LighterGlue:
    """kornia's layers, in a loop that pads and prunes a whole batch, and can stop early."""

    def __init__(self) -> None:
        options = kornia.feature.LightGlue.features["xfeat"] | {"weights": None}
        self._model = kornia.feature.LightGlue(None, **options).eval().to(best_device())
        # The published file also holds XFeat, and names the layers as the paper's first code did.
        state = {
            re.sub(r"^(\w+_attn)\.(\d+)", r"transformers.\2.\1", name.removeprefix("matcher.")): value
            for name, value in torch.load(LIGHTERGLUE.file(), "cpu", weights_only=True).items()
            if name.startswith("matcher.")
        }
        self._model.load_state_dict(dict(self._model.named_buffers()) | state)

    @batched(16)
    @torch.inference_mode()
    def __call__(
        self, pairs: Sequence[tuple[Keypoints, Keypoints]], options: MatchOptions | None = None
    ) -> list[Matches]:
        """The matches of each pair. All are one batch, which takes about 20 bytes for each product of two keypoints."""
        options = options or MatchOptions()
        if not pairs:
            return []
        sides = first, second = [self._tokens(side) for side in zip(*pairs, strict=True)]
        for depth, layer in enumerate(self._model.transformers[: options.layers]):
            for side in sides:
                if depth:
                    matchability = self._model.log_assignment[depth - 1].get_matchability(side.states)
                    side.prune(matchability > options.min_matchability)
                side.states = layer.self_attn(side.states, side.encodings, _attention_mask(side, side))
            first.states, second.states = layer.cross_attn(first.states, second.states, _attention_mask(first, second))
        return self._assign(first, second, options)

    def _tokens(self, side: Sequence[Keypoints]) -> _Tokens:
        def padded(arrays: list[Array], dtype: torch.dtype, value: float = 0) -> torch.Tensor:
            batch = pad_sequence([torch.tensor(array, dtype=dtype) for array in arrays], True, value)
            # One more row of padding stands in where no image has a keypoint.
            rows = (0, 0) * (batch.ndim - 2) + (0, int(not batch.shape[1]))
            return functional.pad(batch, rows, value=value).to(best_device())

        positions = padded([(2 * each.pixels - each.size) / max(each.size) for each in side], torch.float32)
        descriptors = functional.normalize(padded([each.descriptors for each in side], torch.float32), dim=2)
        indices = padded([np.arange(len(each)) for each in side], torch.int64, -1)
        return _Tokens(self._model.input_proj(descriptors), self._model.posenc(positions), indices)

    def _assign(self, first: _Tokens, second: _Tokens, options: MatchOptions) -> list[Matches]:
        """Mutual maxima of the dual softmax, weighted by each keypoint's matchability."""
        head = self._model.log_assignment[options.layers - 1]
        similarity = head.final_proj(first.states) @ head.final_proj(second.states).mT / head.dim**0.5
        if (mask := _attention_mask(first, second)) is not None:
            similarity.masked_fill_(~mask[:, 0], -1e9)
        scores = similarity.log_softmax(2).add_(similarity.log_softmax(1))
        scores += functional.logsigmoid(head.matchability(first.states))
        scores += functional.logsigmoid(head.matchability(second.states)).mT
        best, columns = scores.max(2)
        indices = torch.stack([first.indices, second.indices.gather(1, columns)], 2)
        is_match = (best == scores.amax(1).gather(1, columns)) & (best.exp() > options.min_score)
        arrays = (each.cpu().numpy() for each in (indices, best.exp(), is_match & (indices >= 0).all(2)))
        return [Matches(rows[keep], score[keep]) for rows, score, keep in zip(*arrays, strict=True)]


def _attention_mask(queries: _Tokens, keys: _Tokens) -> torch.Tensor | None:
    """(B, 1, M, N), or None if nothing is padded, which is faster."""
    rows, columns = queries.indices >= 0, keys.indices >= 0
    return None if rows.all() and columns.all() else rows[:, None, :, None] & columns[:, None, None]


def xfeat() -> XFeat:
    """It stays loaded until its weights change."""
    with loading("XFeat", _ADVICE):
        return _xfeat(XFEAT.identity())


def lighterglue() -> LighterGlue:
    with loading("LighterGlue", _ADVICE):
        return _lighterglue(LIGHTERGLUE.identity())


@hosted
def _xfeat(identity: str) -> XFeat:
    return XFeat()


@hosted
def _lighterglue(identity: str) -> LighterGlue:
    return LighterGlue()
