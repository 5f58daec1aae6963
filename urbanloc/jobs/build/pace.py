"""Tells, now and then, how far a long build has got."""

import logging
import time
from collections.abc import Callable, Sequence

from urbanloc.storage.work import Progress

log = logging.getLogger(__name__)

TELL_SECONDS = 60


class Pace:
    """Passes a build's progress on, and logs it. A stage is planned only once the earlier ones are done, so the time
    left is that of the running stage."""

    def __init__(self, stages: Sequence[str], progress: Progress, clock: Callable[[], float] = time.monotonic) -> None:
        self._stages, self._progress, self._clock = stages, progress, clock
        self._began = self._told = self._stage_began = clock()

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        self._progress(stage, done, total)
        now = self._clock()
        if not done:
            self._stage_began = now
        elif total and done < total and now - self._told >= TELL_SECONDS:
            self._told = now
            place = f"{self._stages.index(stage) + 1} of {len(self._stages)}"
            left = _duration((now - self._stage_began) * (total - done) / done)
            log.info(
                "After %s, the build is in stage %s, %s: %d of %d done, and about %s left in this stage.",
                *(_duration(now - self._began), place, stage, done, total, left),
            )


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
