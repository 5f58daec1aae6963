"""Tells which of a tile's buildings each patch of a photo shows, and which of its references the photo resembles.

A tile learns a metric of its own, in which views and styles of one building lie close, and a few prototypes of each
building in that metric. Scores are cosines, so those of tiles that were trained apart can be compared.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import scipy.linalg

from urbanloc.vision.arrays import Array
from urbanloc.vision.features import DESCRIPTOR_LENGTH, quantized
from urbanloc.vision.matching import dot_products
from urbanloc.vision.street import quantization
from urbanloc.vision.street.patches import REGIONS
from urbanloc.vision.street.training_samples import TrainingSamples
from urbanloc.vision.street.vectors import clustered, group_means, unit

DIMENSIONS = 192
PATCHES_PER_PROTOTYPE = 10
MAX_PROTOTYPES, TILE_PROTOTYPES = 40, 8000
"""For one building, and for all together."""
BACKGROUND_KINDS = 8
"""Sky, road, cars and the rest are too unlike to be one class."""
_SHRINKAGE = 0.08
_STORED_IN_HALVES = "metric", "global_descriptors"


@dataclass(eq=False)
class Recognizer:
    mean: Array
    metric: Array
    prototypes: Array
    ids: Array
    """Of each prototype, in rising order. The background, 0, is always among them."""
    places: Array
    """The middle of each building."""
    global_descriptors: Array
    global_references: Array
    """The mean patch of each sector of each reference in each style, and that reference's number."""
    centers: Array
    regions: Array | None = None
    region_references: Array | None = None
    """(sectors, REGIONS, D) pooled patches as `centred` gives them, and each sector's reference, in rising order.
    Maps of version 0.1 have neither."""

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        if "looks" in arrays:  # Version 0.1 stored these names.
            arrays |= {"global_descriptors": arrays.pop("looks"), "global_references": arrays.pop("look_of")}
        else:
            regions = quantized(unit(quantization.decode("regions", arrays))).reshape(-1, REGIONS, len(arrays["mean"]))
            arrays |= {name: arrays[name].astype(np.float32) for name in _STORED_IN_HALVES} | {"regions": regions}
        return cls(**{field.name: arrays[field.name] for field in fields(cls) if field.name in arrays})

    def to_arrays(self) -> dict[str, Array]:
        arrays = vars(self) | {name: getattr(self, name).astype(np.float16) for name in _STORED_IN_HALVES}
        regions = arrays.pop("regions").reshape(-1, len(self.mean))
        return arrays | quantization.encode("regions", regions)

    @property
    def bytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values() if array is not None)

    @property
    def buildings(self) -> Array:
        """The columns of `scores`."""
        return np.unique(self.ids)

    def centred(self, patches: Array) -> Array:
        """Returns int8 unit vectors from the tile's mean patch."""
        return quantized(unit(patches - self.mean))

    def scores(self, patches: Array) -> Array:
        """Returns the cosine of each patch with the nearest prototype of each of `buildings`."""
        similarity = dot_products(quantized(unit((patches - self.mean) @ self.metric)), self.prototypes)
        best = np.maximum.reduceat(similarity, np.searchsorted(self.ids, self.buildings), axis=1)
        return np.asarray(best / DESCRIPTOR_LENGTH**2, np.float32)

    @classmethod
    def trained(cls, samples: TrainingSamples, places: dict[int, Array], centers: Array) -> Self:
        centred, labels = samples.examples()
        mean, classes = centred.mean(axis=0), labels.copy()
        centred -= mean
        if (is_background := labels == 0).any():
            classes[is_background] = -1 - clustered(unit(centred[is_background]), BACKGROUND_KINDS)
        _, classes = np.unique(classes, return_inverse=True)
        metric = _discriminants(centred, classes)
        projected, prototypes, ids = unit(centred @ metric), [np.zeros((1, DIMENSIONS), np.float32)], [0]
        for number in np.unique(classes):
            members = projected[is_member := classes == number]
            count = min(
                1 + len(members) // PATCHES_PER_PROTOTYPE, MAX_PROTOTYPES, 1 + TILE_PROTOTYPES // (classes.max() + 1)
            )
            prototypes.append(unit(group_means(members, clustered(members, count))))
            ids += [labels[is_member][0]] * len(prototypes[-1])
        middles = np.array([places.get(id, np.zeros(3)) for id in np.unique(ids)])
        described = np.vstack(samples.global_descriptors), np.array(samples.images)
        recognizer = cls(mean, metric, quantized(np.vstack(prototypes)), np.array(ids), middles, *described, centers)
        regions = [recognizer.centred(samples.regions[image]) for image in range(len(centers))]
        recognizer.regions = np.vstack(regions)
        recognizer.region_references = np.repeat(np.arange(len(centers)), list(map(len, regions)))
        return recognizer


def _discriminants(centred: Array, classes: Array) -> Array:
    """The directions in which classes differ most, for how much each varies. With few classes, the largest others."""
    means = group_means(centred, classes).astype(float)
    total = (centred.T @ centred).astype(float) / len(centred)
    between = means.T * np.bincount(classes) @ means / len(centred)
    within = total - between + (_SHRINKAGE * np.trace(total - between) / len(total) + 1e-6) * np.eye(len(total))
    return np.asarray(scipy.linalg.eigh(between + 0.01 * total, within)[1][:, : -DIMENSIONS - 1 : -1], np.float32)
