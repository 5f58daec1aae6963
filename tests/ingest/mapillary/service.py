"""A stand-in for Mapillary on loopback, whose content and faults a test sets."""

import base64
import hashlib
import io
import json
import math
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import mapbox_vector_tile
import shapely
from PIL import Image

TOKEN = "MLY|4242|5ec2e7c0ffee"
LON, LAT = 11.5650, 48.1400
BBOX = (11.560, 48.138, 11.570, 48.143)
"""Inside one tile."""
WIDE_BBOX = (11.560, 48.138, 11.640, 48.143)
"""Four tiles, from west to east."""
JUNE_2024_MS = 1_717_243_200_000


def error(status, code, message="It failed", **more):
    return status, {"error": {"message": message, "type": "MLYApiException", "code": code, **more}}


UNKNOWN = error(400, 100, "Unsupported get request", error_subcode=33)
LOGIN = 302, b"", {"Location": "/login"}


def encode(layer, features):
    return mapbox_vector_tile.encode([{"name": layer, "features": features}], default_options={"y_coord_down": True})


def detection(value, *boxes):
    shape = shapely.union_all([shapely.box(*(round(edge * 4096) for edge in box)) for box in boxes])
    return {"value": value, "geometry": base64.b64encode(encode("mpy-or", [{"geometry": shape}])).decode()}


def jpeg(size, shade):
    buffer = io.BytesIO()
    Image.new("RGB", size, (shade % 256, 90, 90)).save(buffer, "JPEG")
    return buffer.getvalue()


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


class Service:
    def __init__(self):
        self.images, self.deleted, self.features, self.files, self.organizations = {}, set(), [], {}, {}
        self.requests = []
        self.fault = lambda path, query: None
        """Gives a reply in place of the right one."""
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, uid=None, lon=LON, lat=None, pixels=(80, 60), without=(), **fields):
        """By default the next of a drive northward."""
        number = len(self.images)
        uid, place = str(uid or 1000 + number), {"type": "Point", "coordinates": [lon, lat or LAT + number * 5e-6]}
        self.files[uid] = jpeg(pixels, 7 * number)
        record = {
            "id": uid,
            "sequence": "drive",
            "captured_at": JUNE_2024_MS + 1000 * number,
            "exif_orientation": 1,
            "creator": {"id": "7", "username": "Surveyor"},
            "width": 4000,
            "height": 3000,
            "camera_type": "perspective",
            "camera_parameters": [0.8, 0.01, 0],
            "compass_angle": 20.0,
            "geometry": place,
            "computed_geometry": place,
            "computed_rotation": [math.pi / 2, 0, 0],
            "altitude": 560.0,
            "computed_altitude": 520.0,
            **{f"thumb_{size}_url": f"{self.url}/pixels/{uid}?size={size}" for size in (1024, 2048)},
            "detections": [detection("object--street-light", (0.25, 0.125, 0.5, 0.25))],
        }
        self.images[uid] = {name: value for name, value in (record | fields).items() if name not in without}
        return uid

    def asked(self, pattern):
        return [line for line, _ in self.requests if re.search(pattern, line)]

    def answer(self, path, query, headers):
        if path.startswith("/pixels/"):
            return self.fault(path, query) or (200, self.files[path.rpartition("/")[2]])
        if (given := query.get("access_token") or headers.get("Authorization", "").removeprefix("OAuth ")) != TOKEN:
            return error(500, 190, f"Invalid OAuth access token {given}")
        if reply := self.fault(path, query):
            return reply
        if tile := re.fullmatch(r"/maps/vtp/(\w+)/2/14/(\d+)/(\d+)", path):
            content = self.tile(tile[1], int(tile[2]), int(tile[3]))
            etag = hashlib.sha256(content).hexdigest()
            return (304, b"") if headers.get("If-None-Match") == etag else (200, content, {"ETag": etag})
        known = self.images.keys() - self.deleted
        if path == "/images":
            return 200, {"data": [self._select(uid, query) for uid in known & {*query["image_ids"].split(",")}]}
        uid, _, edge = path[1:].partition("/")
        if uid not in known:
            return UNKNOWN
        return 200, {"data": self.images[uid].get("detections", [])} if edge else self._select(uid, query)

    def _select(self, uid, query):
        record, fields = self.images[uid], query["fields"].split(",")
        reply = {name: record[name] for name in fields if name in record}
        if (inner := [name.partition(".")[2] for name in fields if "." in name]) and record.get("detections"):
            reply["detections"] = {"data": [{name: each[name] for name in inner} for each in record["detections"]]}
        return reply

    def tile(self, tile_set, x, y):
        if tile_set == "mly1_public":
            layer, points = "image", [self._listed(record) for record in self.images.values()]
        else:
            layer = tile_set.removeprefix("mly_map_feature_")
            points = [f for f in self.features if f[2]["value"].startswith("object") == (layer == "point")]
        features = []
        for lon, lat, properties in points:
            column = (lon / 360 + 0.5) * 2**14 - x
            row = (0.5 - math.asinh(math.tan(math.radians(lat))) / math.tau) * 2**14 - y
            if 0 <= column < 1 and 0 <= row < 1:
                point = shapely.Point(round(column * 4096), round(row * 4096))
                features.append({"id": 97 + len(features), "geometry": point, "properties": properties})
        return encode(layer, features) if features else b""

    def _listed(self, record):
        properties = {"id": int(record["id"]), "captured_at": record["captured_at"]}
        if record["id"] in self.organizations:
            properties["organization_id"] = self.organizations[record["id"]]
        return *record["geometry"]["coordinates"], properties


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, service = urlsplit(self.path), self.server.service
        service.requests.append((self.path, dict(self.headers)))
        status, body, *headers = service.answer(url.path, dict(parse_qsl(url.query)), self.headers)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(*headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
