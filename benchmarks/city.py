"""A simulated city without pixels: drives whose poses drift, and a detector with the faults of a real one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pandas as pd
from psycopg import sql
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from urbanloc import Region
from urbanloc.geo.frame import frame_of
from urbanloc.ingest.classes import CLASSES
from urbanloc.ingest.images import detection_uid
from urbanloc.jobs.stages.fusion_inputs import make_detections, make_views
from urbanloc.vision.camera import PANORAMA, Camera
from urbanloc.vision.fusion import Detections, Views

CRS = "EPSG:32632"
ORIGIN = 500_100 + 5_400_100j
BLOCK_M = 110.0
RIGS = [
    ("RADIAL", [1500.0, 1000.0, 750.0, -0.05, 0.01], 2000, 1500, 1.4),
    ("RADIAL_FISHEYE", [900.0, 960.0, 540.0, -0.03, 0.002], 1920, 1080, 1.7),
    (PANORAMA, [4096.0, 2048.0], 4096, 2048, 2.4),
]
# Metres between two, from the centre line, and above the ground; then width, depth and height.
FURNITURE = {
    "street_light": (30, 4.5, 7.5, 0.4, 0.8, 0.3),
    "pole": (25, 6.0, 2.5, 0.15, 0.15, 5.0),
    "traffic_sign": (35, 5.8, 2.8, 0.65, 0.04, 0.65),
    "traffic_light": (120, 5.5, 3.3, 0.35, 0.3, 1.0),
    "advertisement": (200, 8.0, 3.0, 2.0, 0.1, 1.4),
    "bench": (120, 7.5, 0.42, 1.7, 0.5, 0.84),
    "trash_can": (70, 6.8, 0.5, 0.5, 0.5, 1.0),
    "manhole": (70, 1.0, 0.0, 0.7, 0.7, 0.0),
    "catch_basin": (70, 4.6, 0.0, 0.5, 0.4, 0.0),
}
SIGNS = ("stop", "yield", "no-parking", "one-way", "crossing", "speed-30")
CORNERS = np.array([(x, y, z) for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (-0.5, 0.5)])


@dataclass(frozen=True)
class City:
    seed: int
    blocks: int = 2
    """Along each side. A street runs along each edge of each."""
    passes: int = 4
    step_m: float = 4.0
    drift_m: float = 1.2
    jitter_deg: float = 0.4
    missed: float = 0.25
    hidden: float = 0.05
    """The share of objects that a whole drive misses, as behind a parked van."""
    false: float = 0.3
    """Detections of nothing in each image."""
    mislabelled: float = 0.04
    lorries: int = 1
    """Met by each drive, each with a sign on it."""
    bad_poses: float = 0.03
    """The share that have only a GPS fix. A third as many are wild."""
    lone_panoramas: bool = False
    """Whether every photo is a panorama, and in no sequence."""

    def place(self, street: int, along: np.ndarray, left: np.ndarray | float) -> np.ndarray:
        """As `x + yj`. The grid is turned, and its streets bend."""
        line, crosswise = divmod(street, 2)
        flat = along + 1j * (line * BLOCK_M + left * (-1 if crosswise else 1))
        flat = 1j * flat.conjugate() if crosswise else flat
        bent = flat + 6 * np.sin(flat.imag / 70) + 6j * np.sin(flat.real / 90)
        return ORIGIN + bent * np.exp(1j * (0.3 + self.seed))

    def ground(self, places: np.ndarray) -> np.ndarray:
        return 200 + 5 * np.sin((places - ORIGIN).real / 110) + 4 * np.cos((places - ORIGIN).imag / 140)

    @cached_property
    def objects(self) -> pd.DataFrame:
        random, rows, length = np.random.default_rng([self.seed, 0]), [], self.blocks * BLOCK_M
        for street in range(2 * self.blocks + 2):
            for name, (apart, aside, up, *size) in FURNITURE.items():
                for side in (-1, 1):
                    for along in np.arange(0, length, apart) + random.uniform(0, 0.9 * apart, int(-(-length // apart))):
                        if along > length or abs((along + 7) % BLOCK_M - 7) < 7:
                            continue
                        left = side * (aside + random.normal(0, 0.3))
                        at, ahead = self.place(street, np.array([along, along + side]), left)
                        front = (ahead - at) * np.exp(1j * (random.normal(0, 0.2) + (name == "bench") * 1.57))
                        stack = random.choice([1, 1, 2, 3]) if name == "traffic_sign" else 1
                        for level, sign in enumerate(random.choice(SIGNS, stack)):
                            scale = random.uniform(0.85, 1.15)
                            above = up * scale if up == size[2] / 2 else up + 0.8 * (stack / 2 - level)
                            label = sign if name == "traffic_sign" else name
                            rows.append((name, label, at, front / abs(front), above * (up > 0), *np.dot(size, scale)))
        table = pd.DataFrame(rows, columns=["class", "label", "at", "front", "above", "width", "depth", "height"])
        at = table["at"].to_numpy()
        lon, lat = frame_of(CRS).to_lonlat(at.real, at.imag)
        return table.assign(x=at.real, y=at.imag, z=self.ground(at) + table["above"], lon=lon, lat=lat)

    def drives(self) -> Iterator[tuple[list[dict], list[dict]]]:
        """Each drive's images and detections. A detection has its image's `uid`, and the object that it `shows`."""
        for street in range(2 * self.blocks + 2):
            for lap in range(self.passes):
                yield Drive(self, street, lap).records(self.objects)

    def survey(self) -> tuple[Views, Detections, np.ndarray]:
        """All the drives as fusion takes them, and the object that each detection shows."""
        images, found = ([row for part in parts for row in part] for parts in zip(*self.drives(), strict=True))
        images = [SimpleNamespace(id=row["uid"], **row) for row in sorted(images, key=lambda row: row["pose_source"])]
        view_of, table = {image.id: view for view, image in enumerate(images)}, pd.DataFrame(found)
        views = make_views(frame_of(CRS), images, {}, dict.fromkeys(view_of, CLASSES))
        names = (table[column].to_numpy(str) for column in ("class", "label"))
        view, boxes = table["image"].map(view_of).to_numpy(), np.array(table["box"].tolist())
        detections = make_detections(view, *names, np.full(len(view), np.nan), boxes, [None] * len(view))
        return views, detections, table["shows"].to_numpy()

    def truth(self, shows: np.ndarray) -> pd.DataFrame:
        """An object detected fewer than three times is optional."""
        sightings = np.bincount(shows[shows >= 0], minlength=len(self.objects))
        return self.objects.assign(optional=(sightings < 3).astype(int))


def store(region: Region, drives: Iterable[tuple[list[dict], list[dict]]], location: str = "simulated") -> int:
    """Write drives straight into the tables, as an ingest would have. Returns their source's id."""
    db, record = region._session.stores.db, region._record
    source = db.value("sources.begin", region=record.id, kind="mapillary", location=location, options={}, folder=None)
    find = sql.SQL("select uid, id from image where region_id = %(region)s and uid = any(%(uids)s)").format()
    for images, found in drives:
        places = zip(*record.frame.from_lonlat(*np.array([(row["lon"], row["lat"]) for row in images]).T), strict=True)
        owner = {"region_id": record.id, "source_id": source}
        db.copy("image", (row | owner | {"x": x, "y": y} for row, (x, y) in zip(images, places, strict=True)))
        ids = dict(db.rows(find, region=record.id, uids=[row["uid"] for row in images]))
        db.copy(
            "inspection", ({"image_id": id_, "source_id": source, "classes": list(CLASSES)} for id_ in ids.values())
        )
        columns = ("uid", "class", "label", "box")
        rows = (
            {"image_id": ids[row["image"]], "source_id": source} | {key: row[key] for key in columns} for row in found
        )
        db.copy("detection", rows)
    return source


