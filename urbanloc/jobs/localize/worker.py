"""A worker's side of `localize`: try the methods on one photo, with their models kept warm."""

import time
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from urbanloc.jobs.localize.methods import Localizer, Query, method_named
from urbanloc.jobs.localize.options import LocalizeOptions
from urbanloc.jobs.localize.overlay import Overlay, draw_points
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.locating import Pose, Refusal

WARM_REGIONS = 2


@dataclass(frozen=True)
class Batch:
    """What the photos of one call share."""

    region: RegionRecord
    methods: tuple[tuple[str, Hashable], ...]
    """Each with the published versions that it is to read."""
    options: LocalizeOptions
    overlays: bool


@dataclass(frozen=True)
class Outcome:
    method: str | None = None
    pose: Pose | None = None
    reason: str | None = None
    seconds: float | None = None
    """Without the time to load models."""
    overlay: bytes | None = None


class RegionLocalizers:
    """One region's methods, each kept loaded until what it reads changes."""

    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._localizers: dict[tuple[str, bool], tuple[Hashable, Localizer]] = {}
        self._overlay: tuple[Hashable, Overlay] | None = None

    def __call__(self, batch: Batch, query: Query) -> Outcome:
        reasons, seconds = {}, 0.0
        for name, published in batch.methods:
            localizer, started = self._localizer(batch, name, published), time.perf_counter()
            try:
                pose = localizer(query)
            except Refusal as refusal:
                reasons[name] = str(refusal)
                seconds += time.perf_counter() - started
            else:
                seconds += time.perf_counter() - started
                return Outcome(name, pose, None, seconds, self.draw(batch, query, pose) if batch.overlays else None)
        reason = "; ".join(f"{name}: {reason}" if len(reasons) > 1 else reason for name, reason in reasons.items())
        return Outcome("+".join(reasons), None, reason, seconds)

    def _localizer(self, batch: Batch, name: str, published: Hashable) -> Localizer:
        masks = batch.options.masks
        key, version = (name, masks), (published, repr(batch.region.settings))
        if key not in self._localizers or self._localizers[key][0] != version:
            self._localizers[key] = version, method_named(name).load(self._stores, batch.region, masks, published)
        return self._localizers[key][1]

    def draw(self, batch: Batch, query: Query, pose: Pose) -> bytes:
        if pose.matched:
            return draw_points(query, pose, *pose.matched)
        if self._overlay is None or self._overlay[0] != batch.methods:
            self._overlay = batch.methods, Overlay(self._stores, batch.region)
        return self._overlay[1].draw(query, pose)


def localize(stores: Stores, request: tuple[Batch, Query, Any]) -> Outcome:
    """The last of `request` is for the caller's own use."""
    batch, query, _ = request
    return _warm(stores, batch.region.prefix)(batch, query)


def draw(stores: Stores, request: tuple[Batch, Query, Outcome]) -> bytes | None:
    """Returns the overlay for a pose from a flight, unless the region has only a street map to draw."""
    batch, query, outcome = request
    is_drawn = any(name != "street" for name, _ in batch.methods)
    return _warm(stores, batch.region.prefix).draw(batch, query, outcome.pose) if outcome.pose and is_drawn else None


@lru_cache(WARM_REGIONS)
def _warm(stores: Stores, region_prefix: str) -> RegionLocalizers:
    return RegionLocalizers(stores)
