"""A city of any size behind a stand-in for Mapillary on loopback: one simulated district, repeated on a grid.

Run as a module, it serves IMAGES images, and with `new`, one more drive: `FOLDER IMAGES [new]`. It prints its URL.
"""

import base64
import json
import math
import pickle
import re
import sys
from collections import defaultdict
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pandas as pd
from mapbox_vector_tile.Mapbox import vector_tile_pb2
from scipy.spatial.transform import Rotation

from benchmarks.city import BLOCK_M, CRS, City, Drive
from urbanloc.geo.attitude import to_rotations
from urbanloc.geo.frame import frame_of
from urbanloc.ingest.mapillary.tiles import ZOOM

DISTRICT = City(1, blocks=6)
NEW_IMAGES = 100
FIRST_ID, EXTENT = 10**14, 4096
_CAMERA_TYPES = {"RADIAL": "perspective", "RADIAL_FISHEYE": "fisheye"}
_VALUES = {"pole": "object--support--pole", "advertisement": "object--sign--advertisement"}


def _zigzag(number: int) -> int:
    return number << 1 ^ number >> 63


def _detection(found: dict) -> dict:
    name = found["class"]
    value = f"regulatory--{found['label']}--g1" if name == "traffic_sign" else f"object--{name.replace('_', '-')}"
    left, top, right, bottom = (round(edge * EXTENT) for edge in found["box"])
    across, down = _zigzag(max(right - left, 1)), _zigzag(max(bottom - top, 1))
    tile = vector_tile_pb2.tile()
    ring = [9, _zigzag(left), _zigzag(top), 26, across, 0, 0, down, across - 1, 0, 15]
    tile.layers.add(name="mpy-or", version=2, extent=EXTENT).features.add(type=3, geometry=ring)
    return {"value": _VALUES.get(name, value), "geometry": base64.b64encode(tile.SerializeToString()).decode()}


def _fields(image: dict, detections: list[dict]) -> str:
    """Those of an image's record that are the same in each district, as JSON without the braces."""
    record = {"width": image["width"], "height": image["height"], "compass_angle": image["heading"]}
    record |= {"camera_type": _CAMERA_TYPES.get(image["camera_model"], "spherical"), "altitude": image["alt"]}
    if image["camera_model"] in _CAMERA_TYPES:
        focal, _, _, *distortion = image["camera_params"]
        record["camera_parameters"] = [focal / image["width"], *distortion]
    if image["pose_source"] == "mapillary":
        rotation = Rotation.from_matrix(to_rotations(np.array([[image[key] for key in ("heading", "pitch", "roll")]])))
        record |= {"computed_altitude": image["alt"], "computed_rotation": rotation.as_rotvec()[0].tolist()}
    return json.dumps(record | {"detections": {"data": list(map(_detection, detections))}})[1:-1]


def simulate_district() -> pd.DataFrame:
    """Its last rows are the new drive."""
    new_images, new_found = Drive(DISTRICT, 4, DISTRICT.passes).records(DISTRICT.objects)
    rows = []
    for images, found in (*DISTRICT.drives(), (new_images[:NEW_IMAGES], new_found)):
        by_image = defaultdict(list)
        for each in found:
            by_image[each["image"]].append(each)
        for image in images:
            place, milliseconds = complex(image["x"], image["y"]), int(image["captured_at"].timestamp() * 1000)
            rows.append((place, image["sequence"], milliseconds, _fields(image, by_image[image["uid"]])))
    return pd.DataFrame(rows, columns=["place", "sequence", "milliseconds", "fields"])


