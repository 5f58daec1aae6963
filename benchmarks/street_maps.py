"""The maps and queries of the street benchmarks. They are kept in a workspace under `results`, and built only once."""

import copy
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from benchmarks.harness import RESULTS, data
from urbanloc import Workspace
from urbanloc.demo.drives import survey
from urbanloc.demo.files import TownFiles, write_survey
from urbanloc.demo.geodata import write_city_model
from urbanloc.demo.town import Town
from urbanloc.demo.walks import Snapshot, walk, write_walk
from urbanloc.jobs.localize.methods import street
from urbanloc.jobs.localize.options import LocalizeOptions
from urbanloc.jobs.localize.queries import QueryReader, list_photos
from urbanloc.jobs.localize.street_map import StoredTile, StreetMap
from urbanloc.jobs.stages.instances import INDEXED_POINTS, word_rows
from urbanloc.storage import regions
from urbanloc.vision.features import quantized, sift
from urbanloc.vision.matching import nearest_neighbours
from urbanloc.vision.street.vectors import unit

FOLDER = RESULTS / "street"
STEP_M, TILE_M = 4.0, 64
"""Small tiles, so that a query has many to choose from."""
RIGS = ("phone", "dashcam", "phone", "unknown", "phone", "fisheye", "phone", "dashcam", "phone", "unknown") * 2
RIGS = (*RIGS[:-1], "360")
_BINS = np.arange(128).reshape(4, 4, 8)
_MIRRORED, _NEGATIVE = _BINS[::-1, :, -np.arange(8)].ravel(), _BINS[::-1, ::-1].ravel()
"""How SIFT's bins move when a photo is mirrored, and when light and dark change places."""


@contextmanager
def kept_workspace() -> Iterator[Workspace]:
    FOLDER.mkdir(parents=True, exist_ok=True)
    os.environ["URBANLOC_HOME"] = str(FOLDER / "home")
    with Workspace() as workspace:
        yield workspace


def read_photo(query):
    return street.read_photo(query, sift, use_xfeat=True)


class Site:
    """A built region, with what is true of its photos."""

    def __init__(self, workspace: Workspace, name: str, true_cameras: Path | None) -> None:
        self.region, self._true_cameras = workspace.region(name), true_cameras
        self.stores, self.record = workspace._session.stores, self.region._record
        if not (built := FOLDER / f"{name}.built").exists():
            if failures := self.region.build(only="street").failures:
                raise RuntimeError(failures)
            built.touch()
        self.map = StreetMap(self.stores, self.record)

    def queries(self, *paths: Path):
        """With no prior."""
        reader = QueryReader(self.stores.db, self.record, LocalizeOptions(ignore_gps=True))
        return (reader.read(photo)[0] for photo in list_photos(paths))

    def poses(self, table: pd.DataFrame) -> dict[str, tuple[np.ndarray, Rotation]]:
        frame, (lon, lat) = self.record.frame, table[["lon", "lat"]].to_numpy().T
        centers = np.column_stack([*frame.from_lonlat(lon, lat), table.alt])
        attitudes = table.reindex(columns=["heading", "pitch", "roll"], fill_value=0.0).to_numpy()
        rotations = Rotation.from_matrix(frame.rotations(lon, lat, attitudes))
        return {Path(name).name: (centers[row], rotations[row]) for row, name in enumerate(table.name)}

    def errors(self, pose, truth: tuple[np.ndarray, Rotation]) -> dict[str, float]:
        """`m` and `deg` are relative to the map: the pose is moved as its nearest reference must move to be true.

        With no true cameras, `m` is the horizontal distance to the truth.
        """
        if not self._true_cameras:
            return {"m": np.linalg.norm((pose.center - truth[0])[:2])}
        mapped, true = self._references
        nearest = min(mapped, key=lambda name: np.linalg.norm(mapped[name][0] - pose.center))
        turn = true[nearest][1].inv() * mapped[nearest][1]
        return {
            "m": np.linalg.norm(turn.apply(pose.center - mapped[nearest][0]) + true[nearest][0] - truth[0]),
            "deg": np.degrees((Rotation.from_matrix(pose.rotation) * turn.inv() * truth[1].inv()).magnitude()),
            "absolute_m": np.linalg.norm(pose.center - truth[0]),
        }

    @cached_property
    def _references(self):
        cameras = self.region.layer("cameras").query("pose_source == 'sfm'")
        cameras = cameras.assign(lon=cameras.geometry.x, lat=cameras.geometry.y)
        return self.poses(cameras), self.poses(pd.read_csv(self._true_cameras))


