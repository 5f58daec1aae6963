"""All that a video file says of itself, read without decoding more than one frame."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from urbanloc.errors import InputError
from urbanloc.ingest.distribute import distribute
from urbanloc.ingest.stored import Stored
from urbanloc.ingest.tags import PhotoTags, read_tags
from urbanloc.ingest.tags.clock import UNSET_DAYS
from urbanloc.ingest.video import container
from urbanloc.ingest.video.telemetry import Telemetry, read_camera, read_telemetry
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Workers
from urbanloc.vision.arrays import Array


@dataclass(frozen=True)
class Probe:
    file: Stored
    uid: str
    timestamps: Array
    seconds: Array
    """Of each frame from the first, in real time even in a time lapse."""
    tags: PhotoTags
    """What all its frames share."""
    telemetry: Telemetry
    clock: datetime | None
    """The camera's clock at the first frame. It is naive unless the zone is sure."""


def probe_all(stores: Stores, workers: Workers, files: list[Stored]) -> Iterator[tuple[Stored, Probe | Exception]]:
    return distribute(stores, workers, probe, files, len(files), _files_of)


def _files_of(file: Stored) -> list[Stored]:
    return [file]


def probe(_: Stores, file: Stored) -> Probe:
    if not file.is_remote:
        return _probe(file, file)
    with tempfile.TemporaryDirectory() as folder:  # ExifTool seeks, so it needs a file.
        file.download(copy := Path(folder, "video.mp4"))
        return _probe(file, Stored.at(copy))


def _probe(file: Stored, local: Stored) -> Probe:
    index = container.read_index(local)
    with container.opened(local) as opened:
        if (frame := next(container.decode(opened, index.timestamps.tolist()), None)) is None:
            raise InputError("none of its frames can be decoded")
        tags = read_tags(container.to_jpeg(opened, frame))
    telemetry = read_telemetry(Path(local.url))
    tags = tags.model_copy(update=read_camera(telemetry.tags, tags.width, tags.height) | {"device": telemetry.device})
    seconds = index.seconds * telemetry.rate
    return Probe(file, index.uid, index.timestamps, seconds, tags, telemetry, _clock(index.metadata, seconds[-1]))


def _clock(metadata: dict[str, str], duration_s: float) -> datetime | None:
    """The standard asks for UTC. Phones comply, but action cameras and dashcams write their local time."""
    with suppress(KeyError, ValueError):
        return datetime.fromisoformat(metadata["com.apple.quicktime.creationdate"])
    with suppress(KeyError, ValueError, OverflowError):
        time = datetime.fromisoformat(metadata["creation_time"])
        if time.date() not in UNSET_DAYS:
            if "com.android.version" in metadata:  # Android notes when the recording ended.
                return datetime.fromtimestamp(time.timestamp() - duration_s, time.tzinfo)
            return time.replace(tzinfo=None)
    return None
