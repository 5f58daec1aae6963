"""Place recognition among over 10,000 references, at random headings, against AnyLoc-style VLAD.

The map is real orthophotos side by side in one region, with Autzen's mirror image as a look-alike. Generated queries
are tilted views of Autzen's own orthophoto, lit and blurred anew, so they are easier than those of another date. An
answer is right if it lies within half the photo's shorter side of its middle, whatever its heading.

Stop it at any time: the next run goes on from there. `--fresh` starts again.
"""

import shutil
import sys
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyproj
import rasterio
from affine import Affine

from benchmarks import aerial, anyloc
from benchmarks.aerial import SETS, Photo, Studio
from benchmarks.harness import RESULTS, data, print_table, step
from urbanloc import Workspace
from urbanloc.geo.frame import Frame
from urbanloc.geo.tiles import Tile
from urbanloc.ingest import pixels
from urbanloc.jobs.localize.methods import ortho
from urbanloc.jobs.localize.reference_map import ReferenceMap
from urbanloc.vision.aerial import localization
from urbanloc.vision.aerial.rectification import add_heading, rectify
from urbanloc.vision.locating import NADIR, Prior
from urbanloc.vision.models.backbone import backbone

FOLDER, CRS = RESULTS / "retrieval", "EPSG:32632"
GENERATED, OF_ANOTHER_DATE, TURNS = 80, 64, 8
AUTZEN_PIXEL_M = 0.3048
CORNERS = {"autzen": 0, "mirrored": 4096, "ortholoc-other": 8192, "ngi": 16384}
PATCHES = localization.OPTIONS.patches
REAL = ("ortholoc-other", "ngi")


class Case(NamedTuple):
    kind: str
    photo: Photo
    heading: float
    """To which the photo is turned before it is asked."""

    @property
    def assumed(self):
        right = self.photo.rotation[0]
        return add_heading(NADIR, np.degrees(np.arctan2(-right[1], right[0])) - self.heading)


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
    for name in REAL:
        for layer, file in zip(("ortho", "dsm"), SETS[name][1:3], strict=True):
            with rasterio.open(data(f"aerial/{SETS[name][0]}/{file}")) as source:
                moved = Affine.translation(*moved_by(name)[1]) * source.transform
                write(f"{layer}/{name}.tif", source.read(), moved, source.nodata)


@cache
def moved_by(name):
    """The frame of a real set's files, and the shift that puts them in the map."""
    with rasterio.open(data(f"aerial/{SETS[name][0]}/{SETS[name][1]}")) as source:
        return Frame(pyproj.CRS(source.crs).to_wkt()), corner(name) - (source.bounds.left, source.bounds.top)


def moved(photo, name):
    return photo._replace(center=photo.center + np.array([*moved_by(name)[1], 0]))


class Mosaic:
    def __init__(self, workspace):
        self._workspace, self._region, self._stores = workspace, workspace.region("mosaic"), workspace._session.stores
        if not (FOLDER / "ingested").exists():
            write_map()
            self._region.ingest_ortho(*sorted((FOLDER / "ortho").iterdir()))
            self._region.ingest_dsm(*sorted((FOLDER / "dsm").iterdir()))
            (FOLDER / "ingested").touch()
        self._region.build("ortho")
        self.count, levels, *_ = ortho.published(self._stores, self._region._record, False)
        self._map, self._studio = (
            ReferenceMap(self._stores, self._region._record, self.count, levels),
            Studio(self._region),
        )

    @cached_property
    def cases(self):
        random, cases = np.random.default_rng(0), []
        for name in REAL:
            for photo in aerial.real_photos(name, moved_by(name)[0]):
                headings = (np.arange(TURNS) + random.random(TURNS)) * 360 / TURNS
                cases += [Case(f"real, {name}", moved(photo, name), turn) for turn in headings]
        studio = Studio(aerial.ingested(self._workspace, "ortholoc-same"))
        middle = corner(REAL[0]) - moved_by(REAL[0])[1] + (90, -90)
        for _ in range(OF_ANOTHER_DATE):
            photo = moved(studio.shoot(random, middle - 90, middle + 90, (60, 120)), REAL[0])
            cases.append(Case("generated, other date", photo, random.uniform(0, 360)))
        for _ in range(GENERATED):
            photo = self._studio.shoot(random, *(corner("autzen") + np.array([(0, -1330), (990, 0)])), (70, 280))
            cases.append(Case("generated, same date", photo, random.uniform(0, 360)))
        return cases

    def ours(self, case):
        """Whether the place with the most votes is right, and whether the best rough pose is."""
        rotations = localization.all_headings(case.assumed)
        candidates = localization.retrieve(backbone(), self._map, *case.photo[:2], rotations, PATCHES, Prior())
        pose = next(iter(localization.coarse_poses(self._map, candidates)), None)
        voted = self._is_right(case, candidates[0].place[2:])
        return voted, pose is not None and self._is_right(case, self._aim(pose.rotation, pose.center))

    def baseline(self):
        region, db = self._region._record, self._stores.db
        listed = (
            "select level, x, y from unit where region_id = %s and published_id in (select result_id from reference)"
        )
        tiles = [Tile(*row) for row in db.connection.execute(listed + " order by 1, 2, 3", [region.id])]
        index = anyloc.AnyLoc(self._stores, region, tiles, FOLDER / "anyloc")
        views = (rectify(*case.photo[:2], case.assumed, PATCHES) for case in self.cases)
        references = [row[:3] for row in db.rows("references.all", region=region.id)]
        answers = index.best([anyloc.features(view.image, view.mask) for view in views], references)
        return [self._is_right(case, answer[1:]) for case, answer in zip(self.cases, answers, strict=True)]

    def _aim(self, rotation, center):
        return (center + self._studio.distance(rotation, center) * rotation[2])[:2]

    def _is_right(self, case, xy):
        image, camera, *pose = case.photo
        radius = self._studio.distance(*pose) * min(image.shape[:2]) / 2 / camera.focal
        return bool(np.linalg.norm(self._aim(*pose) - xy) < radius)


def main():
    if "--fresh" in sys.argv:
        shutil.rmtree(FOLDER, ignore_errors=True)
    with Workspace(FOLDER / "home") as workspace:
        mosaic = Mosaic(workspace)
        results = [step(f"retrieval-{number}", partial(mosaic.ours, case)) for number, case in enumerate(mosaic.cases)]
        table = pd.DataFrame(results, columns=["votes", "coarse poses"])
        table["AnyLoc-style"] = step("retrieval-anyloc", mosaic.baseline)
    kinds = table.groupby([case.kind for case in mosaic.cases])
    rows = [{"photos": kind, "queries": len(part), **100 * part.mean()} for kind, part in kinds]
    print_table(f"Recall@1 in % among {mosaic.count:,} references", rows)


if __name__ == "__main__":
    main()
