"""Street localization beside an hloc-style baseline: `python -m benchmarks.street [PART]...`.

The parts are recall, accuracy, town, index, storage and speed. Only `speed` needs a quiet machine.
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
WITHIN_M, WITHIN_DEG = 0.25, 2
WRONG_M = 8.0
"""Gardens Point's truth is good to about 6 m."""
CORES = threads.count()
_BLOBS = """
    select stage, stored.blob from unit
    join result on result.id = unit.result_id
    left join street_tile on street_tile.result_id = result.id
    cross join unnest(array[result.blob, street_tile.blob]) as stored (blob)
    where unit.region_id = %s and stored.blob is not null
"""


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
        pose, started = None, time.perf_counter()
        with suppress(Refusal):
            pose = localize(query)
        row = {"name": query.name, "s": time.perf_counter() - started}
        if pose:
            row |= {"sigma_m": np.sqrt(np.trace(pose.covariance[3:, 3:]))}
            row |= site.errors(pose, true[query.name]) if true else {"m": np.inf}
        rows.append(row)
    return rows[1:]


def measured(name: str, site, run: tuple, method: str) -> pd.DataFrame:
    """`run` is the folder and the truth of a set of photos. `site` is called only if they are to be measured."""
    key = f"street-{name}-{method}".replace(" ", "-")
    rows = step(key, lambda: outcomes(site(), METHODS[method], *run))
    return pd.DataFrame(rows).reindex(columns=["m", "deg", "absolute_m", "sigma_m"])


def counted(name: str, site, run: tuple, methods=METHODS) -> dict:
    errors = {method: measured(name, site, run, method).m for method in methods}
    cells = {method: f"{(each <= WRONG_M).sum()}/{(each > WRONG_M).sum()}" for method, each in errors.items()}
    return {"photos": name, "count": len(errors["urbanloc"]), **cells}


def campus_runs() -> dict:
    folder = data("street/gardens-point")
    return {light: (folder / light, pd.read_csv(folder / "truth_places.csv")) for light in ("day", "night")}


def kitti_run(name: str) -> tuple:
    return data(f"street/{name}/queries"), pd.read_csv(data(f"street/{name}/truth_queries.csv"))


def recall(workspace) -> None:
    runs = {f"gardens-point {light}": run for light, run in campus_runs().items()}
    runs |= {"another town": (data("street/lund"), None)}
    site = cache(partial(street_maps.gardens_point, workspace))
    print_table("Right/wrong answers", [counted(name, site, run) for name, run in runs.items()])


def accuracy(workspace) -> None:
    def answers(name, method):
        return measured(name, partial(street_maps.kitti, workspace, name), kitti_run(name), method)

    table = []
    for method in METHODS:
        rows = pd.concat(answers(name, method) for name in ("kitti-00", "kitti-06"))
        count, ratios = ((rows.m <= WITHIN_M) & (rows.deg <= WITHIN_DEG)).sum(), rows.absolute_m / rows.sigma_m
        row = {"method": method, f"within {WITHIN_M} m, {WITHIN_DEG}°": f"{count}/{len(rows)}"}
        row |= {"median m": rows.m.median()} | ({"median error/sigma": ratios.median()} if ratios.notna().any() else {})
        table.append(row)
    print_table("Accuracy on KITTI", table)


def town(workspace) -> None:
    runs = {"walk": walked(TOWN, range(50))[1:], "another generated town": (walked(OTHER_TOWN, range(19))[1], None)}
    site = cache(partial(street_maps.mapped_town, workspace, TOWN, has_rtk=True))
    print_table("Right/wrong answers in a generated town", [counted(name, site, run) for name, run in runs.items()])


def crowded_campus(workspace) -> Site:
    return street_maps.crowded(street_maps.gardens_point(workspace), street_maps.kitti(workspace, "kitti-00"), CROWD)


def index(workspace) -> None:
    site, runs = cache(partial(crowded_campus, workspace)), campus_runs()
    table = [counted(f"crowded {light}", site, run, ["urbanloc"]) for light, run in runs.items()]
    print_table(f"Gardens Point among {CROWD} other tiles, searched through the index", table)


def storage(workspace) -> None:
    def measure():
        site = street_maps.kitti(workspace, "kitti-00")
        blobs = site.stores.db.connection.execute(_BLOBS, [site.record.id]).fetchall()
        sizes = pd.Series([len(site.stores.blobs.get(key)) for _, key in blobs], [stage for stage, _ in blobs])
        return (sizes.groupby(level=0).sum() / 1000 / len(sizes["patches"])).to_dict()

    sizes = step("street-storage", measure)
    street_kb = sizes.pop("patches") + sizes.pop("instances")
    print_table("Stored kB for each kitti-00 photo", [{"street map": street_kb, "SfM": sum(sizes.values())}])


def speed(workspace) -> None:
    def measure(site, method, folder):
        return np.mean([row["s"] for row in outcomes(site(workspace), method, folder, None)])

    threads.limit(CORES)
    walk, drive = cache(street_maps.gardens_point), cache(partial(street_maps.kitti, name="kitti-00"))
    runs = {f"gardens-point {light}": (walk, folder) for light, (folder, _) in campus_runs().items()}
    runs |= {"kitti-00": (drive, kitti_run("kitti-00")[0]), "refused": (walk, data("street/lund"))}
    table = []
    for number, (name, (site, folder)) in enumerate(runs.items()):
        seconds = {
            label: step(f"street-speed-{number}-{label}", partial(measure, site, method, folder))
            for label, method in METHODS.items()
        }
        table.append({"photos": name, **seconds})
    print_table(f"Mean seconds a photo, warm, on {CORES} cores", table)


PARTS = {part.__name__: part for part in (recall, accuracy, town, index, storage, speed)}

if __name__ == "__main__":
    threads.limit(1)
    with street_maps.kept_workspace() as kept:
        for name in [argument for argument in sys.argv[1:] if argument in PARTS] or PARTS:
            PARTS[name](kept)
