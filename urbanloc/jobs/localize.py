"""A worker's side of `localize`: try the methods on one photo, with their models kept warm."""

import time
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from urbanloc.jobs.localizers import Localizer, Query, method_named
from urbanloc.jobs.overlay import Overlay
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.vision.locating import Pose, Refusal

WARM_LOCALIZERS = 3

_warm: dict[Hashable, Localizer] = {}
_overlays: dict[Hashable, Overlay] = {}


@dataclass(frozen=True)
class Batch:
    """What the photos of one call share."""

    region: RegionRecord
    methods: tuple[tuple[str, Hashable], ...]
    """Each with the published versions that it is to read."""
    masks: bool
    overlays: bool


@dataclass(frozen=True)
class Outcome:
    method: str | None = None
    pose: Pose | None = None
    reason: str | None = None
    seconds: float | None = None
    """Without the time to load models."""
    overlay: bytes | None = None


def localize(stores: Stores, request: tuple[Batch, Query, Any]) -> Outcome:
    """The last of `request` is for the caller's own use."""
    batch, query, _ = request
    reasons, seconds = {}, 0.0
    for name, published in batch.methods:
        localizer, started = _localizer(stores, batch, name, published), time.perf_counter()
        try:
            pose = localizer(query)
        except Refusal as refusal:
            reasons[name] = str(refusal)
            seconds += time.perf_counter() - started
        else:
            seconds += time.perf_counter() - started
            picture = _overlay(stores, batch).draw(query, pose) if batch.overlays else None
            return Outcome(name, pose, None, seconds, picture)
    reason = "; ".join(f"{name}: {reason}" if len(reasons) > 1 else reason for name, reason in reasons.items())
    return Outcome("+".join(reasons), None, reason, seconds)


def _localizer(stores: Stores, batch: Batch, name: str, published: Hashable) -> Localizer:
    key = stores, batch.region.prefix, repr(batch.region.settings), name, batch.masks, published
    load = method_named(name).load
    _warm[key] = _warm.pop(key) if key in _warm else load(stores, batch.region, batch.masks, published)
    while len(_warm) > WARM_LOCALIZERS:
        del _warm[next(iter(_warm))]
    return _warm[key]


def _overlay(stores: Stores, batch: Batch) -> Overlay:
    if (key := (stores, batch.region.prefix, batch.methods)) not in _overlays:
        _overlays.clear()
        _overlays[key] = Overlay(stores, batch.region)
    return _overlays[key]