def shifted_crs(metres: float) -> str:
    """The same projection, with its grid of tiles moved along both axes."""
    return f"+proj=tmerc +lon_0=9 +k=0.9996 +x_0={500_000 + metres} +y_0={metres} +datum=WGS84 +units=m"


class Drive:
    def __init__(self, city: City, street: int, lap: int) -> None:
        self.city, self.street, self.name = city, street, f"street{street}-lap{lap}"
        self.random = random = np.random.default_rng([city.seed, 1, street, lap])
        *self.lens, mount = RIGS[-1 if city.lone_panoramas else random.integers(len(RIGS))]
        self.camera, self.way = Camera.from_colmap(*self.lens), (-1) ** lap
        along = np.arange(-25, city.blocks * BLOCK_M + 25, city.step_m * random.uniform(0.7, 1.3))[:: self.way]
        waits = np.where(random.random(len(along)) < 0.005, 12, 1)
        self.along = np.repeat(along, waits)
        self.at = city.place(street, self.along, -1.8 * self.way + 0.3 * self.wander(8))
        self.z = city.ground(self.at) + mount
        self.ahead = city.place(street, self.along + self.way, 0) - city.place(street, self.along, 0)
        self.attitudes = np.column_stack([90 - np.angle(self.ahead, deg=True), self.wander(3), self.wander(3)])
        self.attitudes += random.normal(0, 2, 3)
        self.lonlat = frame_of(CRS).to_lonlat(self.at.real, self.at.imag)
        self.start = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=int(random.integers(300)))

    def wander(self, memory: float) -> np.ndarray:
        noise = self.random.normal(size=len(self.along) + 8 * int(memory))
        smooth = gaussian_filter1d(noise, memory)[4 * int(memory) :][: len(self.along)]
        return smooth * np.sqrt(2 * np.sqrt(np.pi) * memory)

    def records(self, objects: pd.DataFrame) -> tuple[list[dict], list[dict]]:
        return self.images(), [self.row(*found) for found in (*self.detected(objects), *self.imagined())]

    def images(self) -> list[dict]:
        city, random, count = self.city, self.random, len(self.at)
        drift = [0.8 * random.normal() + 0.6 * self.wander(50 / city.step_m) for _ in range(2)]
        chance = random.random(count)
        raw, wild = chance < city.bad_poses, chance > 1 - city.bad_poses / 3
        own = random.normal(size=(3, count)) * np.select([raw, wild], [3, 15], 0.06)
        at = self.at + city.drift_m * (drift[0] + 1j * drift[1]) + own[0] + 1j * own[1]
        alt = self.z + random.normal(0, 4) + 0.4 * self.wander(50 / city.step_m) + own[2]
        attitudes = self.attitudes + random.normal(0, city.jitter_deg, (count, 3)) + random.normal(0, 0.3, 3)
        attitudes[raw, 0] += random.normal(0, 15, raw.sum())
        lon, lat = frame_of(CRS).to_lonlat(at.real, at.imag)
        has_alt = random.random() > 0.1
        return [
            dict(zip(("camera_model", "camera_params", "width", "height"), self.lens, strict=True))
            | {"uid": f"{self.name}-{i}", "name": f"{self.name}-{i}", "camera_source": "given"}
            | {"sequence": f"{self.name}-{i}" if city.lone_panoramas else self.name}
            | {"lon": lon[i], "lat": lat[i], "x": at[i].real, "y": at[i].imag, "alt": alt[i] if has_alt else None}
            | {"heading": attitudes[i, 0] % 360, "captured_at": self.start + timedelta(seconds=i * city.step_m / 9)}
            | (
                {"pose_source": "gps", "pitch": None, "roll": None, "accuracy_m": 5.0, "accuracy_deg": 45.0}
                if raw[i]
                else {"pose_source": "mapillary", "accuracy_m": 1.5, "accuracy_deg": 1.0}
                | {"pitch": attitudes[i, 1], "roll": attitudes[i, 2]}
            )
            for i in range(count)
        ]

    def detected(self, objects: pd.DataFrame) -> Iterator[tuple[int, str, str, np.ndarray, int]]:
        city, random = self.city, self.random
        near = KDTree(np.column_stack([self.at.real, self.at.imag])).sparse_distance_matrix(
            KDTree(objects[["x", "y"]]), 35, output_type="ndarray"
        )
        near = near[random.random(len(objects))[near["j"]] >= city.hidden]
        seen = objects.iloc[near["j"]].assign(view=near["i"], shows=objects.index[near["j"]])
        seen = pd.concat([seen, *(self.lorry() for _ in range(city.lorries))])
        view, at, front = (seen[column].to_numpy() for column in ("view", "at", "front"))
        sight = at - self.at[view]
        across = front[:, None] * (
            CORNERS[:, 0] * 1j * seen[["width"]].to_numpy() + CORNERS[:, 1] * seen[["depth"]].to_numpy()
        )
        up = seen[["z"]].to_numpy() + CORNERS[:, 2] * seen[["height"]].to_numpy() - self.z[view, None]
        parked = (seen["class"] == "pole").to_numpy() & (random.random(len(seen)) < 0.2)
        up[parked] += 1.2 * (CORNERS[:, 2] < 0)
        corners = np.stack([(sight[:, None] + across).real, (sight[:, None] + across).imag, up], axis=-1)
        rotations = frame_of(CRS).rotations(*self.lonlat, self.attitudes)
        pixels = self.camera.pixels(corners @ rotations[view].transpose(0, 2, 1)).reshape(-1, 8, 2)
        size = np.array([self.camera.width, self.camera.height])
        over_seam = np.ptp(pixels[..., 0], axis=1) > size[0] / 2
        pixels[..., 0] += size[0] * (over_seam[:, None] & (pixels[..., 0] < size[0] / 2))
        whole = np.hstack([pixels.min(axis=1), pixels.max(axis=1)])
        extent = whole[:, 2:] - whole[:, :2]
        boxes = whole + random.normal(size=whole.shape) * np.tile(0.7 + 0.04 * extent, 2)
        boxes = boxes.clip(0, np.tile(size, 2) * np.where(over_seam[:, None], (1, 1, 2, 1), 1))
        shown = boxes[:, 2:] - boxes[:, :2]
        one_sided = seen["class"].isin(["traffic_sign", "advertisement"]).to_numpy()
        visible = (shown > np.maximum(2, 0.4 * extent)).all(axis=1) & (shown.prod(axis=1) > 100)
        visible &= ~one_sided | ((sight / abs(sight) / front).real < -0.25)
        visible &= (abs((sight / self.ahead[view]).imag) < 16) & (random.random(len(seen)) >= city.missed)
        for row, box in zip(seen[visible].itertuples(), boxes[visible] / np.tile(size, 2), strict=True):
            name, label = row[1], row.label
            if random.random() < city.mislabelled:
                name = name if name == "traffic_sign" else str(random.choice(CLASSES))
                label = str(random.choice(SIGNS)) if name == "traffic_sign" else name
            yield row.view, name, label, box, row.shows

    def lorry(self) -> pd.DataFrame:
        """Ahead in the same lane at a speed of its own, or oncoming."""
        random = self.random
        view = np.arange(len(self.at))[random.integers(len(self.at)) :][: int(100 / self.city.step_m)]
        oncoming = random.random() < 0.4
        speed = -random.uniform(0.5, 1.2) if oncoming else random.uniform(0.4, 1.1)
        along = (
            self.along[view[0]] + self.way * random.uniform(20, 35) + speed * (self.along[view] - self.along[view[0]])
        )
        at = self.city.place(self.street, along, self.way * ((1.8 if oncoming else -1.8) + random.uniform(-0.9, 0.9)))
        sign = {"class": "traffic_sign", "label": "speed-30", "width": 0.5, "depth": 0.04, "height": 0.5, "shows": -2}
        z = self.city.ground(at) + random.uniform(1, 3.5)
        return pd.DataFrame(sign | {"view": view, "at": at, "front": -self.ahead[view], "z": z})[
            abs(at - self.at[view]) < 35
        ]

    def imagined(self) -> Iterator[tuple[int, str, str, np.ndarray, int]]:
        for view in np.repeat(np.arange(len(self.at)), self.random.poisson(self.city.false, len(self.at))):
            middle, half = self.random.uniform((0.05, 0.3), (0.95, 0.7)), self.random.uniform(0.004, 0.025, 2)
            name = str(self.random.choice(CLASSES))
            label = str(self.random.choice(SIGNS)) if name == "traffic_sign" else name
            yield view, name, label, np.concatenate([middle - half, middle + half]), -1

    def row(self, view: int, name: str, label: str, box: np.ndarray, shows: int) -> dict:
        found = {"class": name, "label": label, "score": None, "box": box.round(5).tolist(), "outline": None}
        return found | {"uid": detection_uid(found), "image": f"{self.name}-{view}", "shows": shows}
