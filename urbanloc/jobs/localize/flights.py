"""Finds the flights and walks among localized photos, and has each solved in blocks of bounded size."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from urbanloc.errors import InputError, writing_to
from urbanloc.geo.raster import Layer
from urbanloc.geo.tiles import Bounds
from urbanloc.ingest.tags import PhotoTags
from urbanloc.jobs.localize.methods import Query
from urbanloc.jobs.localize.queries import Photo, QueryReader
from urbanloc.jobs.localize.worker import Outcome
from urbanloc.storage import buildings, rasters
from urbanloc.storage.blobs import pack, unpack
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Progress, Workers
from urbanloc.vision.arrays import Array
from urbanloc.vision.block.partitioning import cut_into_blocks
from urbanloc.vision.camera import Camera

if TYPE_CHECKING:
    from urbanloc.vision.block.solver import Member, Placement, Terrain

NEIGHBOURS = "neighbours"
"""The method of a photo that was placed by the others of its flight."""

log = logging.getLogger(__name__)


class FlightOptions(NamedTuple):
    max_gap_s: float = 180.0  # A longer pause may be a landing, after which the barometer starts again.
    min_photos: int = 3  # Structure from motion needs so many.
    precise_m: float = 1.0  # A flight whose photos all have smaller sigmas would gain nothing.
    block_photos: int = 100  # This bounds a worker's memory, and the features that are sent to it to about 30 MB.
    longest_side: int = 768  # Of a photo, in pixels, for its features. A pixel is far less than the map's errors.
    keypoints: int = 2000  # In each photo. Neighbours may share only a third of it.
    min_reach_m: float = 100.0  # Of the heights that are read around a block, for a flight that stays in one place.
    terrain_cells: int = 1024  # Along each side of those heights.


OPTIONS = FlightOptions()


@dataclass(frozen=True)
class Shot:
    """A photo that has a time, with what became of it on its own."""

    photo: Photo
    tags: PhotoTags
    outcome: Outcome

    @classmethod
    def of(cls, photo: Photo, tags: PhotoTags, outcome: Outcome) -> Self:
        """Leaves out what is large, since thousands are kept."""
        return cls(
            photo, tags, replace(outcome, pose=outcome.pose and replace(outcome.pose, matched=None), overlay=None)
        )


class Block(NamedTuple):
    region: RegionRecord
    members: "list[Member]"
    features: list[bytes]
    is_aerial: bool
    indices: Array  # Of the members, in their flight.
    is_core: Array  # Of each member. The others are around the edge, and in the core of another block.


def find_flights(shots: Sequence[Shot]) -> list[list[Shot]]:
    """Returns the runs of photos of one camera that have something to gain, each in the order of its times."""
    flights: list[list[Shot]] = []
    by_camera = defaultdict(list)
    for shot in sorted(shots, key=lambda shot: (_seconds(shot), shot.photo.name)):
        by_camera[shot.tags.device, shot.tags.sequence, shot.tags.width, shot.tags.height].append(shot)
    for own in by_camera.values():
        pauses = np.flatnonzero(np.diff([_seconds(shot) for shot in own]) > OPTIONS.max_gap_s) + 1
        flights += [own[start:end] for start, end in zip([0, *pauses], [*pauses, len(own)], strict=True)]
    return [flight for flight in flights if len(flight) >= OPTIONS.min_photos and _may_gain(flight)]


def solve_flight(
    workers: Workers, region: RegionRecord, reader: QueryReader, flight: list[Shot], is_brief: bool, progress: Progress
) -> Iterator[Shot]:
    """Yields the photos whose outcome changes. Their features wait in a folder, and not in memory."""
    positions = _positions(flight)
    parts = [
        part for part in cut_into_blocks(positions, OPTIONS.block_photos) if _may_gain([flight[i] for i in part[0]])
    ]
    if not parts:
        return
    needed = np.unique(np.concatenate([indices for indices, _ in parts])).tolist()
    placed: dict[int, tuple[tuple[bool, float], Placement]] = {}
    seconds = np.zeros(len(flight))

    def queries() -> Iterator[tuple[int, Query]]:
        for index in needed:
            try:
                yield index, reader.read(flight[index].photo)[0]
            except InputError as error:
                log.warning("Warning: %s is left out of its flight: %s", flight[index].photo.name, error)

    with TemporaryDirectory() as folder:
        for done, ((index, _), found) in enumerate(workers.map(_extract, queries(), len(needed), is_brief=is_brief), 1):
            if isinstance(found, Exception):
                log.warning("Warning: %s is left out of its flight: %s", flight[index].photo.name, found)
            else:
                with writing_to(path := Path(folder, str(index))):
                    path.write_bytes(found[0])
                seconds[index] = found[1]
            progress("flight", done, len(needed))
        blocks = (block for part in parts if (block := _block(region, flight, positions, *part, Path(folder))))
        for done, (block, solved) in enumerate(workers.map(_solve, blocks, len(parts), is_brief=is_brief), 1):
            progress("blocks", done, len(parts))
            if isinstance(solved, Exception):
                first = flight[block.indices[0]].photo.name
                log.warning(
                    "Warning: the photos around %s keep their own poses, since their block failed: %r", first, solved
                )
                continue
            seconds[block.indices] += solved[1] / len(block.indices)
            for member, placement in solved[0].items():
                # The choice must not depend on which block finishes first.
                index, rank = block.indices[member], (block.is_core[member], -np.trace(placement.pose.covariance))
                if index not in placed or rank > placed[index][0]:
                    placed[index] = rank, placement
    for index, (_, (pose, is_tied)) in sorted(placed.items()):
        own = flight[index].outcome
        if not (is_tied and own.method == "street"):  # It has matched the map's own points, which is more precise.
            outcome = Outcome(own.method if is_tied else NEIGHBOURS, pose, None, (own.seconds or 0) + seconds[index])
            yield replace(flight[index], outcome=outcome)


def _seconds(shot: Shot) -> float:
    assert shot.tags.captured_at
    return shot.tags.captured_at.timestamp()


def _is_aerial(shot: Shot) -> bool:
    return shot.outcome.pose is not None and shot.outcome.method != "street"


def _may_gain(flight: list[Shot]) -> bool:
    poses = [shot.outcome.pose for shot in flight if shot.outcome.pose]
    is_vague = any(np.trace(pose.covariance[3:, 3:]) > OPTIONS.precise_m**2 for pose in poses)
    return len(poses) > 1 and (len(poses) < len(flight) or (is_vague and any(map(_is_aerial, flight))))


def _positions(flight: list[Shot]) -> Array:
    """Returns each photo's (x, y), which for a refused one is interpolated between its neighbours in time."""
    known = [(index, *shot.outcome.pose.center[:2]) for index, shot in enumerate(flight) if shot.outcome.pose]
    numbers, *axes = np.transpose(known)
    return np.column_stack([np.interp(np.arange(len(flight)), numbers, axis) for axis in axes])


