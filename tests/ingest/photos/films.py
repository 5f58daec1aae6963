"""Small videos and tracks of a known drive."""

import struct
from datetime import UTC, datetime
from fractions import Fraction

import av
import cv2
import numpy as np

RATE = 10
START = datetime(2024, 5, 1, 8, tzinfo=UTC).timestamp()
LON, LAT = 11.5, 48.1
METRES_IN_DEGREE = 74_480  # Of longitude, at that latitude.
PX_IN_METRE = 8


def steady(seconds):
    return 5.0 * seconds


def film(path, way=steady, seconds=4, seed=0, *, created=None, rotation=0, blurred=(), data=None, crf=18, **muxing):
    """The camera slides along a wall, `way(t)` metres by the time t. `data` is a tag and a packet for each second."""
    wall = cv2.resize(np.random.default_rng(seed).integers(0, 255, (16, 200, 3), np.uint8), (1200, 96))
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", format="mov" if data else "mp4", container_options=muxing) as container:
        container.metadata.update({"creation_time": created} if created else {})
        stream = container.add_stream("libx264", rate=RATE, options={"crf": str(crf), "g": "12", "threads": "1"})
        stream.cctx.width, stream.cctx.height = 128, 96
        stream.set_display_rotation(rotation)
        # PyAV writes no timed metadata, so the packets go in as a second video, which is then relabelled.
        samples = data and container.add_mux_stream("mjpeg", rate=1, width=16, height=16)
        for index in range(round(seconds * RATE)):
            left = round(PX_IN_METRE * way(index / RATE))
            image = np.ascontiguousarray(wall[:, left : left + 128])
            image[:8] = 255
            image = cv2.blur(image, (7, 7)) if index in blurred else image
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
        for second, content in enumerate(data[1] if data else ()):
            packet = av.Packet(content)
            packet.stream, packet.time_base = samples, Fraction(1, 1000)
            packet.pts, packet.dts, packet.duration = 1000 * second, 1000 * second, 1000
            container.mux(packet)
    if data:
        before, box, track = path.read_bytes().rpartition(b"trak")
        path.write_bytes(before + box + track.replace(b"vide", b"meta").replace(b"jpeg", data[0]))
    return path


def lon_at(metres):
    return LON + metres / METRES_IN_DEGREE


def metres_of(lon):
    return (np.asarray(lon, float) - LON) * METRES_IN_DEGREE


def stamp(seconds):
    return datetime.fromtimestamp(START + seconds, UTC)


def gpx(path, way=steady, ticks=range(5), north=0.0):
    points = "".join(
        f'<trkpt lat="{LAT + north:.8f}" lon="{lon_at(way(t)):.8f}"><ele>520</ele>'
        f"<time>{stamp(t):%Y-%m-%dT%H:%M:%SZ}</time></trkpt>\n"
        for t in ticks
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        '<?xml version="1.0" encoding="UTF-8"?>\n<gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1">\n'
        f"<trk><name>Straße</name><trkseg>\n{points}</trkseg></trk></gpx>\n"
    )
    return path


def sentence(body):
    return f"${body}*{np.bitwise_xor.reduce(list(body.encode())):02X}\r\n"


def nmea(way=steady, ticks=range(5), quality=1):
    lines = []
    for t in ticks:
        place = f"48{60 * (LAT - 48):09.6f},N,011{60 * (lon_at(way(t)) - 11):09.6f},E"
        lines.append(sentence(f"GNGGA,{stamp(t):%H%M%S}.00,{place},{quality},12,0.8,520.0,M,47.0,M,,"))
        lines.append(sentence(f"GNRMC,{stamp(t):%H%M%S}.00,A,{place},9.7,90.0,{stamp(t):%d%m%y},,,A"))
    return "".join(lines)


def camm(t):
    return struct.pack("<HHdiddfffffff", 0, 6, START + t, 3, LAT, lon_at(steady(t)), 520, 1.5, 3, 5, 0, 0, 0.1)


def gpmf(t, fix=3):
    """One second of a GoPro's GPS5 stream, with four fixes."""

    def item(key, kind, size, content):
        return key + kind + struct.pack(">BH", size, len(content) // size) + content + b"\0" * (-len(content) % 4)

    fixes = [(round(LAT * 1e7), round(lon_at(steady(t + k / 4)) * 1e7), 567_000, 5000, 500) for k in range(4)]
    stream = (
        item(b"GPSF", b"L", 4, struct.pack(">I", fix))
        + item(b"GPSU", b"U", 16, f"{stamp(t):%y%m%d%H%M%S}.000".encode())
        + item(b"GPSP", b"S", 2, struct.pack(">H", 150))
        + item(b"SCAL", b"l", 4, struct.pack(">5i", 10**7, 10**7, 1000, 1000, 100))
        + item(b"GPS5", b"l", 20, b"".join(struct.pack(">5i", *each) for each in fixes))
    )
    return item(b"DEVC", b"\0", 1, item(b"DVNM", b"c", 1, b"Hero7 Black") + item(b"STRM", b"\0", 1, stream))


def dashcam(t):
    """One second of the GPS log in a dashcam with Novatek's chip, such as a Viofo."""
    time, lon = stamp(t), 1100 + 60 * (lon_at(steady(t)) - 11)
    clock = time.hour, time.minute, time.second, time.year - 2000, time.month, time.day
    return struct.pack("<I32x6I4s4f40x", 76, *clock, b"ANE", 4800 + 60 * (LAT - 48), lon, 9.7, 90)


def with_telemetry(path, kind, packets, **options):
    """A dashcam writes each packet into a box of its own, which a table in the header lists."""
    if kind != "dashcam":
        return film(path, data=({"camm": b"camm", "gpmf": b"gpmd"}[kind], packets), **options)
    data = bytearray(film(path, **options).read_bytes())
    moov = data.rindex(b"moov") - 4
    boxes = [(12 + len(packet)).to_bytes(4) + b"freeGPS " + packet for packet in packets]
    starts = moov + np.cumsum([0, *map(len, boxes)])
    table = b"".join(struct.pack(">II", start, len(box)) for start, box in zip(starts, boxes, strict=False))
    data[data.rindex(b"udta") - 4 :] = struct.pack(">I4sII", 16 + len(table), b"gps ", 0x101, len(boxes)) + table
    data[moov : moov + 4] = b"".join(boxes) + (len(data) - moov).to_bytes(4)
    path.write_bytes(data)
    return path
