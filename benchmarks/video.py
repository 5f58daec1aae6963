"""Video: the speed and memory of ingesting it, and the accuracy of its trajectory: `python -m benchmarks.video`."""

import csv
import os
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from itertools import islice

import av
import cv2
import numpy as np
import pyproj
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation

from benchmarks.harness import RESULTS, data, print_table, scratch_workspace, step
from benchmarks.ingest import measure_command
from tests.s3 import S3Server
from urbanloc.errors import InputError
from urbanloc.ingest.stored import Stored
from urbanloc.ingest.tracks.formats import read_track

START = datetime(2024, 5, 1, 8, tzinfo=UTC).timestamp()
LATE_S = 0.7
LOOP_S = 6
CAUSES = {"Without video": "cut out of its video", "Without GPS": "no GPS positions"}
RUNS = (18, "disk"), (180, "disk"), (180, "S3")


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


def looped(seconds):
    """The GoPro's frames, enlarged to 1080p at 20 Mbit/s and repeated, with a track at 50 km/h. They are kept."""
    folder, loop = RESULTS / f"video-{seconds}", RESULTS / "loop.mp4"
    if (folder / "1080p.gpx").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    if not loop.exists():
        with av.open(data("street/gopro/max-heromode.mp4")) as container:
            frames = islice(container.decode(video=0), 30 * LOOP_S)
            images = (cv2.resize(frame.to_ndarray(format="bgr24"), (1920, 1080)) for frame in frames)
            write_video(loop, images, 30, (1920, 1080), b="20M", g="30")
    with av.open(folder / "1080p.mp4", "w") as output:
        for start in range(0, seconds, LOOP_S):
            with av.open(loop) as source:
                stream = output.streams[0] if start else output.add_stream_from_template(source.streams[0])
                for packet in (packet for packet in source.demux() if packet.size):
                    shift = round(start / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    output.mux(packet)
    write_gpx(folder / "1080p.gpx", [(11.5, 48.1 + second * 1.25e-4, 520) for second in range(seconds + 1)])
    return folder


def speed(seconds, place):
    with scratch_workspace() as (_, scratch), ExitStack() as stack:
        location = looped(seconds)
        if place == "S3":
            server = stack.enter_context(S3Server(scratch / "s3"))
            os.environ.update(server.environment)
            location = server.upload(location)
        counts, taken, memory = measure_command("ingest", "photos", "drive", location)
    return {"Length, s": seconds, "On": place, "Frames": counts["added"], "Seconds": taken, **memory}


def logs():
    """Returns how many of the public logs are read, and how many are refused for each cause."""
    outcomes = Counter()
    for path in sorted(data("formats/telemetry").iterdir()):
        try:
            read_track(Stored.at(path))
            outcomes["Read"] += 1
        except InputError as error:
            outcomes[next((name for name, words in CAUSES.items() if words in str(error)), str(error))] += 1
    return [outcomes]


def positions(path):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    return [row["name"] for row in rows], np.array(
        [[row[axis] for axis in ("lon", "lat", "alt")] for row in rows], float
    )


def kitti(workspace, folder):
    """Its photos are 0.2 s apart. The video has no clock and no intrinsics."""
    names, fixes = positions(data("street/kitti-00/photos/cameras.csv"))
    images = (cv2.imread(str(data("street/kitti-00/photos") / name))[:376, :1240] for name in names)
    write_video(folder / "kitti.mp4", images, 5, (1240, 376), crf="20")
    seconds, ticks = np.arange(len(names)) / 5, np.arange(len(names) // 5 + 2) - LATE_S
    inside, ends = (make_interp_spline(seconds[::step], fixes[::step], k=1)(ticks) for step in (1, 5))
    write_gpx(folder / "kitti.gpx", np.where((ticks != ticks.clip(0, seconds[-1]))[:, None], ends, inside))
    region = workspace.region("kitti")
    region.ingest_photos(folder / "kitti.mp4")
    region.build("poses")
    posed = region.layer("cameras").query("pose_source == 'sfm'")
    true = positions(data("street/kitti-00/truth_cameras.csv"))[1][[int(name[-10:-4]) for name in posed.name]]
    to_metres = pyproj.Transformer.from_crs(4979, 4978, always_xy=True).transform
    found, true = (np.transpose(to_metres(*each.T)) for each in (posed.get_coordinates(True).to_numpy(), true))
    found, true = found - found.mean(axis=0), true - true.mean(axis=0)
    turned = Rotation.align_vectors(true, found)[0].apply(found)
    errors = turned * (turned * true).sum() / (turned**2).sum() - true
    rmse = np.sqrt((errors**2).sum(1).mean())
    return {"Video": "kitti-00", "Frames": len(region.layer("cameras")), "Posed": len(posed), "RMSE, m": rmse}


def gopro(workspace, _):
    """It has no true trajectory."""
    (region := workspace.region("gopro")).ingest_photos(data("street/gopro/max-heromode.mp4"))
    region.build("poses")
    cameras = region.layer("cameras")
    return {"Video": "gopro", "Frames": len(cameras), "Posed": int((cameras.pose_source == "sfm").sum())}


def trajectories():
    with scratch_workspace() as (workspace, folder):
        return [measure(workspace, folder) for measure in (kitti, gopro)]


if __name__ == "__main__":
    print_table("Generated 1080p video", [step(f"video-{s}-{place}", partial(speed, s, place)) for s, place in RUNS])
    print_table("Real drives as video", step("video-trajectories", trajectories))
    print_table("Real telemetry logs", logs())
