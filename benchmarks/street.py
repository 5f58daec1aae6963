"""Street localization beside an hloc-style baseline: `python -m benchmarks.street [PART]...`.

The parts are campus, kitti, town, index and speed. Only `speed` needs a quiet machine.
The first run builds the maps, which are kept.
"""

import sys
import time
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pandas as pd

from benchmarks import street_maps
from benchmarks.harness import data, print_table, step
from benchmarks.hloc import Hloc
from benchmarks.street_maps import Site, walked
from urbanloc.demo.town import Town
from urbanloc.jobs.localize.methods import street
from urbanloc.vision import threads
from urbanloc.vision.locating import Refusal

TOWN, OTHER_TOWN = Town(104, 1), Town(106, 1)
CROWD = 300
"""So many tiles are added to a map, so that the index must find its own."""
WITHIN = ((0.25, 2), (0.5, 5))
WRONG_M = 8.0
"""Gardens Point's truth is good to about 6 m."""
CORES = threads.count()


def ours(site: Site):
    return street.load(site.stores, site.record, False, street.published(site.stores, site.record, False))


@cache
def baseline(site: Site):
    return Hloc(site.stores, site.record)


METHODS = {"urbanloc": ours, "baseline": baseline}


def outcomes(site: Site, method, folder, truth: pd.DataFrame | None) -> list[dict]:
    """From the file's bytes to the pose. The first photo is asked twice, so that the models and tiles are warm."""
    rows, true, localize, queries = (
        [],
        {} if truth is None else site.poses(truth),
        method(site),
        [*site.queries(folder)],
    )
    for query in (queries[0], *queries):
        row, started, cpu = {"name": query.name, "answered": False}, time.perf_counter(), time.process_time()
        pose = None
        with suppress(Refusal):
            pose = localize(query)
        row |= {"s": time.perf_counter() - started, "cpu_s": time.process_time() - cpu}
        if pose:
            row |= {"answered": True, "sigma_m": np.sqrt(np.trace(pose.covariance[3:, 3:]))}
            row |= site.errors(pose, true[query.name]) if true else {"m": np.inf}
        rows.append(row)
    return rows[1:]


def summary(rows: list[dict]) -> dict:
    table = pd.DataFrame(rows).reindex(columns=["answered", "m", "deg", "absolute_m", "sigma_m", "cpu_s"])
    answers = table[table.answered]
    figures = {"queries": len(table), "right": (answers.m <= WRONG_M).sum(), "wrong": (answers.m > WRONG_M).sum()}
    figures["CPU s"] = table.cpu_s.mean()
    if answers.deg.notna().any():
        figures |= {f"{m} m, {deg}°": ((answers.m <= m) & (answers.deg <= deg)).sum() for m, deg in WITHIN}
        figures["median m"] = answers.m.median()
    if len(ratios := (answers.absolute_m / answers.sigma_m).dropna()):
        figures |= {"within 2 sigma %": 100 * (ratios <= 2).mean(), "error / sigma": ratios.median()}
    return figures


def compared(name: str, site, runs: dict, methods=METHODS) -> list[dict]:
    """`runs` gives the folder and the truth of each set of photos. `site` is called only if one is to be measured."""

    def measure(method, folder, truth):
        return outcomes(site(), method, folder, truth)

    return [
        {"map": name, "photos": photos, "method": label}
        | summary(step(f"street-{name}-{photos}-{label}".replace(" ", "-"), partial(measure, method, *run)))
        for photos, run in runs.items()
        for label, method in methods.items()
    ]


def campus_runs() -> dict:
    folder = data("street/gardens-point")
    return {light: (folder / light, pd.read_csv(folder / "truth_places.csv")) for light in ("day", "night")}


def kitti_run(name: str) -> tuple:
    return data(f"street/{name}/queries"), pd.read_csv(data(f"street/{name}/truth_queries.csv"))


def campus(workspace) -> None:
    runs = campus_runs() | {"elsewhere (lund)": (data("street/lund"), None)}
    site = cache(partial(street_maps.gardens_point, workspace))
    print_table("Real photos of a walk, with no prior", compared("gardens-point", site, runs))


def kitti(workspace) -> None:
    table = []
    for name in ("kitti-00", "kitti-06"):
        table += compared(name, cache(partial(street_maps.kitti, workspace, name)), {"queries": kitti_run(name)})
    print_table("Real photos of a drive, with no prior", table)


def town(workspace) -> None:
    runs = {"walk": walked(TOWN, range(50))[1:], "another town": (walked(OTHER_TOWN, range(19))[1], None)}
    site = cache(partial(street_maps.mapped_town, workspace, TOWN, has_rtk=True))
    print_table("Generated town, from the pavement, half by night, with no prior", compared("town", site, runs))


def crowded_campus(workspace) -> Site:
    return street_maps.crowded(street_maps.gardens_point(workspace), street_maps.kitti(workspace, "kitti-00"), CROWD)


def index(workspace) -> None:
    site, name = cache(partial(crowded_campus, workspace)), f"gardens-point among {CROWD} tiles"
    print_table("Real photos, found by the index", compared(name, site, campus_runs(), {"urbanloc": ours}))


def speed(workspace) -> None:
    def measure(site, method, folder):
        seconds = [row["s"] for row in outcomes(site(workspace), method, folder, None)]
        return {"mean s": np.mean(seconds), "median s": np.median(seconds), "slowest s": max(seconds)}

    threads.limit(CORES)
    walk, drive = cache(street_maps.gardens_point), cache(partial(street_maps.kitti, name="kitti-00"))
    runs = {f"gardens-point, {light}": (walk, folder) for light, (folder, _) in campus_runs().items()}
    runs |= {"kitti-00": (drive, kitti_run("kitti-00")[0]), "refused (lund)": (walk, data("street/lund"))}
    table = [
        {"photos": name, "method": label}
        | step(f"street-speed-{number}-{label}", partial(measure, site, method, folder))
        for number, (name, (site, folder)) in enumerate(runs.items())
        for label, method in METHODS.items()
    ]
    print_table(f"Seconds for a real photo, on {CORES} cores", table)


PARTS = {part.__name__: part for part in (campus, kitti, town, index, speed)}

if __name__ == "__main__":
    threads.limit(1)  # Idle threads would count as CPU time.
    with street_maps.kept_workspace() as kept:
        for name in [argument for argument in sys.argv[1:] if argument in PARTS] or PARTS:
            PARTS[name](kept)
