"""Tells how far a build has got, in each stage and overall, and about how long it has left."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from urbanloc.jobs.stages.pipeline import earlier_stages
from urbanloc.jobs.stages.stage import Stage
from urbanloc.storage.work import OVERALL, Progress

log = logging.getLogger(__name__)

ESTIMATE_SECONDS = 15
"""Before this, most of the time has gone to starting workers and loading models, so no estimate is given."""
LOG_SECONDS = 60
COST_S = {
    "features": 0.04, "match": 0.08, "reconstruct": 0.07, "align": 0.01, "patches": 0.08, "instances": 0.05,
    "detect": 0.45, "redetect": 0.15, "verify": 0.1, "coverage": 0.0002, "objects": 0.001, "blur": 0.5,
    "references": 0.3, "learn": 60, "segmenter": 120,
}  # fmt: skip
"""Roughly the CPU time of each stage for a photo, or for a unit where it has no photos. Only the ratios matter."""


class Pace:
    """Work is measured in photos, weighted by each stage's usual cost. The speed so far gives the time left.

    A stage is planned only once the earlier ones are done. Until then, it is taken to have as many photos as they.
    """

    def __init__(
        self, stages: Sequence[Stage], progress: Progress, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._stages, self._progress, self._clock = stages, progress, clock
        self._began = self._logged = clock()
        self._like = {stage.name: _earlier_of_its_scope(stage, stages) for stage in stages}
        self._photos: dict[str, float] = {}
        self._done: dict[str, float] = {}
        self._is_estimating = False
        self._lock = threading.Lock()  # Stages that overlap report from their own threads.

    def expect(self, stage: Stage, photos: int) -> None:
        with self._lock:
            self._photos[stage.name] = photos

    def advance(self, stage: Stage, done: int, total: int, photos_done: float) -> None:
        with self._lock:
            self._done[stage.name] = min(photos_done, self._photos[stage.name])
            now, share = self._clock(), self._share_done()
            if (elapsed := now - self._began) >= ESTIMATE_SECONDS and share:
                self._is_estimating, left = True, elapsed * (1 - share) / share
                self._progress(OVERALL, round(elapsed), round(elapsed) + max(1, round(left)))
                if now - self._logged >= LOG_SECONDS and share < 1:
                    self._logged = now
                    log.info(
                        "After %s, the build is about %d%% done, with about %s left. It is in %s: %d of %d done.",
                        *(as_duration(elapsed), 100 * share, as_duration(left), stage.name, done, total),
                    )
            self._progress(stage.name, done, total)

    def end(self) -> None:
        if self._is_estimating:
            self._progress(OVERALL, elapsed := round(self._clock() - self._began), elapsed)

    def _share_done(self) -> float:
        photos: dict[str, float] = {}
        for stage in self._stages:
            photos[stage.name] = self._photos.get(
                stage.name, max(map(photos.__getitem__, self._like[stage.name]), default=0)
            )
        total = sum(COST_S[stage.name] * photos[stage.name] for stage in self._stages)
        return total and sum(COST_S[stage.name] * self._done.get(stage.name, 0) for stage in self._stages) / total


def _earlier_of_its_scope(stage: Stage, stages: Sequence[Stage]) -> list[str]:
    """One new photo is one unit of an image's stage, but makes all the photos of its tile stale in a tile's."""
    earlier = [each for each in stages if each.name in earlier_stages(stage)]
    return [each.name for each in earlier if each.scope == stage.scope] or [each.name for each in earlier]


def as_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
