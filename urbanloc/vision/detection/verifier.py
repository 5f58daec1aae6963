"""Zero-shot classification of crops with SigLIP, which sees an object far larger than a detector does."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from urbanloc.vision.arrays import Array
from urbanloc.vision.detection.vocabulary import captions_for
from urbanloc.vision.models.device import best_device, in_batches
from urbanloc.vision.models.encoder import accelerate
from urbanloc.vision.models.hosting import batched
from urbanloc.vision.models.weights import Weights

GPU_BATCH = 64


class Verifier:
    def __init__(self, weights: Weights, classes: Sequence[str]) -> None:
        # The published configuration has token ids that transformers warns of, and that nothing here uses.
        logging.getLogger("transformers.configuration_utils").setLevel(logging.ERROR)
        model = weights.pretrained("AutoModel")
        if model.config.model_type != "siglip":
            raise ValueError(f"it is a model of type {model.config.model_type}, and not SigLIP")
        self._device = best_device()
        model.to(self._device, torch.float32).eval()
        for tower in (model.vision_model, model.text_model):
            accelerate(tower.encoder, self._device)
        self._vision, self.side = model.vision_model, int(model.config.vision_config.image_size)
        groups = [captions_for(name) for name in classes]
        captions = sorted({caption for group in groups for part in group for caption in part})
        self._masks = np.array([[np.isin(captions, part) for part in group] for group in groups])
        # SigLIP reads its caption from the last of a fixed number of tokens, with no mask.
        tokens = weights.pretrained("PreTrainedTokenizerFast")(
            [f"a photo of {caption}." for caption in captions],
            padding="max_length",
            truncation=True,
            max_length=model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        ).input_ids
        with torch.inference_mode():
            texts = torch.cat([model.text_model(part).pooler_output for part in tokens.to(self._device).split(16)])
            self._texts = (torch.nn.functional.normalize(texts) * model.logit_scale.exp()).cpu().numpy()

    @batched(GPU_BATCH)
    def log_odds(self, crops: Sequence[Array]) -> list[Array]:
        """Return for each RGB crop, `side` pixels square, the log odds (K,) of each class against its distractors."""
        logits = np.array(in_batches(self._embed, crops, GPU_BATCH, np.shape)) @ self._texts.T
        totals = np.logaddexp.reduce(np.where(self._masks, logits[:, None, None], -np.inf), axis=3)
        return list(totals[..., 0] - totals[..., 1])

    @torch.inference_mode()
    def _embed(self, crops: list[Array]) -> Array:
        pixels = torch.from_numpy(np.stack(crops)).to(self._device).permute(0, 3, 1, 2) / 127.5 - 1
        return torch.nn.functional.normalize(self._vision(pixels).pooler_output).cpu().numpy()
