"""A worker's task: decode a short part of a video, and keep the sharpest frame of each window in which it moves."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import av
import cv2
import numpy as np

from urbanloc.ingest.stored import Stored
from urbanloc.ingest.video import container
from urbanloc.ingest.video.probe import Probe
from urbanloc.ingest.video.selection import Window
from urbanloc.vision.arrays import Array


class FrameOptions(NamedTuple):
    preview_px: int = 640  # The longer side at which sharpness and motion are measured. It hides a codec's noise.
    corners: int = 120  # Tracked to tell motion.
    moving_share: float = 0.35  # Of the corners. A bonnet holds many still, and passing traffic moves a few.
    min_flow_px: float = 1.0  # In the preview. An idling engine shakes the picture by less.
    part_frames: int = 600  # A part begins at a key frame, so it must be long against the distance between those.
    part_windows: int = 64  # This bounds what a task hands back.
    max_gap_frames: int = 300  # It is quicker to seek over a longer stop than to decode it.


OPTIONS = FrameOptions()


class Part(NamedTuple):
    file: Stored
    windows: list[Window]
    timestamps: dict[int, int]
    """Of each frame that the windows name."""


def split(probe: Probe, windows: Sequence[Window]) -> list[Part]:
    groups: list[list[Window]] = []
    for window in sorted(windows, key=lambda window: window.candidates):
        if (
            not groups
            or len(groups[-1]) >= OPTIONS.part_windows
            or window.candidates[0] - groups[-1][0].candidates[0] > OPTIONS.part_frames
            or window.candidates[0] - groups[-1][-1].candidates[-1] > OPTIONS.max_gap_frames
        ):
            groups.append([])
        groups[-1].append(window)
    named = [{frame for each in group for frame in (*each.candidates, each.earlier)} for group in groups]
    return [
        Part(probe.file, group, {frame: int(probe.timestamps[frame]) for frame in frames if frame is not None})
        for group, frames in zip(groups, named, strict=True)
    ]


def choose_frames(part: Part) -> Iterator[tuple[int, bytes]]:
    """Yields the number and the JPEG of each chosen frame. It holds one decoded frame beside the decoder's own."""
    numbers = {timestamp: frame for frame, timestamp in part.timestamps.items()}
    window_of = {frame: window for window in part.windows for frame in window.candidates}
    references = {window.earlier for window in part.windows}
    previews: dict[int | None, Array] = {}
    best: tuple[float, int, av.VideoFrame, Array] | None = None
    with container.opened(part.file) as opened:

        def finish() -> Iterator[tuple[int, bytes]]:
            if best:
                earlier = previews.pop(window_of[best[1]].earlier, None)
                if earlier is None or has_moved(earlier, best[3]):
                    yield best[1], container.to_jpeg(opened, best[2])

        for frame in container.decode(opened, sorted(numbers)):
            number, preview = numbers[frame.pts or 0], _preview(frame)
            if number in references:
                previews[number] = preview
            if best and window_of.get(number, window_of[best[1]]) is not window_of[best[1]]:
                yield from finish()
                best = None
            if number in window_of and (score := sharpness(preview)) > (best[0] if best else -1):
                best = score, number, frame, preview
        yield from finish()


def sharpness(gray: Array) -> float:
    """The standard deviation of the Laplacian, which compares frames of nearly the same view."""
    return float(cv2.meanStdDev(cv2.Laplacian(gray, cv2.CV_16S))[1][0, 0])


def has_moved(earlier: Array, later: Array) -> bool:
    """Tracks corners by Lucas-Kanade optical flow. A picture without any is given the benefit of the doubt."""
    if (corners := cv2.goodFeaturesToTrack(earlier, OPTIONS.corners, 0.01, max(earlier.shape) / 25)) is None:
        return True
    tracked, is_found, _ = cv2.calcOpticalFlowPyrLK(earlier, later, corners, corners.copy())
    is_moving = (np.linalg.norm(tracked - corners, axis=2) >= OPTIONS.min_flow_px) | (is_found == 0)
    return bool(is_moving.mean() >= OPTIONS.moving_share)


def _preview(frame: av.VideoFrame) -> Array:
    scale = min(1, OPTIONS.preview_px / max(frame.width, frame.height))
    width, height = (max(1, round(side * scale)) for side in (frame.width, frame.height))
    return np.ascontiguousarray(frame.to_ndarray(width=width, height=height, format="gray", interpolation="AREA"))
