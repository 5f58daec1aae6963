"""A region of N images, from ingest to objects, and then a refresh: `python -m benchmarks.million [N...]`.

The images come from a stand-in for Mapillary, with poses and detections and without pixels. The register has N/5
entries. Each step is the command that a user would run. The workspace is kept in `benchmarks/results` until the last
step ends, so an interrupted step resumes, and its time is the sum of its attempts.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.city import CRS
from benchmarks.harness import RESULTS, measured, print_table, step
from benchmarks.repeated_city import NEW_IMAGES, RepeatedCity
from urbanloc import Workspace

COUNTS = """
select (select count(*) from cameras) as images, (select count(*) from detections) as detections,
    (select count(*) from objects) as objects, (select count(*) from asset_matches where status = 'matched') as matched
"""


@contextmanager
def served(images: int, *options: str) -> Iterator[int]:
    """Yields the id of the stand-in's process."""
    command = [sys.executable, "-m", "benchmarks.repeated_city", RESULTS, str(images), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert url, "the stand-in did not start"
            os.environ.update(MAPILLARY_TOKEN="any", URBANLOC_MAPILLARY_GRAPH_URL=url, URBANLOC_MAPILLARY_TILES_URL=url)
            yield server.pid
        finally:
            server.terminate()


def run(folder: Path, name: str, *arguments: object, server: int | None = None, memory: bool = True) -> dict:
    """Runs a command, unless it has ended well before, and returns its time, its peak memory and its report."""
    path = folder / f"{name}.json"
    state = json.loads(path.read_text()) if path.exists() else {"seconds": 0, "cpu_seconds": 0, "peak_mb": 0}
    if "report" not in state:
        print(f"{time.strftime('%X')} {folder.name}: {name}", file=sys.stderr)
        try:
            with measured(memory, apart_from=server) as usage:
                command = [sys.executable, "-m", "urbanloc", *map(str, arguments), "--json"]
                state["report"] = json.loads(subprocess.check_output(command))
        finally:
            state |= {key: state[key] + getattr(usage, key) for key in ("seconds", "cpu_seconds")}
            path.write_text(json.dumps(state | {"peak_mb": max(state["peak_mb"], usage.peak_mb)}))
    return json.loads(path.read_text())


def prepare(workspace: Workspace, folder: Path, images: int) -> None:
    city = RepeatedCity(RESULTS, images)
    workspace.add_region("city", bbox=city.bbox, crs=CRS)
    city.register(images // 5).to_csv(folder / "register.csv", index=False)


def measure(images: int) -> dict:
    folder = RESULTS / f"million-{images}"
    if "--fresh" in sys.argv:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(URBANLOC_HOME=str(folder / "home"), URBANLOC_IDLE_SECONDS="1")
    with Workspace() as workspace:
        if not (folder / "register.csv").exists():
            prepare(workspace, folder, images)
        with served(images) as server:
            steps = {"images": run(folder, "images", "ingest", "mapillary", "city", "--no-images", server=server)}
        steps["register"] = run(folder, "register", "ingest", "assets", "city", folder / "register.csv")
        steps["build"] = run(folder, "build", "build", "city")
        # As a region would be by its next refresh. This also keeps autovacuum from running during the measurement.
        workspace._session.stores.db.connection.execute("vacuum analyze")
        with served(images, "new"):
            steps["refresh"] = run(folder, "refresh", "refresh", "city", memory=False)
        counts = workspace._session.stores.db.connection.execute(COUNTS).fetchone()._asdict()
    assert counts["images"] == images + NEW_IMAGES, counts
    time.sleep(2.5)  # For the server to stop.
    if "--keep" not in sys.argv:
        shutil.rmtree(folder, ignore_errors=True)
    return steps | {"counts": counts}


def first_build(images: int, result: dict) -> dict:
    steps = [result[name] for name in ("images", "register", "build")]
    return {
        "Images": f"{images:,}",
        "Objects": f"{result['counts']['objects']:,}",
        "Ingest, s": steps[0]["seconds"] + steps[1]["seconds"],
        "Build, s": steps[2]["seconds"],
        "Both, ms an image": 1000 * sum(each["seconds"] for each in steps) / images,
        "Peak memory, MB": max(each["peak_mb"] for each in steps),
    }


def refresh(images: int, result: dict) -> dict:
    built = result["refresh"]["report"]["built"]
    planning = sum(stage["planning_seconds"] for stage in built["stages"])
    return {
        "Images": f"{images:,}",
        "Whole command, s": result["refresh"]["seconds"],
        "Planning, s": built["planning_seconds"],
        "Computing, s": sum(stage["seconds"] for stage in built["stages"]) - planning,
        "Publishing, s": built["publishing_seconds"],
    }


if __name__ == "__main__":
    sizes = [int(word) for word in sys.argv[1:] if word.isdigit()] or [100_000, 1_000_000]
    results = {images: step(f"million-{images}", lambda images=images: measure(images)) for images in sizes}
    print_table("The first build", [first_build(*item) for item in results.items()])
    print_table(f"A refresh that finds {NEW_IMAGES} new images", [refresh(*item) for item in results.items()])
