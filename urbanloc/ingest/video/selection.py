"""Divides a video into short stretches of its way, each of which is to give one frame."""

from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from urbanloc.ingest.tracks.track import Track
from urbanloc.vision.arrays import Array


class SelectionOptions(NamedTuple):
    spacing_s: float = 0.25  # Faster traffic is on wider roads, where what is seen changes more slowly.
    min_spacing_m: float = 1.0  # On foot, walls are near. Closer frames add time and little parallax.
    max_spacing_m: float = 3.0  # A sign beside the road is then still seen from several frames.
    spacing_of_height: float = 0.1  # From the air, this gives about 85% of overlap.
    turn_deg: float = 8.0  # A turn by this much counts as one spacing, so that frames overlap in a corner.
    min_turning_speed_m_s: float = 2.0  # Below it, the direction of travel is mostly noise.
    min_speed_m_s: float = 0.3  # The fixes of a standing receiver wander about this fast.
    untracked_s: float = 1.0  # The time between frames where no track tells the distance.
    candidates: int = 5  # Of a stretch. Shake blurs a few frames in a row, so more are seldom sharper.


OPTIONS = SelectionOptions()


class Window(NamedTuple):
    candidates: tuple[int, ...]
    """The frames of which the sharpest is taken."""
    earlier: int | None = None
    """If the picture has not moved since this frame, the camera stands still and none is taken."""


def measure_progress(seconds: Array, track: Track | None, spacing_m: float | None) -> Array:
    """Returns how many spacings lie between the first frame and each. `seconds` are on the track's clock."""
    if track is None:
        return np.asarray((seconds - seconds[0]) / OPTIONS.untracked_s)
    velocities = track.velocities(seconds)
    speeds = abs(velocities) * (abs(velocities) >= OPTIONS.min_speed_m_s)
    spacings = (speeds * OPTIONS.spacing_s).clip(OPTIONS.min_spacing_m, OPTIONS.max_spacing_m)
    spacings = np.fmax(spacings, OPTIONS.spacing_of_height * track.values("height", seconds))
    steps = (speeds / (spacing_m or spacings))[1:] * np.diff(seconds)
    if spacing_m is None:
        turns = abs(np.angle(velocities[1:] * velocities[:-1].conj(), deg=True))
        steps = np.maximum(steps, turns / OPTIONS.turn_deg * (speeds[1:] >= OPTIONS.min_turning_speed_m_s))
    steps = np.where(track.covers(seconds)[1:], steps, np.diff(seconds) / OPTIONS.untracked_s)
    return np.append(0, np.cumsum(steps.clip(max=1)))


def select_windows(progress: Array, usable: Array, taken: Collection[int] = ()) -> list[Window]:
    """Returns a window for each spacing of `progress`, among the `usable` frames, unless one is `taken` near it.

    Candidates come from the middle half of their stretch, which keeps the chosen frames evenly apart.
    """
    frames = np.flatnonzero(usable)
    if not len(frames) or progress[-1] < 1:
        return []
    stretches = np.floor(progress[frames] + 0.5)
    kept = np.concatenate([[-np.inf], np.sort(progress[list(taken)]), [np.inf]])
    windows, earlier = [], None
    for start, end in pairwise([0, *np.flatnonzero(np.diff(stretches)) + 1, len(frames)]):
        middle, inside = stretches[start], frames[start:end]
        from_middle = abs(progress[inside] - middle)
        central = inside[from_middle <= max(0.25, from_middle.min())]
        picks = np.unique(central[np.linspace(0, len(central) - 1, OPTIONS.candidates).round().astype(int)])
        after = np.searchsorted(kept, middle)
        if min(middle - kept[after - 1], kept[after] - middle) > 0.75:
            windows.append(Window(tuple(picks.tolist()), earlier))
        earlier = int(picks[-1])
    return windows