def kitti(workspace: Workspace, name: str, every: int = 1) -> Site:
    """Mapped from every so many frames."""
    source, photos = data(f"street/{name}"), FOLDER / f"{name}-{every}"
    if not photos.exists():
        draft = shutil.copytree(source / "photos", FOLDER / "draft", dirs_exist_ok=True)
        table = pd.read_csv(draft / "cameras.csv")
        for dropped in table.name.drop(table.index[::every]):
            (draft / dropped).unlink()
        table[::every].to_csv(draft / "cameras.csv", index=False)
        draft.rename(photos)
    if not (FOLDER / f"{photos.name}.built").exists():
        workspace.region(photos.name).ingest_photos(photos)
    return Site(workspace, photos.name, source / "truth_cameras.csv")


def gardens_point(workspace: Workspace) -> Site:
    if not (FOLDER / "gardens-point.built").exists():
        workspace.region("gardens-point").ingest_photos(data("street/gardens-point/photos"))
    return Site(workspace, "gardens-point", None)


def mapped_town(workspace: Workspace, town: Town, has_rtk: bool = False) -> Site:
    """Every street is driven both ways with a dashcam, by day."""
    name = _name(town)
    files = TownFiles(FOLDER / name)
    if not files.buildings.exists():
        write_survey(FOLDER / name, town, survey(town, ("dashcam",), STEP_M, passes=2))
        if has_rtk:
            table, true = pd.read_csv(files.photos / "cameras.csv"), pd.read_csv(files.true_cameras)
            table = table.assign(**true[["lon", "lat", "alt", "heading"]], accuracy_m=0.1, accuracy_deg=1)
            table.to_csv(files.photos / "cameras.csv", index=False)
        write_city_model(files, town)
    if not (FOLDER / f"{name}.built").exists():
        region = workspace.region(name)
        region.ingest_photos(files.photos)
        region.ingest_buildings(files.buildings)
        region.configure(tile_m=TILE_M)
    return Site(workspace, name, files.true_cameras)


def crowded(site: Site, other: Site, count: int) -> Site:
    """The site's tiles in one region with so many copies of another place's, which are searched like any others.

    The index must not hold the same descriptors over and over. So each copy's are blended at random with their
    nearest neighbours, and SIFT's are also mirrored, negated or both.
    """
    name, city, random = f"{site.record.name}-among-{count}", copy.copy(site), np.random.default_rng(0)
    db = site.stores.db
    city.record = regions.ensure(db, name, site.record.crs)
    if not (built := FOLDER / f"{name}.built").exists():
        with db.transaction():
            for number, (row, points) in enumerate(_indexed(site)):
                _publish(db, city.record.id, f"own {number}", row, points)
            sources = [
                (*each, nearest_neighbours(each[1].descriptors, each[1].descriptors)[0]) for each in _indexed(other)
            ]
            for number, (row, points, nearest) in enumerate(islice(cycle(sources), count)):
                own, shares = points.descriptors, random.random((len(points), 1), np.float32)
                blended = shares * own + (1 - shares) * own[nearest[:, random.integers(1, 4)]]
                bins = random.choice([_BINS.ravel(), _MIRRORED, _NEGATIVE, _MIRRORED[_NEGATIVE]])
                blended = quantized(unit(blended))
                descriptors = np.where(points.is_xfeat[:, None], blended, blended[:, bins])
                _publish(db, city.record.id, f"copy {number}", row, replace(points, descriptors=descriptors))
        db.connection.execute("vacuum analyze street_word")
        built.touch()
    city.map = StreetMap(city.stores, city.record)
    return city


def _indexed(site: Site):
    for row in site.stores.db.rows("street.some", region=site.record.id, count=None):
        landmarks = StoredTile(site.stores.blobs, row.recognizer, row.landmarks).landmarks
        yield row, landmarks.points[landmarks.best_seen(INDEXED_POINTS)]


def _publish(db, region: int, key: str, row, points) -> None:
    run = db.connection.execute
    added = "insert into unit (region_id, stage, key) values (%s, 'instances', %s) returning id"
    (unit_id,) = run(added, [region, key]).fetchone()
    summary = {"buildings": row.buildings, "xfeat_points": int(points.is_xfeat.sum())}
    result = db.value("build.add_result", unit=unit_id, digest=0, blob=row.recognizer, summary=summary)
    run("insert into street_tile values (%s, %s, %s, '(0,0),(0,0)', 'sift')", [result, region, row.landmarks])
    db.copy("street_word", ({"result_id": result, **each} for each in word_rows(region, points)))
    run("update unit set published_id = %s where id = %s", [result, unit_id])


def walked(town: Town, numbers: range) -> tuple[list[Snapshot], Path, pd.DataFrame]:
    """These photos of the walk, half of which is by night; their folder; and their truth."""
    shots = walk(town, numbers.stop, RIGS, night_share=0.5)[numbers.start :]
    folder = FOLDER / _name(town) / f"walk-{numbers.start}-{numbers.stop}"
    if not (truth := folder.with_suffix(".csv")).exists():
        write_walk(folder, truth, town, shots)
    return shots, folder, pd.read_csv(truth)


def _name(town: Town) -> str:
    return f"town-{town.seed}-{town.size[0]}x{town.size[1]}"
