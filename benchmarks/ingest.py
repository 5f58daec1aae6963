"""The time and memory of ingesting N and 10 N small photos and their labels: `python -m benchmarks.ingest`.

The files are generated, and tiny, so that the cost of each file shows and not that of its pixels.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import numpy as np
import psutil
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from benchmarks.harness import RESULTS, print_table, scratch_workspace, step

COUNTS = 4_000, 40_000
DRIVE, BOXES = 1000, 4


def measure_command(*arguments):
    """Runs `urbanloc`. Returns its counts, its seconds, and the peak memory of its own process and of any worker."""
    peaks, started = {"command": 0, "worker": 0}, time.perf_counter()
    with tempfile.TemporaryFile() as output:
        command = psutil.Popen([sys.executable, "-m", "urbanloc", *map(str, arguments), "--json"], stdout=output)
        while command.poll() is None:
            with suppress(psutil.Error):
                peaks["command"] = max(peaks["command"], command.memory_info().rss)
                for child in command.children(recursive=True):
                    if child.name().startswith("ray::Worker"):
                        peaks["worker"] = max(peaks["worker"], child.memory_info().rss)
            with suppress(psutil.TimeoutExpired):
                command.wait(0.2)
        seconds = time.perf_counter() - started
        output.seek(0)
        if not (report := json.load(output))["complete"]:
            raise subprocess.SubprocessError(report)
    memory = {"Command, MB": peaks["command"] >> 20, "Worker, MB": peaks["worker"] >> 20 or "no Ray"}
    return report["counts"], seconds, memory


def generated(count):
    """Drives whose photos have the same names, as a camera gives them. They are kept for the next run."""
    folder = RESULTS / f"photos-{count}"
    if (labels := folder.with_suffix(".coco")).exists():
        return folder, labels
    image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8))
    names = [f"drive{number // DRIVE}/{number % DRIVE:04}.jpg" for number in range(count)]
    for number, name in enumerate(names):
        (drive, second), exif = divmod(number, DRIVE), Image.Exif()
        exif[IFD.Exif] = {Base.DateTimeOriginal: time.strftime("%Y:%m:%d %H:%M:%S", time.gmtime(1.7e9 + number))}
        exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (48, 6, second / 20)} | {
            GPS.GPSLongitudeRef: "E",
            GPS.GPSLongitude: (11, 30, drive / 2),
        }
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / name, exif=exif)
    document = {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(names)],
        "categories": [{"id": 1, "name": "bench"}],
        "annotations": [
            {"image_id": number // BOXES, "category_id": 1, "bbox": [10 * (number % BOXES), 20, 8, 8]}
            for number in range(BOXES * count)
        ],
    }
    labels.write_text(json.dumps(document))
    return folder, labels


def measure(count):
    rows, (photos, labels) = [], generated(count)
    with scratch_workspace():
        for what, kind, path, added in (
            ("Photos", "photos", photos, count),
            ("Boxes", "detections", labels, BOXES * count),
        ):
            counts, seconds, memory = measure_command("ingest", kind, "town", path)
            assert counts["added"] == added
            rows.append({"Input": what, "Number": f"{added:,}", "Seconds": seconds, **memory})
    return rows


if __name__ == "__main__":
    found = [row for count in COUNTS for row in step(f"ingest-{count}", lambda count=count: measure(count))]
    print_table("Generated photos and their COCO file", sorted(found, key=lambda row: row["Input"], reverse=True))