class RepeatedCity:
    def __init__(self, folder: Path, images: int, with_new: bool = False) -> None:
        if not (cached := folder / "district.pickle").exists():
            cached.write_bytes(pickle.dumps(simulate_district()))
        self.district = pickle.loads(cached.read_bytes())
        size = len(self.district) - NEW_IMAGES
        count = math.ceil(images / size)
        self.side = math.ceil(math.sqrt(count))
        rows, columns = np.divmod(np.arange(count), self.side)
        self.offsets = (columns + 1j * rows) * (DISTRICT.blocks + 1) * BLOCK_M * np.exp(1j * (0.3 + DISTRICT.seed))
        self.copy, self.row = np.divmod(np.arange(images), size)
        self.images = images
        if with_new:  # In a district that has others on all sides, if there is one.
            middle = np.abs(self.offsets[: max(1, count - 1)] - self.offsets.mean()).argmin()
            self.copy = np.append(self.copy, np.full(NEW_IMAGES, middle))
            self.row = np.append(self.row, size + np.arange(NEW_IMAGES))
        places = self.district.place.to_numpy()[self.row] + self.offsets[self.copy]
        self.lon, self.lat = frame_of(CRS).to_lonlat(places.real, places.imag)
        self._columns = self.district[["sequence", "milliseconds", "fields"]].to_numpy().tolist()

    @property
    def bbox(self) -> tuple[float, ...]:
        return self.lon.min() - 0.002, self.lat.min() - 0.002, self.lon.max() + 0.002, self.lat.max() + 0.002

    def register(self, entries: int) -> pd.DataFrame:
        """A sample of the true objects, surveyed to 0.3 m."""
        random, objects = np.random.default_rng(0), DISTRICT.objects
        chosen = np.sort(
            random.choice(round(len(objects) * self.images / (len(self.district) - NEW_IMAGES)), entries, False)
        )
        copy, row = np.divmod(chosen, len(objects))
        places = objects["at"].to_numpy()[row] + self.offsets[copy] + random.normal(0, 0.3, (entries, 2)) @ (1, 1j)
        lon, lat = frame_of(CRS).to_lonlat(places.real, places.imag)
        return pd.DataFrame({"id": chosen, "class": objects["class"].to_numpy()[row], "lon": lon, "lat": lat})

    def record(self, uid: str, is_whole: bool) -> str:
        index = int(uid) - FIRST_ID
        if not is_whole:
            return f'{{"id": "{uid}"}}'
        sequence, milliseconds, fields = self._columns[self.row[index]]
        place = f'{{"type": "Point", "coordinates": [{self.lon[index]}, {self.lat[index]}]}}'
        return (
            f'{{"id": "{uid}", "sequence": "{self.copy[index]}-{sequence}", "captured_at": {milliseconds}, '
            f'"geometry": {place}, "computed_geometry": {place}, {fields}}}'
        )

    @cached_property
    def _on_grid(self) -> np.ndarray:
        fractions = self.lon / 360 + 0.5, 0.5 - np.arcsinh(np.tan(np.radians(self.lat))) / math.tau
        return (np.array(fractions) * 2**ZOOM * EXTENT).astype(int)

    @cached_property
    def tiles(self) -> dict[tuple[int, int], np.ndarray]:
        """The indices of the images in each coverage tile."""
        return pd.DataFrame((self._on_grid // EXTENT).T).groupby([0, 1]).indices

    def encode_tile(self, indices: np.ndarray) -> bytes:
        tile = vector_tile_pb2.tile()
        layer = tile.layers.add(name="image", version=2, extent=EXTENT, keys=["id", "captured_at"])
        points = _zigzag(self._on_grid[:, indices] % EXTENT).T.tolist()
        for number, (index, point) in enumerate(zip(indices.tolist(), points, strict=True)):
            layer.values.add(int_value=FIRST_ID + index)
            layer.values.add(int_value=self._columns[self.row[index]][1])
            layer.features.add(type=1, geometry=[9, *point], tags=[0, 2 * number, 1, 2 * number + 1])
        return tile.SerializeToString()


def serve(city: RepeatedCity) -> None:
    ready = {key: city.encode_tile(indices) for key, indices in city.tiles.items() if indices[-1] >= city.images}

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self) -> None:
            url = urlsplit(self.path)
            query = dict(parse_qsl(url.query))
            if tile := re.search(r"/(\d+)/(\d+)$", url.path):
                indices = city.tiles.get(key := (int(tile[1]), int(tile[2])), np.zeros(0, int))
                if self.headers.get("If-None-Match") == (etag := str(len(indices))):
                    self.reply(304, b"", etag)
                else:
                    self.reply(200, ready.get(key) or city.encode_tile(indices), etag)
            elif url.path == "/images":
                records = (city.record(uid, "width" in query["fields"]) for uid in query["image_ids"].split(","))
                self.reply(200, f'{{"data": [{", ".join(records)}]}}'.encode())
            else:  # Only an image with no detections is asked for them again.
                self.reply(200, b'{"data": []}')

        def reply(self, status: int, body: bytes, etag: str = "") -> None:
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", etag)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    serve(RepeatedCity(Path(sys.argv[1]), int(sys.argv[2]), "new" in sys.argv[3:]))
