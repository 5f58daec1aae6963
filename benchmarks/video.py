"""Times the ingestion of 1080p video, and measures the trajectory of kitti-00 as a video with a late GPX track.

python benchmarks/video.py DATA [--seconds 60] [--only speed|kitti]
"""

import argparse
import csv
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import av
import cv2
import numpy as np
import pyproj
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation

from urbanloc import Workspace

START = datetime(2024, 5, 1, 8, tzinfo=UTC).timestamp()
LATE_S = 0.7


def write_video(path, images, rate, size, **options):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=rate, options={"preset": "veryfast", **options})
        stream.cctx.width, stream.cctx.height = size
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="bgr24")))
        container.mux(stream.encode())


def write_gpx(path, fixes):
    """`fixes` has a longitude, a latitude and an altitude for each second."""
    points = "".join(
        f'<trkpt lat="{lat:.8f}" lon="{lon:.8f}"><ele>{alt:.2f}</ele>'
        f"<time>{datetime.fromtimestamp(START + second, UTC).isoformat()}</time></trkpt>"
        for second, (lon, lat, alt) in enumerate(fixes)
    )
    path.write_text(f'<gpx version="1.1"><trk><trkseg>{points}</trkseg></trk></gpx>')


def speed(workspace, data, folder, seconds):
    """The GoPro's frames, enlarged to 1080p at 20 Mbit/s, with a track at 50 km/h."""
    with av.open(data / "street/gopro/max-heromode.mp4") as container:
        frames = [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)]
    images = (cv2.resize(frames[index % len(frames)], (1920, 1080)) for index in range(30 * seconds))
    write_video(folder / "1080p.mp4", images, 30, (1920, 1080), b="20M", g="30")
    write_gpx(folder / "1080p.gpx", [(11.5, 48.1 + second * 1.25e-4, 520) for second in range(seconds + 1)])
    wall, cpu = time.perf_counter(), time.process_time()
    added = workspace.region("speed").ingest_photos(folder / "1080p.mp4").counts["added"]
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{seconds} s of 1080p: {added} frames in {wall:.1f} s, with {cpu:.1f} s of CPU in this process")


def positions(path):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    return [row["name"] for row in rows], np.array(
        [[row[axis] for axis in ("lon", "lat", "alt")] for row in rows], float
    )


def kitti(workspace, data, folder):
    """Its photos are 0.2 s apart. The video has no clock and no intrinsics."""
    names, fixes = positions(data / "street/kitti-00/photos/cameras.csv")
    images = (cv2.imread(str(data / "street/kitti-00/photos" / name))[:376, :1240] for name in names)
    write_video(folder / "kitti.mp4", images, 5, (1240, 376), crf="20")
    seconds, ticks = np.arange(len(names)) / 5, np.arange(len(names) // 5 + 2) - LATE_S
    inside, ends = (make_interp_spline(seconds[::step], fixes[::step], k=1)(ticks) for step in (1, 5))
    write_gpx(folder / "kitti.gpx", np.where((ticks != ticks.clip(0, seconds[-1]))[:, None], ends, inside))
    region = workspace.region("kitti")
    region.ingest_photos(folder / "kitti.mp4")
    region.build("poses")
    posed = region.layer("cameras").query("pose_source == 'sfm'")
    true = positions(data / "street/kitti-00/truth_cameras.csv")[1][[int(name[-10:-4]) for name in posed.name]]
    to_metres = pyproj.Transformer.from_crs(4979, 4978, always_xy=True).transform
    found, true = (np.transpose(to_metres(*each.T)) for each in (posed.get_coordinates(True).to_numpy(), true))
    found, true = found - found.mean(axis=0), true - true.mean(axis=0)
    turned = Rotation.align_vectors(true, found)[0].apply(found)
    errors = turned * (turned * true).sum() / (turned**2).sum() - true
    print(f"kitti-00: {len(posed)} frames posed, RMSE after a similarity {np.sqrt((errors**2).sum(1).mean()):.3f} m")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--only", choices=["speed", "kitti"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Workspace(Path(folder, "home")) as workspace:
        if arguments.only != "kitti":
            speed(workspace, arguments.data, Path(folder), arguments.seconds)
        if arguments.only != "speed":
            kitti(workspace, arguments.data, Path(folder))
