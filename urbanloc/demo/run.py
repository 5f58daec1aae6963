"""The demo: a town is written as files, mapped through the public API from those files alone, and then scored."""

import filecmp
import logging
import tempfile
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from urbanloc.demo import score
from urbanloc.demo.drives import RIGS, Shot, survey
from urbanloc.demo.examples import write_jammed, write_spreadsheet
from urbanloc.demo.files import TownFiles, write_survey
from urbanloc.demo.geodata import HEIGHTS, write_geodata, write_register
from urbanloc.demo.options import DemoOptions
from urbanloc.demo.picture import draw
from urbanloc.demo.queries import QUERIES, score_method, write_queries
from urbanloc.demo.town import Town
from urbanloc.errors import InputError, writing_to
from urbanloc.jobs.build.run import BuildReport
from urbanloc.platform.api.region import Region
from urbanloc.platform.api.workspace import Workspace
from urbanloc.storage.work import Progress

log = logging.getLogger(__name__)

WITHIN_M = 1.0
_QUERY_PHOTOS = 6
_SURVEY_CAR = replace(RIGS["dashcam"], gps_m=0.5)
_RIGS = (_SURVEY_CAR, RIGS["phone"])
_ALL_RIGS = (*_RIGS, RIGS["360"], RIGS["fisheye"], RIGS["unknown"])


@dataclass(frozen=True)
class Demo:
    region: Region
    folder: Path
    picture: Path
    build: BuildReport
    gps_median_m: float
    """The error of the fixes that went in."""
    cameras: score.CameraScore
    objects: score.ObjectScore
    """Within `WITHIN_M` of the truth, relative to the nearest camera."""
    georeferenced_objects: score.ObjectScore
    register: score.RegisterScore
    localized: dict[str, score.PoseScore]
    """By method, in a full demo."""


def run_demo(workspace: Workspace, *, progress: Progress | None = None, **options: Any) -> Demo:
    """The options are those of `DemoOptions`. A second run finds its map up to date."""
    town, shots, full = _surveyed(options)
    folder = workspace.home / "generated-towns" / f"seed{town.seed}-{town.size[0]}x{town.size[1]}{'-full' * full}"
    files, region = _write(folder, town, shots, full, progress), _own_region(workspace, folder)

    log.info("Mapping it from its files")
    reports = [
        region.ingest_ortho(files.ortho),
        region.ingest_dsm(files.dsm),
        region.ingest_dsm(files.ground, terrain=True),
        region.ingest_buildings(files.buildings, heights=HEIGHTS),
        region.ingest_photos(files.photos),
        region.ingest_detections(files.detections),
        region.ingest_assets(files.register),
    ]
    for message in chain.from_iterable(report.problems + report.warnings for report in reports):
        log.warning("%s", message)
    build = region.build(() if full else ("poses", "objects"))  # The other products download or train a model.

    log.info("Scoring and drawing the map")
    cameras, objects = region.layer("cameras"), region.layer("objects")
    draw(region, files, folder / "map.png")
    return Demo(
        region=region,
        folder=folder,
        picture=folder / "map.png",
        build=build,
        gps_median_m=float(np.median([shot.gps_error_m for shot in shots])),
        cameras=score.score_cameras(cameras, files.true_cameras),
        objects=score.score_objects(objects, files.true_objects, WITHIN_M, (cameras, files.true_cameras)),
        georeferenced_objects=score.score_objects(objects, files.true_objects),
        register=score.score_register(region.layer("asset_matches"), files.true_faults),
        localized=_localized(region, folder) if full else {},
    )


def write_town(folder: Path, *, progress: Progress | None = None, **options: Any) -> None:
    """Only the files, with photos to localize, into a folder that is new or empty."""
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Name a new folder for the town's files.")
    town, shots, _ = _surveyed(options)
    files = _write(folder, town, shots, True, progress)
    write_spreadsheet(files.register, folder / "spreadsheet.csv", town)
    write_jammed(folder / QUERIES["ortho"], folder / "jammed")


def _surveyed(given: dict[str, Any]) -> tuple[Town, list[Shot], bool]:
    options = DemoOptions.parse(**given)
    town = Town(options.seed, ((3, 2) if options.full else (2, 1)) if options.size is None else options.size)
    return town, survey(town, _ALL_RIGS if options.full else _RIGS), options.full


def _localized(region: Region, folder: Path) -> dict[str, score.PoseScore]:
    scores = {}
    for method in QUERIES:
        log.info("Localizing new photos with --method %s", method)
        try:
            scores[method] = score_method(region, folder, method)
        except InputError as error:  # Its product failed to build, which spoils no other score.
            log.warning("%s", error)
    return scores


def _write(folder: Path, town: Town, shots: list[Shot], with_queries: bool, progress: Progress | None) -> TownFiles:
    """Files that are already as they should be are left alone, so that nothing is read or built twice."""
    log.info("Photographing a town of %d street objects %d times", len(town.objects), len(shots))
    with writing_to(f"the town to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as scratch:
            files = write_survey(Path(scratch), town, shots, progress=progress)
            write_geodata(files, town)
            write_register(files, town)
            if with_queries:
                write_queries(Path(scratch), town, _QUERY_PHOTOS)
            for draft in [path for path in Path(scratch).rglob("*") if path.is_file()]:
                target = folder / draft.relative_to(scratch)
                if not target.exists() or not filecmp.cmp(draft, target, shallow=False):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    draft.replace(target)
    return TownFiles(folder)


def _own_region(workspace: Workspace, folder: Path) -> Region:
    """The region that holds this town and nothing else, or a new one. No other is changed."""
    regions = workspace.regions()
    for region in regions:
        locations = [Path(source["location"]) for source in region.sources()]
        if region.name.startswith("demo") and locations and all(path.parent == folder for path in locations):
            return region
    names = chain(["demo"], (f"demo-{number}" for number in count(2)))
    return workspace.region(next(name for name in names if name not in {region.name for region in regions}))
