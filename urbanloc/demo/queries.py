"""Photos that the map has not seen, from a drone and from the pavement: written, localized and scored."""

from pathlib import Path

from urbanloc.demo.flights import write_flight
from urbanloc.demo.score import PoseScore, score_poses
from urbanloc.demo.town import Town
from urbanloc.demo.walks import walk, write_walk
from urbanloc.platform.api.region import Region

QUERIES = {"street": "walk", "ortho": "flight", "lod": "flight"}
"""The folder that each method is given."""


def write_queries(folder: Path, town: Town, count: int) -> None:
    write_flight(folder, town, count)
    write_walk(folder / "walk", folder / "truth" / "walk.csv", town, walk(town, count))


def score_method(region: Region, folder: Path, method: str) -> PoseScore:
    """Only `lod` is told roughly where the photos were taken."""
    found = region.localize(folder / QUERIES[method], method=method, ignore_gps=method != "lod")
    return score_poses(found, folder / "truth" / f"{QUERIES[method]}.csv")
