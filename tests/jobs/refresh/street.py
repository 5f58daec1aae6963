"""A street with signs, as files: photos too blank for SfM, exact poses in `cameras.csv`, labels, and a register."""

import json
import zlib

import numpy as np
from PIL import Image

from urbanloc.geo.frame import frame_of
from urbanloc.ingest.classes import CLASSES

CRS, EAST, NORTH = "EPSG:32632", 500_020.0, 5_330_030.0
WIDTH, HEIGHT, FOCAL = 640, 480, 400
FRAMES, STEP_M, SIGNS = 12, 4.0, 8
VIEWS = ("objects", "supports", "sightings", "detections", "cameras", "asset_matches", "coverage", "tiles")


def lonlat(east, north):
    return tuple(map(float, frame_of(CRS).to_lonlat(EAST + east, NORTH + north)))


def sign_position(number):
    return 16 + 5.0 * number, 4.0 * (-1) ** number


class Street:
    def __init__(self, root):
        self.photos, self.labels, self.register = root / "photos", root / "labels", root / "register.csv"
        self.photos.mkdir(parents=True)
        self.labels.mkdir()

    def drive(self, day, folder=None, start=0.0, signs=range(SIGNS), frames=FRAMES):
        """Eastward. A later day's photos overwrite those of the same `folder`. Returns the label file."""
        (path := self.photos / (folder := folder or f"day{day}")).mkdir(exist_ok=True)
        rows = ["name,lon,lat,alt,heading,pitch,roll,accuracy_m,accuracy_deg,captured_at,camera_model,camera_params"]
        images, annotations = [], []
        for frame in range(frames):
            east, name = start + STEP_M * frame, f"{frame:02}.jpg"
            shades = np.random.default_rng(zlib.crc32(f"{day} {frame}".encode())).integers(110, 146, (12, 16), np.uint8)
            Image.fromarray(shades).resize((WIDTH, HEIGHT), Image.BICUBIC).save(path / name)
            lon, lat = lonlat(east, 0)
            time, lens = f"2025-05-{day:02}T10:00:{frame:02}Z", f"SIMPLE_PINHOLE,{FOCAL} 320 240"
            rows.append(f"{name},{lon:.9f},{lat:.9f},2,90,0,0,0.1,0.2,{time},{lens}")
            images.append({"id": frame, "file_name": f"{folder}/{name}"})
            for x, y in map(sign_position, signs):
                if 6 <= (ahead := x - east) <= 26:
                    size = FOCAL * 0.7 / ahead
                    box = [320 - FOCAL * y / ahead - size / 2, 240 - FOCAL * 0.5 / ahead - size / 2, size, size]
                    annotations.append({"image_id": frame, "category_id": 0, "bbox": box})
        (path / "cameras.csv").write_text("\n".join([*rows, ""]))
        names = ["traffic_sign", *(name for name in CLASSES if name != "traffic_sign")]
        categories = [{"id": number, "name": name} for number, name in enumerate(names)]
        (file := self.labels / f"day{day}.json").write_text(
            json.dumps({"images": images, "categories": categories, "annotations": annotations})
        )
        return file

    def write_register(self, count=26, shifted=(), ending="\n"):
        places = ((number, *sign_position(number)) for number in range(count))
        rows = [
            f"S{n},traffic_sign,{','.join(f'{d:.7f}' for d in lonlat(x + 9 * (n in shifted), y))}" for n, x, y in places
        ]
        self.register.write_text("\n".join(["id,class,lon,lat", *rows]) + ending)

    def ingest(self, region):
        region.configure(detector="none", max_image_px=320)
        region.ingest_photos(self.photos)
        region.ingest_detections(self.labels)
        region.ingest_assets(self.register)


def state(region):
    return {view: region.layer(view).sort_values("id").to_wkt().astype(str).values.tolist() for view in VIEWS}
