"""From photo to pose with a trained or borrowed segmenter, and its IoU on real imagery that it was not trained on."""

import time
from functools import cache
from typing import Any

import geopandas as gpd
import numpy as np
import rasterio
from rasterio.features import rasterize

from benchmarks.harness import data, print_table, scratch_workspace, step
from benchmarks.lod import scored
from urbanloc import Region
from urbanloc.demo.files import TownFiles
from urbanloc.demo.flights import write_flight
from urbanloc.demo.geodata import HEIGHTS, write_geodata
from urbanloc.demo.town import Town
from urbanloc.jobs.references import backbone
from urbanloc.vision.lod.segmenter import Segmenter

PHOTOS = 40


def building_iou(region: Region) -> float:
    folder, stores = data("geodata/kampala"), region._session.stores
    segment = Segmenter(backbone(), stores.blobs.get(stores.db.value("segmenter.published", name=region.name)))
    with rasterio.open(folder / "west.tif") as west:
        outlines = gpd.read_file(folder / "labels.geojson").to_crs(west.crs).geometry
        true = rasterize(outlines, west.shape, transform=west.transform) > 0
        found = segment(np.dstack(west.read()[:3]), west.width, west.height)
    return float(np.sum(found & true) / np.sum(found | true))


def main() -> None:
    with scratch_workspace() as (workspace, folder):

        @cache
        def town(seed: int) -> Region:
            region, files = workspace.region(f"town{seed}"), TownFiles(folder / str(seed))
            files.ortho.parent.mkdir(exist_ok=True)
            write_geodata(files, Town(seed, 3))
            region.ingest_ortho(files.ortho)
            region.ingest_dsm(files.dsm)
            region.ingest_dsm(files.ground, terrain=True)
            region.ingest_buildings(files.buildings, heights=HEIGHTS)
            return region

        @cache
        def kampala() -> Region:
            region = workspace.region("kampala")
            region.ingest_ortho(data("geodata/kampala/east.tif"))
            region.ingest_buildings(data("geodata/kampala/labels.geojson"), default_height=4)
            return region

        def held_out() -> dict[str, Any]:
            region, started = kampala(), time.perf_counter()
            region.build("lod")
            return {"build s": time.perf_counter() - started, "IoU": building_iou(region)}

        def borrowing(region: Region, lender: Region) -> Region:
            lender.build("lod")
            region.configure(segmenter="own" if lender is region else f"from:{lender.name}")
            return region

        def flown(seed: int, lender: Region) -> dict[str, Any]:
            region, (photos, truth) = town(seed), write_flight(folder / str(seed), Town(seed, 3), PHOTOS)
            return scored(region, borrowing(region, lender).localize(photos, method="lod"), truth)

        def thermal() -> dict[str, Any]:
            region, files = workspace.region("uavd4l"), data("aerial/uavd4l")
            region.ingest_buildings(files / "buildings.city.json")
            return scored(region, borrowing(region, kampala()).localize(files / "thermal"), files / "truth_thermal.csv")

        print_table("Kampala: trained on the east, scored on the west", [step("segmenter-kampala", held_out)])
        cases = {
            "real thermal photo, Kampala's segmenter": thermal,
            "generated town, Kampala's segmenter": lambda: flown(6, kampala()),
            "generated town, its own segmenter": lambda: flown(5, town(5)),
            "generated town, another town's segmenter": lambda: flown(6, town(5)),
        }
        rows = [{"case": name} | step(f"segmenter-{index}", run) for index, (name, run) in enumerate(cases.items())]
        print_table("From photo to pose", rows)


if __name__ == "__main__":
    main()
