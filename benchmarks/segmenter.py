"""From photo to pose with a trained or borrowed segmenter, and its IoU on real imagery that it was not trained on.

python -m benchmarks.segmenter [--fresh]. Its workspace is kept with the results, so a second run trains nothing.
"""

import os
import shutil
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
from rasterio.features import rasterize

from benchmarks.flights import Flight, flown, spoofed
from benchmarks.harness import RESULTS, data, print_table, step
from urbanloc import Region, Workspace
from urbanloc.demo.files import TownFiles
from urbanloc.demo.flights import write_flight
from urbanloc.demo.geodata import HEIGHTS, write_geodata
from urbanloc.demo.paint import BLOCK_M
from urbanloc.demo.town import Town
from urbanloc.vision.lod.segmenter import Segmenter

PHOTOS, FEW_PHOTOS, TOWN_SIZE = 40, 16, 3
OWN, OTHER = 11, 12
"""The seeds of two towns."""
KEPT = RESULTS / "segmenter"


def building_iou(region: Region) -> float:
    folder, stores = data("geodata/kampala"), region._session.stores
    segment = Segmenter(stores.blobs.get(stores.db.value("segmenter.published", name=region.name)))
    with rasterio.open(folder / "west.tif") as west:
        outlines = gpd.read_file(folder / "labels.geojson").to_crs(west.crs).geometry
        true = rasterize(outlines, west.shape, transform=west.transform) > 0
        found = segment(np.dstack(west.read()[:3]), west.width, west.height)
    return float(np.sum(found & true) / np.sum(found | true))


def photos_of(seed: int) -> tuple[Path, Path]:
    folder = KEPT / str(seed)
    photos, truth = folder / "flight", folder / "truth/flight.csv"
    return (photos, truth) if truth.exists() else write_flight(folder, Town(seed, TOWN_SIZE), PHOTOS)


def region_of(workspace: Workspace, place: int | str) -> Region:
    """A number is the seed of a generated town."""
    region = workspace.region(f"place-{place}")
    if region.name in {each.name for each in workspace.regions() if each.layer("buildings").size}:
        return region
    if isinstance(place, int):
        files = TownFiles(KEPT / str(place))
        files.ortho.parent.mkdir(exist_ok=True)
        write_geodata(files, Town(place, TOWN_SIZE))
        region.ingest_ortho(files.ortho)
        region.ingest_dsm(files.dsm)
        region.ingest_dsm(files.ground, terrain=True)
        region.ingest_buildings(files.buildings, heights=HEIGHTS)
    elif place == "kampala":
        region.ingest_ortho(data("geodata/kampala/east.tif"))
        region.ingest_buildings(data("geodata/kampala/labels.geojson"), default_height=4)
    else:
        region.ingest_buildings(data("aerial/uavd4l/buildings.city.json"))
    return region


def trained(workspace: Workspace, place: int | str) -> Region:
    (region := region_of(workspace, place)).build("lod")
    return region


def flight(workspace: Workspace, place: int | str, lender: int | str, photos: int | None = None) -> Flight:
    region, owner = region_of(workspace, place), trained(workspace, lender)
    region.configure(segmenter="own" if lender == place else f"from:{owner.name}")
    if isinstance(place, int):
        return region, *photos_of(photos or place)
    return region, data("aerial/uavd4l/thermal"), data("aerial/uavd4l/truth_thermal.csv")


def spoofed_by_blocks(workspace: Workspace, folder: Path) -> Flight:
    """The town's blocks are alike but for their sizes, so a prior that is a block or two off finds a fair fit."""
    random = np.random.default_rng(0)
    shifts = BLOCK_M * random.choice([1, 1 + 1j, 2], FEW_PHOTOS) * 1j ** random.integers(4, size=FEW_PHOTOS)
    return spoofed(flight(workspace, OWN, OWN), folder / "spoofed", shifts, 90 * random.integers(4, size=FEW_PHOTOS))


def main() -> None:
    if "--fresh" in sys.argv:
        shutil.rmtree(KEPT, ignore_errors=True)
    os.environ.update(URBANLOC_HOME=str(KEPT / "home"), URBANLOC_IDLE_SECONDS="1")
    with Workspace() as workspace, tempfile.TemporaryDirectory() as folder:
        iou = step("segmenter-kampala", lambda: building_iou(trained(workspace, "kampala")))
        print_table("Kampala: trained on the east, scored on the west", [{"building IoU": iou}])
        over = partial(partial, flight, workspace)
        cases = {
            "real thermal photo, Kampala's": (over("uavd4l", "kampala"), 1),
            "its own": (over(OWN, OWN), PHOTOS),
            "another town's": (over(OTHER, OWN), PHOTOS),
            "Kampala's": (over(OTHER, "kampala"), FEW_PHOTOS),
            "its own, spoofed priors": (partial(spoofed_by_blocks, workspace, Path(folder)), FEW_PHOTOS),
            "its own, photos of elsewhere": (over(OWN, OWN, photos=OTHER), FEW_PHOTOS),
        }
        rows = [
            {"segmenter": name} | flown(f"segmenter-{number}", cache(case), count)
            for number, (name, (case, count)) in enumerate(cases.items())
        ]
        print_table("From photo to pose", rows)


if __name__ == "__main__":
    main()
