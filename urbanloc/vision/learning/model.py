"""All that a region has learned, and what it makes of a photo and of the boxes that are already in it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Self

import numpy as np

from urbanloc.vision.arrays import Array
from urbanloc.vision.fusion.class_priors import LOOK_ALIKES
from urbanloc.vision.learning.boxes import grown, iou, without_post
from urbanloc.vision.learning.classifier import Classifier
from urbanloc.vision.learning.detector import detect
from urbanloc.vision.learning.features import Photo, describe_boxes, patch_features
from urbanloc.vision.learning.head import Head
from urbanloc.vision.learning.options import CROPS, TEMPLATES
from urbanloc.vision.learning.signs import choose_types, score_types
from urbanloc.vision.learning.templates import Templates
from urbanloc.vision.models.backbone import PATCH

SIGN = "traffic_sign"


@dataclass
class Box:
    """A detection, which `RegionModel.revise` changes in place. A score of 0 drops it."""

    name: str  # Its class.
    label: str
    score: float | None
    box: Array
    is_given: bool = False  # It is a source's, so its score stays.
    may_label: bool = True


@dataclass(frozen=True)
class RegionModel:
    """Each part comes with the names of its outputs."""

    head: Head | None = None
    head_classes: Array = field(default_factory=lambda: np.zeros(0, str))
    templates: Templates | None = None
    template_classes: Array = field(default_factory=lambda: np.zeros(0, str))
    rejections: Classifier | None = None
    rejected_classes: Array = field(default_factory=lambda: np.zeros(0, str))
    look_alikes: Classifier | None = None
    look_alike_classes: Array = field(default_factory=lambda: np.zeros(0, str))
    signs: Classifier | None = None
    sign_types: Array = field(default_factory=lambda: np.zeros(0, str))

    @property
    def matched_classes(self) -> list[str]:
        return self.template_classes[self.templates.classes].tolist() if self.templates else []

    def to_arrays(self) -> dict[str, Array]:
        return dict(_flatten(self))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return _restore(cls, arrays)  # type: ignore[no-any-return]

    def revise(self, photo: Photo, boxes: list[Box], replaced: Collection[str]) -> list[Box]:
        """Revise a photo's boxes, and return new ones. The head's take the place of those of the `replaced` classes."""
        grid, new = patch_features(photo) if replaced or self.templates else np.zeros(0), []
        if self.head and replaced:
            for each in boxes:
                if each.name in replaced and not each.is_given:
                    each.score = 0.0
            new += [each for each in _boxes(detect(self.head, grid), self.head_classes) if each.name in replaced]
        if self.templates:
            matches = _boxes(self.templates.match(grid), self.template_classes)
            new += _merge_matches(matches, boxes + new, self.matched_classes, photo)
        judged = [each for each in boxes + new if each.score != 0 and self._is_judged(each)]
        judged = sorted(judged, key=lambda each: -(each.score or 1))[: CROPS.most]
        descriptors = describe_boxes(photo.image, np.array([each.box for each in judged]))
        for box, descriptor in zip(judged, descriptors[:, None], strict=True):
            if (name := self._choose_class(box, descriptor)) != box.name:
                new.append(renamed := Box(name, name.replace("_", " "), box.score, box.box))
                box.score, box = 0.0, renamed
            self._doubt(box, descriptor)
            if self.signs and box.name == SIGN and box.may_label:
                (best,) = choose_types(score_types(self.signs, photo.image, box.box, descriptor))
                box.label = str(self.sign_types[best]) if best >= 0 else ""
        return [each for each in new if each.score != 0]

    def _is_judged(self, box: Box) -> bool:
        is_doubted = box.name in self.rejected_classes or box.name in self.look_alike_classes
        return (is_doubted and not box.is_given) or (bool(self.signs) and box.name == SIGN and box.may_label)

    def _choose_class(self, box: Box, descriptor: Array) -> str:
        if not self.look_alikes or box.is_given or box.name not in self.look_alike_classes:
            return box.name
        scores = dict(zip(self.look_alike_classes.tolist(), self.look_alikes.scores(descriptor)[0], strict=True))
        best = max((name for name in scores if family(name) == family(box.name)), key=scores.__getitem__)
        return str(best) if scores[best] > scores[box.name] + CROPS.min_class_margin else box.name

    def _doubt(self, box: Box, descriptor: Array) -> None:
        if self.rejections and box.name in self.rejected_classes and not box.is_given:
            (falseness,) = self.rejections.scores(descriptor)[0, self.rejected_classes == box.name]
            if falseness >= CROPS.false_scores[1]:
                box.score = 0.0
            elif box.score:
                box.score *= float(np.interp(falseness, CROPS.false_scores, (1, 0.1)))


def family(name: str) -> str:
    """Return one name for the classes that detectors confuse, such as covers and drains."""
    return LOOK_ALIKES.get(name, name)


def _boxes(found: Mapping[int, tuple[Array, Array]], names: Array) -> list[Box]:
    return [
        Box(name := str(names[index]), name.replace("_", " "), float(score), box)
        for index, (scores, boxes) in found.items()
        for score, box in zip(scores, boxes.clip(0, 1).astype(float), strict=True)
        if (box[2:] > box[:2]).all()
    ]


def _merge_matches(matches: list[Box], boxes: list[Box], taught: Collection[str], photo: Photo) -> list[Box]:
    """Add each match's evidence to the box that shows the same thing, and return the matches that show new things.

    Where the box has a class that detectors confuse with the match's, such as a drain with a cover, the match's holds
    if its score is higher, or if examples of the other class fit worse.
    """
    kept: list[Box] = []
    new = []
    for match in sorted(matches, key=lambda each: -(each.score or 0)):
        if _find_same(match, kept, photo):
            continue
        kept.append(match)
        if not (same := _find_same(match, boxes, photo)):
            new.append(match)
        elif same.score and match.score and not same.is_given:
            joint = 1 - (1 - same.score) * (1 - match.score)
            if without_post(same.box, same.name, photo.size) is not same.box:  # The match locates the head better.
                new.append(replace(match, score=joint))
                same.score = 0.0
            elif same.name == match.name:
                same.score = joint
            elif same.name in taught or match.score > same.score:
                new.append(replace(match, score=joint, box=same.box))
                same.score = 0.0
    return new


def _find_same(match: Box, boxes: list[Box], photo: Photo) -> Box | None:
    alike = [each for each in boxes if family(each.name) == family(match.name) and each.score != 0]
    heads = np.array([without_post(each.box, each.name, photo.size) for each in (match, *alike)])
    heads = grown(heads, TEMPLATES.margin * PATCH / (photo.size * photo.zoom))
    overlaps = iou(heads[:1], heads[1:])[0]
    return alike[overlaps.argmax()] if overlaps.max(initial=0) >= TEMPLATES.same_iou else None


_PARTS = {
    "head": Head,
    "templates": Templates,
    "rejections": Classifier,
    "look_alikes": Classifier,
    "signs": Classifier,
}


def _flatten(part: Any, prefix: str = "") -> Iterator[tuple[str, Array]]:
    for name, value in vars(part).items():
        if is_dataclass(value):
            yield from _flatten(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, value


def _restore(kind: Any, arrays: Mapping[str, Array], prefix: str = "") -> Any:
    names = [each.name for each in fields(kind)]
    values = {name: arrays[prefix + name] for name in names if prefix + name in arrays}
    parts = [name for name in names if any(key.startswith(f"{prefix}{name}.") for key in arrays)]
    return kind(**values, **{name: _restore(_PARTS[name], arrays, f"{prefix}{name}.") for name in parts})
