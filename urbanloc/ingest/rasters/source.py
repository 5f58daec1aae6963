"""Reads the changed files of a source on the workers. Each file's tiles replace its old ones in one transaction."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from urbanloc.errors import InputError, WorkerError
from urbanloc.geo.placement import Placement
from urbanloc.geo.raster import Grid
from urbanloc.geo.tiles import Bounds
from urbanloc.ingest.files import SourceFile, nothing_usable
from urbanloc.ingest.options import RasterOptions
from urbanloc.ingest.rasters.tasks import Task, run_tasks
from urbanloc.ingest.rasters.tiling import TileRow
from urbanloc.ingest.run import Ingestion
from urbanloc.storage import cogs, rasters

SUSPECT_STEP_M = 10


@dataclass(frozen=True)
class Plan:
    placement: Placement
    tasks: Sequence[Task]
    """None at all for a file outside the region's area."""
    from_points: bool = False
    stretch: tuple[float, float] | None = None


def read_files(
    run: Ingestion, files: list[SourceFile], options: RasterOptions, plan: Callable[[SourceFile], Plan], label: str
) -> None:
    """A file that has gone from the source keeps its tiles, since people delete downloads once they are read."""
    known = {row.name: row.stamp for row in run.stores.db.rows("rasters.files", source=run.source_id)}
    outcomes: Counter[str] = Counter()
    faults: dict[SourceFile, Exception] = {}
    plans: dict[SourceFile, Plan] = {}
    for file in files:
        if known.get(file.name) == file.stamp_with(options):
            outcomes["unchanged"] += 1
            continue
        try:
            plans[file] = plan(file)
        except InputError as error:
            faults[file] = error

    def finish(file: SourceFile, tiles: list[TileRow]) -> None:
        if not known and not outcomes["added"]:
            _compare_heights(run, [tile for tile in tiles if tile["layer"] != "ortho"])
        if tiles or file.name in known:
            _replace(run, file, options, plans[file], tiles)
        empty = "outside" if run.region.area_wkb else "empty"
        outcomes[empty if not tiles else "updated" if file.name in known else "added"] += 1

    tasks = [task for planned in plans.values() for task in planned.tasks]
    waiting = Counter(task.file for task in tasks)
    for file in plans.keys() - waiting.keys():
        finish(file, [])
    made: defaultdict[SourceFile, list[TileRow]] = defaultdict(list)
    for done, (task, result) in enumerate(run_tasks(run, tasks), 1):
        file = task.file
        if isinstance(result, InputError | WorkerError):
            faults.setdefault(file, result)
        elif isinstance(result, Exception):
            raise result
        else:
            made[file] += result
        waiting[file] -= 1
        if not waiting[file] and file not in faults:
            finish(file, made.pop(file))
        run.progress(label, done, len(tasks))
    _report(run, outcomes, faults)
    run.extent = shapely.from_wkb(run.stores.db.value("rasters.source_extent", source=run.source_id))


def _compare_heights(run: Ingestion, tiles: list[TileRow]) -> None:
    """A wrong reference or unit cannot be told from a file, but it shows against the heights already there."""
    if not tiles:
        return
    tile, halvings = max(tiles, key=lambda tile: tile["bytes"]), 3
    grid = Grid.covering(Bounds(*(tile[edge] for edge in Bounds._fields)), tile["resolution"] * 2**halvings)
    old = rasters.read_grid(run.stores, run.region, tile["layer"], grid)
    if old and (new := cogs.decode(run.stores.blobs.get(tile["blob"]), grid, halvings)):
        steps = new.values - old.cropped(new.grid).values
        if not np.isnan(steps).all() and abs(step := np.nanmedian(steps)) > SUSPECT_STEP_M:
            run.report.warn(
                f"{run.location} lies {abs(step):.1f} m {'above' if step > 0 else 'below'} the region's other heights. "
                "Its reference or unit may be another: see --heights, --height-unit and --height-offset."
            )


def _replace(run: Ingestion, file: SourceFile, options: RasterOptions, plan: Plan, tiles: list[TileRow]) -> None:
    db = run.stores.db

    def digest(blob: str) -> int:
        described = f"{blob} {run.source_id} {file.name} {options.captured_on}"
        return int.from_bytes(hashlib.sha256(described.encode()).digest()[:8], signed=True)

    with db.transaction():
        db.execute("rasters.remove_file", source=run.source_id, name=file.name)
        file_id = db.value(
            "rasters.add_file",
            source=run.source_id,
            name=file.name,
            stamp=file.stamp_with(options),
            captured_on=options.captured_on,
            from_points=plan.from_points,
            crs=plan.placement.crs,
            heights=plan.placement.note,
            stretch=plan.stretch and list(plan.stretch),
        )
        db.copy("raster_tile", (tile | {"file_id": file_id, "digest": digest(tile["blob"])} for tile in tiles))


def _report(run: Ingestion, outcomes: Counter[str], faults: dict[SourceFile, Exception]) -> None:
    if not outcomes.keys() & {"added", "updated", "unchanged"}:
        if faults:
            raise nothing_usable(run, faults)
        if outcomes["outside"]:
            raise InputError(f"{run.location} has no data inside the area of {run.region.name}. Check its CRS.")
        raise InputError(f"{run.location} holds nothing but missing values.")
    run.report.counts.update(outcomes)
    for file, fault in faults.items():
        run.report.skip(str(file), fault)
