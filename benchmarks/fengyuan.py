"""A real flight over a town, on a satellite image of another date. The truth is the photos' own GPS.

ortho   with `--ignore-gps`, one by one and as a flight, with a flat DSM and with none
speed   of that flight, with the models loaded
lod     from priors that are 50 m off, on a LoD1 model of a part of the town; and the thermal photo of another site

The model's roofs are model-labelled, in the satellite image's pixels. Their heights are the medians of the flight's own
points. `--fresh` measures again.
"""

import json
import shutil
import sys
import time
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import rasterio
import shapely

from benchmarks.flights import flown
from benchmarks.harness import data, print_table, scratch_workspace, step

FOLDER = "aerial/fengyuan"
TAKE_OFF_M, WITHIN_M, PRIOR_M = 256.0, 20, 50
LEAN_PX_PER_M = np.array([0.4, 2.0])
"""From a roof to its foot in the satellite image, by the walls that it shows."""
SEE_THE_MODEL = ("001", "014", "015", "017", "029", "030", "031", "032", "033", "035", "037")
"""The model fills over a tenth of these photos."""
GEOD = pyproj.Geod(ellps="WGS84")


def scored(found, ground_m):
    true = pd.read_csv(data(f"{FOLDER}/truth.csv")).set_index("name")
    given = found[found.status == "localized"]
    true = true.loc[given.name]
    errors = GEOD.inv(given.lon, given.lat, true.lon, true.lat)[2]
    heights = given.alt.to_numpy() - ground_m - (true.alt.to_numpy() - TAKE_OFF_M)
    row = {"within 20 m": f"{(errors <= WITHIN_M).sum()}/{len(found)}", "beyond": int((errors > WITHIN_M).sum())}
    if given.empty:
        return row
    row |= {"median m": np.median(errors), "height error m": np.median(heights)}
    return row | {"in 2 sigma": np.mean(np.hypot(errors, heights) < 2 * given.sigma_m)}


def measure_ortho(workspace, has_dsm, one_by_one):
    (region := workspace.region(f"fengyuan-{has_dsm:d}")).ingest_ortho(data(f"{FOLDER}/satellite.tif"))
    if has_dsm:
        region.ingest_dsm(data(f"{FOLDER}/dsm_flat.tif"))
    region.build("ortho")
    found = region.localize(data(f"{FOLDER}/queries"), ignore_gps=True, one_by_one=one_by_one)
    return scored(found, TAKE_OFF_M * has_dsm)


def ortho(workspace, _):
    rows = [
        {"DSM": "flat" if has_dsm else "none", "solved": "one by one" if one_by_one else "as a flight"}
        | step(f"fengyuan-{has_dsm:d}{one_by_one:d}", partial(measure_ortho, workspace, has_dsm, one_by_one))
        for one_by_one in (True, False)
        for has_dsm in (False, True)
    ]
    print_table("A real flight on a satellite image", rows)


def measure_speed(workspace):
    (region := workspace.region("fengyuan-0")).ingest_ortho(data(f"{FOLDER}/satellite.tif"))
    region.build("ortho")
    photos = sorted(data(f"{FOLDER}/queries").glob("*.jpg"))
    region.localize(*photos[1:5], ignore_gps=True)
    started = time.perf_counter()
    region.localize(*photos, ignore_gps=True)
    return [{"photos": len(photos), "seconds each": (time.perf_counter() - started) / len(photos)}]


def speed(workspace, _):
    print_table("A whole flight", step("fengyuan-speed", partial(measure_speed, workspace)))


def measure_lod(workspace, folder):
    roofs = pd.DataFrame(json.loads(Path(__file__).with_name("fengyuan_roofs.json").read_text()))
    with rasterio.open(data(f"{FOLDER}/satellite.tif")) as image:
        feet = [image.transform * (roof.roof_px + roof.height_m * LEAN_PX_PER_M).T for roof in roofs.itertuples()]
    outlines = [shapely.Polygon(np.transpose(foot)) for foot in feet]
    gpd.GeoDataFrame({"height": roofs.height_m}, geometry=outlines, crs=4326).to_file(folder / "model.geojson")
    (region := workspace.region("fengyuan-lod")).ingest_buildings(folder / "model.geojson")
    priors = pd.read_csv(data(f"{FOLDER}/truth.csv")).assign(accuracy_m=PRIOR_M)
    bearings = np.random.default_rng(0).uniform(0, 360, len(priors))
    priors["lon"], priors["lat"], _ = GEOD.fwd(priors.lon, priors.lat, bearings, np.full(len(priors), PRIOR_M))
    (photos := folder / "photos").mkdir()
    for name in priors.name:
        shutil.copyfile(data(f"{FOLDER}/queries/{name}"), photos / name)
    priors.assign(alt=priors.alt - TAKE_OFF_M).to_csv(photos / "cameras.csv", index=False)
    found = region.localize(photos, method="lod", one_by_one=True)
    sees = found.name.str[4:7].isin(SEE_THE_MODEL)
    return [{"photos": "that see the model"} | scored(found[sees], 0), {"photos": "others"} | scored(found[~sees], 0)]


def thermal(workspace):
    (region := workspace.region("uavd4l")).ingest_buildings(data("aerial/uavd4l/buildings.city.json"))
    return region, data("aerial/uavd4l/thermal"), data("aerial/uavd4l/truth_thermal.csv")


def lod(workspace, folder):
    print_table("Real photos on a LoD1 model, by edges", step("fengyuan-lod", partial(measure_lod, workspace, folder)))
    print_table("The thermal photo, by edges", [flown("edges-thermal", partial(thermal, workspace), 1)])


if __name__ == "__main__":
    with scratch_workspace() as opened:
        for part in [part for part in (ortho, lod, speed) if part.__name__ in sys.argv] or (ortho, lod, speed):
            part(*opened)