def _block(
    region: RegionRecord, flight: list[Shot], positions: Array, indices: Array, is_core: Array, folder: Path
) -> Block | None:
    """Leaves out the photos that have no features in the folder."""
    from urbanloc.vision.block.solver import Member

    def member(index: int) -> Member:
        tags, pose = flight[index].tags, flight[index].outcome.pose
        camera = Camera.from_colmap(tags.camera_model, tags.camera_params, tags.width, tags.height)
        return Member(
            camera, tags.camera_source, pose, positions[index], np.nan if tags.barometer_m is None else tags.barometer_m
        )

    if not (is_usable := np.array([Path(folder, str(index)).exists() for index in indices])).any():
        return None
    indices, is_core = indices[is_usable], is_core[is_usable]
    features = [Path(folder, str(index)).read_bytes() for index in indices]
    is_aerial = any(_is_aerial(flight[index]) for index in indices)
    return Block(region, list(map(member, indices)), features, is_aerial, indices, is_core)


def _extract(stores: Stores, request: tuple[int, Query]) -> tuple[bytes, float]:
    """SIFT matches at any rotation, as between the strips of a flight, and photos of one hour need no more."""
    from urbanloc.vision.features import extract, sift

    started = time.perf_counter()
    features = extract(request[1].image(OPTIONS.longest_side)[0], sift, OPTIONS.keypoints)
    return pack(vars(features)), time.perf_counter() - started


def _solve(stores: Stores, block: Block) -> "tuple[dict[int, Placement], float]":
    from urbanloc.vision.block.solver import solve_block
    from urbanloc.vision.features import Features

    started, features = time.perf_counter(), [Features(**unpack(each)) for each in block.features]
    placements = solve_block(block.members, features, _terrain(stores, block) if block.is_aerial else None)
    return placements, time.perf_counter() - started


def _terrain(stores: Stores, block: Block) -> "Terrain | None":
    """Returns the heights that the photos were localized on, under the cameras and as far again around them."""
    from urbanloc.jobs.localize.reference_map import heights_of
    from urbanloc.vision.block.solver import Terrain

    if (kind := heights_of(stores, block.region)) == "none":
        model = buildings.extent(stores.db, block.region)
        return Terrain(lambda points: np.full(len(points), model.ground if model else 0.0), True)
    positions = np.array([member.position for member in block.members])
    middle, reach = positions.mean(axis=0), max(float(np.ptp(positions, axis=0).max()), OPTIONS.min_reach_m)
    bounds = Bounds(*(middle - reach).tolist(), *(middle + reach).tolist())
    layer: Layer = "dsm" if rasters.coverage(stores.db, block.region, "dsm") else "ground"
    raster = rasters.read(stores, block.region, layer, bounds, 2 * reach / OPTIONS.terrain_cells)
    return Terrain(lambda points: raster.at(points[:, 0], points[:, 1]), kind == "ground") if raster else None
