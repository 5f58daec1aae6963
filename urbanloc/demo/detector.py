"""What a detector would find in a view of the town, with its faults."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from urbanloc.demo.caster import View
from urbanloc.demo.town import PLAIN, Box, Town
from urbanloc.ingest.classes import CLASSES
from urbanloc.ingest.coco import mask_outlines
from urbanloc.vision.arrays import Array


class Detection(NamedTuple):
    class_name: str
    score: float
    outlines: list[Array]
    """In pixels. An object that is partly hidden may have several."""
    shows: int
    """The index in `Town.objects`, or -1 for a false detection."""


@dataclass(frozen=True)
class Detector:
    missed: float = 0.12
    """The share of visible objects that are not detected."""
    false: float = 0.3
    """Detections of nothing in each photo, on average."""
    mislabelled: float = 0.02
    repeated: float = 0.25
    """The share of signs, cars and signposts of which it makes one mistake in every view, as a real detector does."""
    jitter_px: float = 0.8
    """One sigma of each side of a detection."""
    min_pixels: int = 40
    max_range_m: float = 40.0

    def detect(self, town: Town, view: View, random: np.random.Generator) -> list[Detection]:
        height, width = view.boxes.shape
        found = []
        for index, outlines in self._visible(town.owners, view):
            if random.random() >= self.missed:
                name = random.choice(CLASSES) if random.random() < self.mislabelled else town.objects[index].class_name
                found.append(Detection(str(name), random.uniform(0.6, 1), self._jittered(outlines, random), index))
        for _ in range(random.poisson(self.false)):
            middle, half = random.uniform((0.05, 0.25), (0.95, 0.75)) * (width, height), random.uniform(4, 18, 2)
            outline = middle + half * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
            found.append(Detection(str(random.choice(CLASSES)), random.uniform(0.5, 0.85), [outline], -1))
        found += self._repeated_mistakes(town, view, found, random)
        return [each._replace(outlines=[part.clip(0, (width, height)) for part in each.outlines]) for each in found]

    def _repeated_mistakes(
        self, town: Town, view: View, found: list[Detection], random: np.random.Generator
    ) -> list[Detection]:
        """A sign is also called an advertisement, a car a bin, and a signpost a lamp. Their scores are middling."""
        parts = Box(*town.boxes.T)
        is_mistaken = np.random.default_rng(town.seed).random(len(town.boxes)) < self.repeated
        is_plain = is_mistaken & (town.owners < 0) & (parts.kind == PLAIN)
        is_car, is_post = is_plain & (parts.half_length > 1.5), is_plain & (parts.half_height > 1)
        decoys = self._visible(np.where(is_car | is_post, np.arange(len(town.boxes)), -1), view)
        mistakes = [("trash_can" if is_car[part] else "street_light", outlines) for part, outlines in decoys]
        twice = set(town.owners[is_mistaken].tolist()) - {-1}
        signs = [each for each in found if each.class_name == "traffic_sign" and each.shows in twice]
        mistakes += [("advertisement", each.outlines) for each in signs]
        return [
            Detection(name, random.uniform(0.3, 0.5), self._jittered(outlines, random), -1)
            for name, outlines in mistakes
        ]

    def _visible(self, owner_of_part: Array, view: View) -> list[tuple[int, list[Array]]]:
        width = view.boxes.shape[1]
        owners = np.append(owner_of_part, [-1, -1])[view.boxes].ravel()  # The ground and sky index from the end.
        pixels = np.flatnonzero(owners >= 0)
        pixels = pixels[view.distance.ravel()[pixels] < self.max_range_m]
        owners, visible = owners[pixels], []
        for index in np.flatnonzero(np.bincount(owners) >= self.min_pixels):
            rows, columns = np.divmod(pixels[owners == index], width)
            if np.ptp(columns) > width - 2:  # A panorama's seam cuts it in two.
                larger = (columns < width / 2) == (np.median(columns) < width / 2)
                rows, columns = rows[larger], columns[larger]
            mask = np.zeros((np.ptp(rows) + 1, np.ptp(columns) + 1), np.uint8)
            mask[rows - rows.min(), columns - columns.min()] = 1
            corner = np.array([columns.min(), rows.min()])
            visible.append((int(index), [outline + corner for outline in mask_outlines(mask)]))
        return visible

    def _jittered(self, outlines: list[Array], random: np.random.Generator) -> list[Array]:
        corners = np.vstack(outlines)
        low, size = corners.min(axis=0), np.ptp(corners, axis=0)
        before, after = random.normal(0, self.jitter_px, (2, 2)).clip(-size / 3, size / 3)
        return [low + before + (outline - low) * (size + after - before) / size for outline in outlines]
