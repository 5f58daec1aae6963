"""Opens and decodes MP4 and MOV files with PyAV. A frame's number is its place in the order of display."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.container import InputContainer

from urbanloc.errors import InputError
from urbanloc.ingest import pixels
from urbanloc.ingest.stored import Stored
from urbanloc.vision import threads
from urbanloc.vision.arrays import Array

JPEG_QUALITY = 93
"""Its artefacts are well below those of a camera's video codec."""


class Index(NamedTuple):
    uid: str
    """It stays the same when the file is copied, or its tags are edited."""
    timestamps: Array
    """Of each frame, in the stream's own unit."""
    seconds: Array
    metadata: dict[str, str]


@contextmanager
def opened(file: Stored) -> Iterator[InputContainer]:
    if file.stamp and not file.size:
        raise InputError("it is empty, so it is cut short or still being written")
    # With the format fixed, a playlist that is named .mp4 cannot lead FFmpeg to other files or addresses.
    try:
        with file.open() as stream, av.open(stream, "r", format="mp4") as container:
            if not container.streams.video:
                raise InputError("it has no video stream")
            yield container
    except av.error.FFmpegError as error:
        raise InputError(f"it is cut short, still being written, or no MP4 or MOV file ({error.strerror})") from None


def read_index(file: Stored) -> Index:
    """Reads every packet, and decodes none."""
    with opened(file) as container:
        stream, digest, timestamps = container.streams.video[0], hashlib.sha256(), []
        if any(entry.pos + entry.size > file.size for entry in stream.index_entries):
            raise InputError("it is cut short or still being written")
        for packet in container.demux(stream):
            if packet.pts is not None and packet.size:
                # The sizes of all frames tell two videos apart, unless their codec has a constant rate.
                digest.update(packet.size.to_bytes(8) + bytes(memoryview(packet)[-64:]))
                timestamps += [] if packet.is_discard else [packet.pts]
        if not timestamps or not stream.time_base:
            raise InputError("it has no frames")
        ordered = np.unique(timestamps)
        seconds = (ordered - ordered[0]) * float(stream.time_base)
        return Index(digest.hexdigest(), ordered, seconds, dict(container.metadata))


def decode(container: InputContainer, timestamps: list[int]) -> Iterator[av.VideoFrame]:
    """Yields the frames with these rising timestamps, but for damaged ones."""
    stream, wanted = container.streams.video[0], set(timestamps)
    if stream.cctx is None:
        raise InputError("FFmpeg has no decoder for its codec")
    stream.cctx.thread_type, stream.cctx.thread_count = "AUTO", threads.count()
    container.seek(timestamps[0], stream=stream)
    for packet in container.demux(stream):
        with suppress(av.error.InvalidDataError):
            for frame in stream.decode(packet):
                if frame.pts in wanted and not frame.is_corrupt:
                    yield frame
                if frame.pts is not None and frame.pts >= timestamps[-1]:
                    return


def to_jpeg(container: InputContainer, frame: av.VideoFrame) -> bytes:
    """Upright and with square pixels, as a player shows it."""
    width = round(frame.width * (container.streams.video[0].sample_aspect_ratio or 1))
    if width * frame.height > pixels.MAX_PIXELS:
        raise InputError(f"its frames are larger than the limit of {pixels.MAX_PIXELS // 10**6} megapixels")
    image = frame.to_ndarray(width=width, height=frame.height, format="bgr24", interpolation="BICUBIC")
    upright: Array = np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)))
    return cv2.imencode(".jpg", upright, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
