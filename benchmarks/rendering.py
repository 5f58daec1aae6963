"""800 x 600 views of a real DSM and a real city model, against Embree on the same cores. `--gpu` adds CUDA.

Embree has the easier job: it is handed finished rays, and returns depth without colour.
"""

import multiprocessing
import sys
import time

import numpy as np
import rasterio
from scipy.ndimage import maximum_filter

from benchmarks.embree import Embree, agreement, rotation, surface_triangles, world_rays
from benchmarks.harness import data, print_table, step
from urbanloc.ingest.buildings.cityjson import read_cityjson
from urbanloc.ingest.buildings.solids import triangulate
from urbanloc.vision import threads
from urbanloc.vision.camera import Camera
from urbanloc.vision.render import Mesh, Patch, Renderer

CAMERA = Camera.from_colmap("SIMPLE_PINHOLE", [700, 400, 300], 800, 600)
ATTITUDES = {"nadir, 150 m": (-90, 150), "nadir, 500 m": (-90, 500), "45 degrees, 120 m": (-45, 120)}
ATTITUDES |= {"15 degrees, 50 m": (-15, 50), "street": (0, 2)}
VIEWS, GPU_VIEWS = 8, 1000


def surface():
    """With an orthophoto of noise at 25 cm, since the DSM comes with none. Cameras stand over open ground."""
    with rasterio.open(data("formats/raster/dom1_32_356_5699_1_nw_2020.tif")) as file:
        heights = Patch(file.read(1), file.bounds.left, file.bounds.top, file.res[0])
    colors = np.random.default_rng(0).integers(0, 256, (4000, 4000, 4), np.uint8) | np.uint8([0, 0, 0, 255])
    middle = maximum_filter(heights.values, 9)[350:650, 350:650]
    rows, columns = 350 + np.argwhere(middle < np.percentile(middle, 20)).T
    spots = np.column_stack([heights.west + columns + 0.3, heights.north - rows - 0.4, heights.values[rows, columns]])
    return {"heights": heights, "ortho": heights._replace(values=colors, cell=0.25)}, surface_triangles(heights), spots


def city_model():
    buildings = read_cityjson(lambda: data("aerial/uavd4l/buildings.city.json").open("rb"))
    solids = [triangulate(building.shapes[0].faces).triangles for building in buildings]
    mesh = Mesh(np.concatenate(solids), np.repeat(np.arange(1, len(solids) + 1), list(map(len, solids))))
    return {"mesh": mesh}, mesh.triangles, np.array([solid.min(axis=(0, 1)) - (8, 8, 0) for solid in solids])


def poses(spots, pitch, height, count):
    random = np.random.default_rng(0)
    turns = np.array([rotation(heading, pitch) for heading in random.uniform(0, 360, count)])
    return turns, random.choice(spots, count) + np.array([0, 0, height])


def seconds(work):
    """The best of three, after one to warm up."""
    times = []
    for _ in range(4):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times[1:])


def embree_rate(embree, turns, centers):
    """Views a second. Each core gets a process that casts all the views."""
    rays = [world_rays(CAMERA, turn).reshape(-1, 3).astype(np.float32) for turn in turns]
    origins = [np.tile(np.float32(center - embree.origin), (len(rays[0]), 1)) for center in centers]
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def cast():
        results.put(
            seconds(lambda: [embree.scene.run(*pair, query="DISTANCE") for pair in zip(origins, rays, strict=True)])
        )

    processes = [context.Process(target=cast) for _ in range(threads.count())]
    for process in processes:
        process.start()
    return sum(len(turns) / results.get() for _ in processes)


def our_rate(renderer, turns, centers):
    return len(turns) / seconds(lambda: renderer.render(CAMERA, turns, centers, ["color", "depth"]))


def compare(scene, triangles, spots):
    """Yield each view's rates, and the share of its depths that are within 5 cm of Embree's."""
    ours, embree = Renderer(**scene, device="cpu"), Embree(triangles)
    for attitude in ATTITUDES.values():
        turns, centers = poses(spots, *attitude, VIEWS)
        expected = np.array([embree.cast(CAMERA, *pose)[0] for pose in zip(turns[:4], centers, strict=False)])
        rate, depth = our_rate(ours, turns, centers), ours.render(CAMERA, turns[:4], centers[:4], ["depth"]).depth
        row = {"views/s": rate, "times Embree": rate / embree_rate(embree, turns, centers)}
        if "--gpu" in sys.argv:
            row["GPU views/s"] = our_rate(Renderer(**scene, device="cuda"), *poses(spots, *attitude, GPU_VIEWS))
        yield row, agreement(depth, expected, 0.05)


def measure():
    scenes = {"DSM": list(compare(*surface())), "city": list(compare(*city_model()))}
    return [
        {"view": view}
        | {f"{scene} {name}": value for scene, rows in scenes.items() for name, value in rows[index][0].items()}
        | {"depths within 5 cm": f"{min(rows[index][1] for rows in scenes.values()):.3%}"}
        for index, view in enumerate(ATTITUDES)
    ]


if __name__ == "__main__":
    print_table("Rendering", step(f"rendering{'-gpu' * ('--gpu' in sys.argv)}", measure))
