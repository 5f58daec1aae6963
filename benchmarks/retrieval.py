"""Place recognition among over 10,000 references, at random headings, against AnyLoc-style VLAD.

The map is real orthophotos side by side in one region, with Autzen's mirror image as a look-alike. Generated queries
are tilted views of Autzen's own orthophoto, lit and blurred anew, so they are easier than the real photos of another
date. An answer is right if it lies within half the photo's shorter side of its middle.

Stop it at any time: the next run goes on from there. `--fresh` starts again.
"""

import shutil
import sys
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd
import pyproj
import rasterio
from affine import Affine

from benchmarks import anyloc
from benchmarks.harness import RESULTS, data, print_table, step
from urbanloc import Workspace
from urbanloc.geo.frame import Frame
from urbanloc.geo.tiles import Tile
from urbanloc.ingest import pixels
from urbanloc.ingest.cameras_csv import read_cameras
from urbanloc.jobs.localizers import ortho
from urbanloc.jobs.reference_map import ReferenceMap
from urbanloc.jobs.references import backbone
from urbanloc.vision.aerial import search
from urbanloc.vision.aerial.looks import attitude, look_down
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import Prior

FOLDER, CRS = RESULTS / "retrieval", "EPSG:32632"
GENERATED, TURNS, AT_ONCE = 80, 8, 8
AUTZEN_PIXEL_M = 0.3048
CORNERS = {"autzen": 0, "mirrored": 4096, "ortholoc": 8192, "ngi": 16384}
REAL = {"ortholoc": ("ortho_other_season.tif", "dsm_flat.tif"), "ngi": ("sentinel2_b432_byte.tif", "dem.tif")}


class Case(NamedTuple):
    kind: str
    image: np.ndarray
    camera: Camera
    assumed: np.ndarray
    """The attitude at which a look is first made, which turns a real photo to a random heading."""
    heading: float
    middle: np.ndarray
    radius: float


def corner(name):
    return np.array([499_712.0 + CORNERS[name], 5_332_992.0])


def write_map():
    def write(path, bands, transform, nodata=None):
        shape = dict(zip(("count", "height", "width"), bands.shape, strict=True), dtype=bands.dtype, nodata=nodata)
        with rasterio.open(FOLDER / path, "w", driver="GTiff", crs=CRS, transform=transform, **shape) as file:
            file.write(bands)

    for layer in ("ortho", "dsm"):
        (FOLDER / layer).mkdir(parents=True, exist_ok=True)
    autzen = pixels.decode(data("geodata/autzen/autzen.jpg").read_bytes()).transpose(2, 0, 1)
    for name, bands in (("autzen", autzen), ("mirrored", autzen[..., ::-1])):
        place = Affine.translation(*corner(name))
        write(f"ortho/{name}.tif", bands, place * Affine.scale(AUTZEN_PIXEL_M, -AUTZEN_PIXEL_M))
        write(f"dsm/{name}.tif", np.full((1, 170, 125), 100, np.float32), place * Affine.scale(8, -8))
    for name, files in REAL.items():
        for layer, file in zip(("ortho", "dsm"), files, strict=True):
            with rasterio.open(data(f"aerial/{name}/{file}")) as source:
                moved = Affine.translation(*moved_by(name)[1]) * source.transform
                write(f"{layer}/{name}.tif", source.read(), moved, source.nodata)


@cache
def moved_by(name):
    """The frame of a real set's files, and the shift that puts them in the map."""
    with rasterio.open(data(f"aerial/{name}/{REAL[name][0]}")) as source:
        return Frame(pyproj.CRS(source.crs).to_wkt()), corner(name) - (source.bounds.left, source.bounds.top)


def generated(map, number):
    random = np.random.default_rng(number)
    camera = Camera.from_colmap("SIMPLE_PINHOLE", [520, 320, 240], 640, 480)
    heading, distance = random.uniform(0, 360), np.exp(random.uniform(np.log(70), np.log(280)))
    rotation = attitude(heading, random.uniform(-90, -60))
    middle = corner("autzen") + random.uniform((220, -1110), (770, -220))
    view = map.render(camera, rotation, np.array([*middle, 100]) - distance * rotation[2])[0][..., :3] / 255
    light = cv2.resize(random.uniform(0.6, 1.2, (5, 6)), (640, 480), interpolation=cv2.INTER_CUBIC)[..., None]
    view = cv2.GaussianBlur(view ** random.uniform(0.7, 1.4, 3) * light, (0, 0), random.uniform(0.5, 1.5))
    image = (255 * view + random.normal(0, 5, view.shape)).clip(0, 255).astype(np.uint8)
    return Case("generated", image, camera, attitude(0, -90), heading, middle, distance * 240 / 520)


