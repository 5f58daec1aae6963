"""Hugging Face detection, segmentation and open-vocabulary models behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from transformers.image_transforms import center_to_corners_format

from urbanloc.vision.arrays import Array
from urbanloc.vision.detection.found import Found, in_mask
from urbanloc.vision.detection.vocabulary import DISTRACTORS, PHRASES
from urbanloc.vision.models.device import best_device, in_batches
from urbanloc.vision.models.encoder import accelerate
from urbanloc.vision.models.hosting import batched
from urbanloc.vision.models.weights import Weights

GPU_BATCH = 16
SHAPES_AT_ONCE = 4
"""The tiles of a photo differ in shape by a pixel or two, and each shape is a batch of its own."""
DISTRACTOR_MARGIN = 1.5
"""A box is dropped if a distractor scores this many times more. A thin object's box shows what is behind it."""


class Detector(ABC):
    """Reports the things whose label is in `labels`."""

    auto_class: str
    usual_min_score = 0.5
    usual_tiles = 1
    """How many tiles across a photo it needs to see small objects."""

    def __init__(self, weights: Weights, prompts: Sequence[str], is_wanted: Callable[[str], bool]) -> None:
        self.device = best_device()
        self._model = weights.pretrained(self.auto_class).to(self.device, torch.float32).eval()
        self._processor = weights.pretrained("AutoProcessor")
        self._image_processor = getattr(self._processor, "image_processor", self._processor)
        self._names = self._vocabulary(prompts)
        self.labels = {label for label in self._names.values() if is_wanted(label)}
        size = {key: value for key, value in dict(self._image_processor.size).items() if value}
        self.side: int = min(size.values())
        """About how many pixels it looks at across an image's shorter side."""
        self.longest_side = min(2048, max(*size.values(), self.side * 4 // 3))

    @batched(SHAPES_AT_ONCE * GPU_BATCH)
    @torch.inference_mode()
    def detect(self, images: Sequence[Array], min_score: float | None = None) -> list[list[Found]]:
        """What is in each RGB image."""
        threshold = self.usual_min_score if min_score is None else min_score

        def run(batch: list[Array]) -> Iterator[list[Found]]:
            return self._detect(torch.from_numpy(np.stack(batch)).to(self.device).permute(0, 3, 1, 2), threshold)

        results = in_batches(run, images, GPU_BATCH, np.shape)
        return [[found for found in result if found.label in self.labels] for result in results]

    def _vocabulary(self, prompts: Sequence[str]) -> dict[int, str]:
        return dict(self._model.config.id2label)

    def _forward(self, pixels: torch.Tensor, **text: Any) -> Any:
        inputs = self._processor(images=pixels, return_tensors="pt", **text).to(self.device)
        with torch.autocast("cuda", torch.float16, enabled=self.device.type == "cuda"):
            outputs = self._model(**inputs)
        for key, value in list(outputs.items()):
            if torch.is_tensor(value) and value.dtype == torch.float16:
                outputs[key] = value.float()
        return outputs

    @abstractmethod
    def _detect(self, pixels: torch.Tensor, threshold: float) -> Iterator[list[Found]]: ...


class BoxDetector(Detector):
    auto_class = "AutoModelForObjectDetection"

    def _detect(self, pixels: torch.Tensor, threshold: float) -> Iterator[list[Found]]:
        for result in self._processor.post_process_object_detection(self._forward(pixels), threshold=threshold):
            yield _found([self._names[i] for i in result["labels"].tolist()], result["scores"], result["boxes"])


class InstanceSegmenter(Detector):
    auto_class = "AutoModelForUniversalSegmentation"

    def _detect(self, pixels: torch.Tensor, threshold: float) -> Iterator[list[Found]]:
        for result in self._processor.post_process_panoptic_segmentation(
            self._forward(pixels), threshold=threshold, label_ids_to_fuse=set(), target_sizes=_sizes(pixels)
        ):
            ids = result["segmentation"].cpu().numpy()
            yield [
                found
                for segment in result["segments_info"]
                if (label := self._names[segment["label_id"]]) in self.labels
                for found in in_mask(ids == segment["id"], label, segment["score"])
            ]


class SemanticSegmenter(Detector):
    auto_class = "AutoModelForSemanticSegmentation"

    def _detect(self, pixels: torch.Tensor, threshold: float) -> Iterator[list[Found]]:
        for result in self._processor.post_process_semantic_segmentation(self._forward(pixels), _sizes(pixels)):
            ids = result.cpu().numpy()
            wanted = [index for index in np.unique(ids) if self._names[index] in self.labels]
            yield [found for index in wanted for found in in_mask(ids == index, self._names[index], None)]


class _OpenVocabulary(Detector):
    auto_class = "AutoModelForZeroShotObjectDetection"

    def _vocabulary(self, prompts: Sequence[str]) -> dict[int, str]:
        self._phrases = {phrase: label for label in prompts for phrase in PHRASES.get(label, ())}
        self._phrases |= {label: label for label in (*prompts, *DISTRACTORS)}
        self._weights = torch.tensor(
            [1 if each in prompts else 1 / DISTRACTOR_MARGIN for each in self._phrases.values()]
        )
        return dict(enumerate(self._phrases.values()))

    def _best(self, scores: torch.Tensor, boxes: torch.Tensor, threshold: float) -> Iterator[list[Found]]:
        """Name each box from a batch's scores for each box and phrase."""
        best, indices = (scores.cpu() * self._weights).max(dim=-1)
        for image_scores, image_indices, image_boxes in zip(best, indices, boxes.cpu(), strict=True):
            kept = image_scores > threshold
            yield _found([self._names[i] for i in image_indices[kept].tolist()], image_scores[kept], image_boxes[kept])


class GroundingDino(_OpenVocabulary):
    usual_min_score = 0.3

    def _detect(self, pixels: torch.Tensor, threshold: float) -> Iterator[list[Found]]:
        outputs = self._forward(pixels, text=[". ".join(self._phrases) + "."] * len(pixels))
        # The library's own decoding joins words of different prompts, so each prompt is scored by its tokens here.
        tokens = outputs.input_ids[0]
        is_stop = tokens == self._processor.tokenizer.convert_tokens_to_ids(".")
        prompt_of = is_stop.cumsum(0).masked_fill(is_stop, -1)[1:-1]
        by_token = outputs.logits[..., 1 : len(tokens) - 1].sigmoid()
        scores = torch.stack([by_token[..., prompt_of == index].amax(-1) for index in self._names], dim=-1)
        yield from self._best(scores, center_to_corners_format(outputs.pred_boxes), threshold)


class Owl(_OpenVocabulary):
    """Encodes the prompts once, and runs the image encoder alone in reduced precision."""

    usual_min_score = 0.1

    def __init__(self, weights: Weights, prompts: Sequence[str], is_wanted: Callable[[str], bool]) -> None:
        super().__init__(weights, prompts, is_wanted)
        encoders = getattr(self._model, self._model.config.model_type)
        text = self._processor.tokenizer(
            [f"a photo of a {phrase}" for phrase in self._phrases],
            padding=True,
            truncation=True,
            return_tensors="pt",
        )
        with torch.inference_mode():
            self._queries = encoders.text_projection(encoders.text_model(**text.to(self.device)).pooler_output)[None]
        del encoders.text_model
        accelerate(encoders.vision_model.encoder, self.device)
        if self._model.config.model_type == "owlvit":
            # A sign is often smaller than one of its patches, and its scores are low even when it is right.
            self.usual_tiles, self.usual_min_score = 3, 0.02

    def _detect(self, pixels: torch.Tensor, threshold: float) -> Iterator[list[Found]]:
        inputs = self._image_processor(images=pixels, return_tensors="pt")["pixel_values"]
        grid = self._model.image_embedder(inputs)[0]
        patches = grid.flatten(1, 2)
        scores = self._model.class_predictor(patches, self._queries.expand(len(patches), -1, -1))[0].sigmoid()
        boxes = center_to_corners_format(self._model.box_predictor(patches, grid))
        if self._model.config.model_type == "owlv2":  # It pads to a square, where the first version stretches.
            height, width = pixels.shape[2:]
            boxes *= max(height, width) / boxes.new_tensor([width, height] * 2)
        yield from self._best(scores, boxes, threshold)


def load(weights: Weights, prompts: Sequence[str], is_wanted: Callable[[str], bool]) -> Detector:
    """An open-vocabulary model is asked for `prompts`."""
    config = weights.pretrained("AutoConfig")
    architecture = (config.architectures or [config.model_type])[0]
    kinds: dict[tuple[str, ...], type[Detector]] = {
        ("OwlViTForObjectDetection", "Owlv2ForObjectDetection"): Owl,
        ("GroundingDinoForObjectDetection",): GroundingDino,
        ("ForSemanticSegmentation",): SemanticSegmenter,
        ("DetrForSegmentation", "MaskFormerForInstanceSegmentation", "Mask2FormerForUniversalSegmentation"): (
            InstanceSegmenter
        ),
    }
    for endings, kind in kinds.items():
        if architecture.endswith(endings):
            return kind(weights, prompts, is_wanted)
    if architecture.endswith("ForObjectDetection"):
        return BoxDetector(weights, prompts, is_wanted)
    raise ValueError(f"{architecture} is not a kind of detector that urbanloc can run")


def _sizes(pixels: torch.Tensor) -> list[tuple[int, ...]]:
    return [tuple(pixels.shape[2:])] * len(pixels)


def _found(labels: list[str], scores: torch.Tensor, boxes: torch.Tensor) -> list[Found]:
    return list(map(Found, labels, scores.tolist(), boxes.clip(0, 1).cpu().double().numpy()))
