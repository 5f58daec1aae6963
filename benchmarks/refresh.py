"""A refresh with nothing new, through the command, for generated sources of every kind on a disk and on S3."""

import os
import subprocess
import sys
import time

from benchmarks.harness import print_table, scratch_workspace, step
from tests.ingest.mapillary.service import BBOX, TOKEN, Service
from tests.ingest.photos.make import save
from tests.ingest.sources.make import LAT, LON, ingest, write_sources
from tests.s3 import S3Server
from urbanloc.ingest.listing import list_location

PHOTOS = 20_000 if "--full" in sys.argv else 1000


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def timed(region, title):
    command = [sys.executable, "-m", "urbanloc", "source", "refresh", region.name]
    files = [s["location"] for s in region.sources() if "/" in s["location"] and not s["folder_id"]]
    runs = sorted(seconds(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(3))
    listing = {"of which listing": seconds(lambda: list(map(list_location, files)))} if files else {}
    return {"sources": title, "seconds, median of 3": runs[1]} | listing


def measure():
    with scratch_workspace() as (workspace, folder):
        (server := S3Server(folder / "s3")).start(wait=False)
        service = Service()
        try:
            os.environ.update(server.environment, MAPILLARY_TOKEN=TOKEN)
            os.environ.update(URBANLOC_MAPILLARY_GRAPH_URL=service.url, URBANLOC_MAPILLARY_TILES_URL=service.url)
            root = write_sources(folder / "sources")
            for number in range(PHOTOS):
                save(root / f"photos/{number // 500}/{number}.jpg", at=(LON + number * 1e-7, LAT), size=(16, 16))
            ingest(on_disk := workspace.region("disk"), root)
            server.wait()
            ingest(on_s3 := workspace.region("s3"), server.upload(root))
            for _ in range(100):
                service.add()
            (remote := workspace.add_region("mapillary", bbox=BBOX)).ingest_mapillary(images=False)
            remote.ingest_assets(mapillary=True)
            return [
                timed(on_disk, f"seven kinds with {PHOTOS:,} photos, on a disk"),
                timed(on_s3, "the same on S3 (SeaweedFS on loopback)"),
                timed(remote, "100 images and the map features of a stand-in for Mapillary"),
            ]
        finally:
            server.stop()
            service.close()


if __name__ == "__main__":
    print_table("A refresh with nothing new (generated)", step(f"refresh-{PHOTOS}", measure))