def real(map):
    random = np.random.default_rng(0)
    for name in REAL:
        (frame, shift), folder = moved_by(name), data(f"aerial/{name}")
        lenses = read_cameras(folder / "queries/cameras.csv")
        for true in pd.read_csv(folder / "truth.csv").itertuples():
            image, lens = pixels.decode((folder / "queries" / true.name).read_bytes()), lenses[true.name]
            camera = Camera.from_colmap(lens["camera_model"], lens["camera_params"], *image.shape[1::-1])
            rotation = frame.rotations(true.lon, true.lat, [true.heading, true.pitch, true.roll])[0]
            center = np.array([*(frame.from_lonlat(true.lon, true.lat) + shift), true.alt])
            distance = map.render(camera.resized(9, 9), rotation, center)[1][4, 4]
            middle, radius = (center + distance * rotation[2])[:2], distance * min(image.shape[:2]) / 2 / camera.focal
            own = np.degrees(np.arctan2(-rotation[0, 1], rotation[0, 0]))
            for heading in (np.arange(TURNS) + random.random(TURNS)) * 360 / TURNS:
                yield Case("real, another date", image, camera, attitude(own - heading, -90), heading, middle, radius)


def is_right(case, xy):
    return bool(np.linalg.norm(case.middle - xy) < case.radius)


def ours(map, case):
    candidates = search.recognize(backbone(), map, case.image, case.camera, case.assumed, search.PATCHES, Prior())
    guesses, axis = search.rough_poses(map, candidates), None
    if guesses:
        rotation, center, points = guesses[0]
        axis = (center + rotation[2] * (points[:, 2].mean() - center[2]) / rotation[2, 2])[:2]
    return is_right(case, candidates[0].place[2:]), axis is not None and is_right(case, axis)


def baseline(stores, region, cases):
    listed = "select level, x, y from unit where region_id = %s and published_id in (select result_id from reference)"
    tiles = [Tile(*row) for row in stores.db.connection.execute(listed, [region.id])]
    index = anyloc.AnyLoc(stores, region, tiles, FOLDER / "anyloc")
    looks = (look_down(case.image, case.camera, case.assumed, search.PATCHES) for case in cases)
    references = [row[:3] for row in stores.db.rows("references.all", region=region.id)]
    answers = index.best([anyloc.features(look.image, look.shown) for look in looks], references)
    return [is_right(case, answer[1:]) for case, answer in zip(cases, answers, strict=True)]


def main():
    if "--fresh" in sys.argv:
        shutil.rmtree(FOLDER, ignore_errors=True)
    with Workspace(FOLDER / "home") as workspace:
        region, stores = workspace.region("mosaic"), workspace._session.stores
        if not (FOLDER / "ingested").exists():
            write_map()
            region.ingest_ortho(*sorted((FOLDER / "ortho").iterdir()))
            region.ingest_dsm(*sorted((FOLDER / "dsm").iterdir()))
            (FOLDER / "ingested").touch()
        region.build("ortho")
        count, levels, *_ = ortho.published(stores, region._record, False)
        map = ReferenceMap(stores, region._record, count, levels)
        cases = [*real(map), *(generated(map, number) for number in range(GENERATED))]
        results = []
        for start in range(0, len(cases), AT_ONCE):
            some = cases[start : start + AT_ONCE]
            results += step(f"retrieval-{start}", lambda some=some: [ours(map, case) for case in some])
        table = pd.DataFrame(results, columns=["votes in the index", "then rough poses"])
        table["AnyLoc-style"] = step("retrieval-anyloc", lambda: baseline(stores, region._record, cases))
    off_north = pd.Series([abs((case.heading + 180) % 360 - 180) for case in cases])
    for kind, part in table.groupby([case.kind for case in cases]):
        groups = [("all", part), *part.groupby(pd.cut(off_north, range(0, 181, 45)))]
        rows = [{"degrees off north": str(name), "queries": len(some), **100 * some.mean()} for name, some in groups]
        print_table(f"Recall@1 in % among {count:,} references: {kind}", rows)


if __name__ == "__main__":
    main()
