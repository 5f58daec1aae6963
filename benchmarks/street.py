"""Street localization beside an hloc-style baseline: `python -m benchmarks.street [PART]...`.

The parts are real, town, ids, ablation, index, posters and speed. Only `speed` needs a quiet machine.
The first run builds the maps, which are kept.
"""

import io
import math
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice, permutations
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks import street_maps
from benchmarks.harness import data, print_table, step
from benchmarks.hloc import float_match
from benchmarks.street_maps import Site, walked
from urbanloc.demo.town import BUILDING, Town
from urbanloc.demo.walks import view_of
from urbanloc.jobs.localize import street_map
from urbanloc.jobs.localize.methods import street
from urbanloc.jobs.settings import RegionSettings
from urbanloc.vision import threads
from urbanloc.vision.camera import SPHERICAL
from urbanloc.vision.locating import Refusal
from urbanloc.vision.models.backbone import backbone
from urbanloc.vision.street.locate import find, locate, pose_of
from urbanloc.vision.street.patches import Layout, describe
from urbanloc.vision.street.recognition import Area, Recognition
from urbanloc.vision.street.search import Search

SEED = 102
TOWN, HAMLET = Town(SEED, (4, 3)), Town(SEED + 1, 1)
"""The town has twelve times the hamlet's streets."""
NEIGHBOUR = Town(SEED - 1, 2)
"""The town of development, whose tiles crowd the other's."""
QUERIES, ABLATED, TIMED, AT_ONCE = 600, 100, 40, 50
FEW_TILES, CROWD = 4, 300
POSTERS, POSTER_SHARES = 12, (0.05, 0.13, 0.2, 0.3)
WITHIN = ((0.25, 2), (0.5, 5), (5, 10))
SETTINGS, CORES = RegionSettings(), threads.count()


class RetrievalAlone(Search):
    def attempts(self):
        return self.by_retrieval()


class Unranked(Search):
    def ranked(self):
        candidates = list(super().ranked())
        return (candidates[index] for index in np.random.default_rng(0).permutation(len(candidates)))


class FirstShortlist(NamedTuple):
    """A small map is then searched whole, and the index never makes up for what an ablation lacks."""

    whole: street_map.StreetMap

    def shortlists(self, area, descriptors):
        return islice(self.whole.shortlists(area, descriptors), 1)


ABLATIONS = {
    "urbanloc, without the index": Search,
    "buildings in random order": Unranked,
    "global retrieval alone": RetrievalAlone,
}


def ours(site: Site, query, photo):
    return locate(site.map, photo, query.prior)


def ablated(search, site: Site, query, photo):
    return pose_of(find(FirstShortlist(site.map), photo, query.prior, search))


def baseline(site: Site, query, photo):
    rgb, camera = street.read_pixels(query, SETTINGS)
    return site.hloc(rgb, camera, query.camera_source, photo.patches, photo.budget)


def outcomes(site: Site, queries, truth: pd.DataFrame | None, methods) -> list[dict]:
    rows, true = [], {} if truth is None else site.poses(truth)
    for query in queries:
        photo = street.read_photo(query, SETTINGS)
        for method, localize in methods.items():
            row, started = {"name": query.name, "method": method, "answered": False}, time.process_time()
            try:
                pose = localize(site, query, photo)
            except Refusal as refusal:
                row["reason"] = str(refusal)
            else:
                row |= {"answered": True, **(site.errors(pose, true[query.name]) if true else {})}
            rows.append(row | {"cpu_s": time.process_time() - started})
    return rows


def summary(rows: pd.DataFrame) -> dict:
    rows = rows.reindex(columns=["answered", "m", "deg", "absolute_m", "sigma_m"])
    answers = rows[rows.answered]
    figures = {"queries": len(rows), "answered": len(answers)}
    if answers.m.isna().all():
        return figures
    figures |= {f"{m} m, {deg}° %": 100 * ((rows.m <= m) & (rows.deg <= deg)).mean() for m, deg in WITHIN}
    figures |= {"over 5 m": int((answers.m > 5).sum()), "median m": answers.m.median()}
    if answers.sigma_m.notna().all():
        ratios = answers.absolute_m / answers.sigma_m
        figures |= {"within 2 sigma %": 100 * (ratios <= 2).mean(), "error / sigma": ratios.median()}
    return figures


def real(workspace) -> None:
    table, methods = [], {"urbanloc": ours, "baseline": baseline}

    def measure(name, every, asked):
        site, folder = street_maps.kitti(workspace, name, every), data(f"street/{asked}")
        truth = pd.read_csv(folder / "truth_queries.csv") if asked == name else None
        return outcomes(site, site.queries(folder if asked == "lund" else folder / "queries"), truth, methods)

    runs = [("kitti-00", 1, asked) for asked in ("kitti-00", "kitti-06", "lund")]
    runs += [("kitti-06", 1, asked) for asked in ("kitti-06", "kitti-00", "lund")]
    for name, every, asked in (*runs, ("kitti-00", 3, "kitti-00"), ("kitti-06", 3, "kitti-06")):
        rows = pd.DataFrame(step(f"street-{name}-{every}-{asked}", partial(measure, name, every, asked)))
        title = {"map": name if every == 1 else f"{name}, 1 frame in {every}", "photos": asked}
        table += [title | {"method": method} | summary(rows[rows.method == method]) for method in methods]
    print_table("Real photos, with no prior", table)


def town_rows(workspace, name: str, count: int, methods) -> pd.DataFrame:
    site = cache(lambda: street_maps.mapped_town(workspace, TOWN))

    def measure(numbers):
        _, folder, truth = walked(TOWN, numbers)
        night = dict(zip(truth.name, truth.night, strict=True))
        return [row | {"night": night[row["name"]]} for row in outcomes(site(), site().queries(folder), truth, methods)]

    pieces = (range(start, start + AT_ONCE) for start in range(0, count, AT_ONCE))
    return pd.DataFrame(
        [row for piece in pieces for row in step(f"street-{name}-{SEED}-{piece.start}", partial(measure, piece))]
    )


def town(workspace) -> None:
    rows = town_rows(workspace, "town", QUERIES, {"urbanloc": ours, "baseline": baseline})
    parts = {"all": rows, "day": rows[~rows.night], "night": rows[rows.night]}
    parts |= dict(list(rows.groupby(rows.name.str.split("-").str[0])))
    table = [
        {"photos": title, "method": method} | summary(each)
        for title, part in parts.items()
        for method, each in part.groupby("method", sort=False)
    ]
    print_table("Generated town, from the pavement, with no prior", table)

    def strangers():
        site = street_maps.mapped_town(workspace, TOWN)
        return outcomes(site, site.queries(walked(HAMLET, range(AT_ONCE))[1]), None, {"urbanloc": ours})

    print_table("Photos of another town", [summary(pd.DataFrame(step(f"street-strangers-{SEED}", strangers)))])


def ablation(workspace) -> None:
    rows = town_rows(workspace, "ablation", ABLATED, {name: partial(ablated, each) for name, each in ABLATIONS.items()})
    table = [
        {"search": name} | summary(each) | {"CPU ms of the search": 1000 * each.cpu_s.mean()}
        for name, each in rows.groupby("method", sort=False)
    ]
    print_table("What recognition adds", table)


def city(workspace) -> Site:
    town, neighbour = (street_maps.mapped_town(workspace, each) for each in (TOWN, NEIGHBOUR))
    return street_maps.crowded(town, neighbour, CROWD)


def index(workspace) -> None:
    def held_to_few(site, query, photo):
        with mock.patch.multiple(street_map, MAX_TILES=FEW_TILES, VOTED_TILES=FEW_TILES):
            return ours(site, query, photo)

    def real(name, other):
        site = street_maps.crowded(*(street_maps.kitti(workspace, each, 3) for each in (name, other)), CROWD)
        folder = data(f"street/{name}")
        truth = pd.read_csv(folder / "truth_queries.csv")
        return outcomes(site, site.queries(folder / "queries"), truth, {"urbanloc": ours})

    table = [
        {"map": f"{name}, 1 frame in 3, among {CROWD} tiles made from {other}"}
        | summary(pd.DataFrame(step(f"street-crowded-{name}", partial(real, name, other))))
        for name, other in permutations(("kitti-00", "kitti-06"))
    ]
    print_table("Real photos, found by the index", table)
    large = cache(partial(city, workspace))
    methods = {
        f"the town, held to {FEW_TILES} of its tiles": held_to_few,
        f"the town, among {CROWD} tiles made from another": lambda _, *asked: ours(large(), *asked),
    }
    rows = town_rows(workspace, "index", ABLATED, methods)
    table = [{"map": name} | summary(each) for name, each in rows.groupby("method", sort=False)]
    print_table("Generated photos, found by the index", table)


def posters(workspace) -> None:
    """Part of a photo of the mapped place is pasted, at its own scale and place, into a photo of another."""

    def measure(site, mapped, elsewhere):
        random, answered = np.random.default_rng(0), {}
        mapped, elsewhere = (spaced(site.queries(folder), POSTERS) for folder in (mapped, elsewhere))
        for share in POSTER_SHARES:
            pasted = (with_poster(*pair, share, random) for pair in zip(mapped, elsewhere, strict=True))
            rows = outcomes(site, pasted, None, {"urbanloc": ours})
            answered[f"{share:.0%} of the frame"] = sum(row["answered"] for row in rows)
        return answered

    def real():
        folders = (data(f"street/{name}/queries") for name in ("kitti-00", "kitti-06"))
        return measure(street_maps.kitti(workspace, "kitti-00"), *folders)

    def generated():
        return measure(
            street_maps.mapped_town(workspace, TOWN), *(walked(each, range(AT_ONCE))[1] for each in (TOWN, HAMLET))
        )

    for kind, part in {"Real": real, "Generated": generated}.items():
        print_table(f"{kind} posters that placed a photo, of {POSTERS}", [step(f"street-posters-{kind.lower()}", part)])


def with_poster(mapped, elsewhere, share: float, random):
    source = Image.open(io.BytesIO(mapped.data)).convert("RGB")
    photo = Image.open(io.BytesIO(elsewhere.data)).convert("RGB").resize(source.size)
    side = math.sqrt(share * source.width * source.height)
    width, height = round(side * 1.2), round(side / 1.2)
    left, top = random.integers([source.width - width, (source.height - height) // 2]).tolist()
    photo.paste(source.crop(box := (left, top, left + width, top + height)), box)
    photo.save(file := io.BytesIO(), "JPEG", quality=95)
    return replace(mapped, data=file.getvalue())


def spaced(queries, count: int) -> list:
    """So many that are not panoramas."""
    queries = [query for query in queries if query.camera.projection != SPHERICAL]
    return queries[:: max(len(queries) // count, 1)][:count]


def ids(workspace) -> None:
    def measure():
        site, rows = street_maps.mapped_town(workspace, TOWN), []
        whole = next(site.map.shortlists(Area(), np.zeros((0, 128))))
        listed = site.region.layer("buildings").set_index("uid").id
        true_ids = np.zeros(len(TOWN.boxes) + 9, int)  # The spare entries are for occluders, the ground and the sky.
        boxes = np.flatnonzero(TOWN.boxes[:, 8] == BUILDING)
        true_ids[boxes] = listed[[f"building-{number + 1}" for number in range(len(boxes))]]
        for start in range(0, ABLATED, AT_ONCE):
            shots, folder, _ = walked(TOWN, range(start, start + AT_ONCE))
            for shot in (shot for shot in shots if shot.rig.name != "360"):
                rgb, camera = street.read_pixels(next(site.queries(folder / shot.name)), SETTINGS)
                recognition = Recognition(*patches_of(rgb, camera), whole, Area())
                true = true_ids[view_of(TOWN, shot).boxes[2::4, 2::4]]
                found, first = recognition.ids(*true.shape[::-1]), [each.building for each in recognition.ranked()][:5]
                is_seen = [(true == building).mean() > 0.01 for building in first]
                right = {"all pixels %": (found == true).mean(), "building pixels %": (found == true)[true > 0].mean()}
                right |= {"building or not %": ((found > 0) == (true > 0)).mean()}
                rows.append(
                    {"night": shot.night, **right, "first id seen %": is_seen[0], "one of five %": any(is_seen)}
                )
        return rows

    means = 100 * pd.DataFrame(step(f"street-ids-{SEED}", measure)).groupby("night").mean()
    print_table(
        "Building ids, from the patches alone",
        [{"light": "night" if night else "day", **row} for night, row in means.iterrows()],
    )


def patches_of(rgb, camera):
    layout = Layout.of(camera)
    return layout, describe(backbone(), layout, layout.cut(rgb))


def speed(workspace) -> None:
    """From the file's bytes to the pose, with the models and the tiles warm."""

    def timed(localize, queries):
        seconds = []
        for query in queries:
            started = time.perf_counter()
            with suppress(Refusal):
                localize(query)
            seconds.append(time.perf_counter() - started)
        return {"mean s": np.mean(seconds), "median s": np.median(seconds), "slowest s": max(seconds)}

    def whole_baseline(site, matcher, query):
        rgb, camera = street.read_pixels(query, SETTINGS)
        _, patches = patches_of(rgb, camera)
        return site.hloc(rgb, camera, query.camera_source, patches, SETTINGS.max_keypoints, **matcher)

    def measure(site, folder, with_baseline):
        queries = spaced(site.queries(folder), TIMED)
        methods = {"urbanloc": street.load(site.stores, site.record, False, "sift")}
        timed(methods["urbanloc"], queries)
        if with_baseline:
            methods["baseline"] = partial(whole_baseline, site, {"matcher": float_match})
            methods["baseline, with our int8 matcher"] = partial(whole_baseline, site, {})
            timed(methods["baseline"], queries[:1])
        return [{"method": name} | timed(localize, queries) for name, localize in methods.items()]

    threads.limit(CORES)
    sites = {
        "kitti-00": lambda: (street_maps.kitti(workspace, "kitti-00"), data("street/kitti-00/queries"), True),
        "town": lambda: (street_maps.mapped_town(workspace, TOWN), walked(TOWN, range(AT_ONCE))[1], True),
        "a twelfth of it": lambda: (
            street_maps.mapped_town(workspace, HAMLET),
            walked(HAMLET, range(AT_ONCE))[1],
            False,
        ),
        f"the town among {CROWD} more tiles": lambda: (city(workspace), walked(TOWN, range(AT_ONCE))[1], False),
    }
    table = [
        {"map": name} | row
        for number, (name, site) in enumerate(sites.items())
        for row in step(f"street-speed-{SEED}-{number}", lambda site=site: measure(*site()))
    ]
    print_table(f"Seconds a photo, on {CORES} cores", table)


PARTS = {part.__name__: part for part in (real, town, ids, ablation, index, posters, speed)}

if __name__ == "__main__":
    threads.limit(1)  # Idle threads would count as CPU time.
    with street_maps.kept_workspace() as kept:
        for name in [argument for argument in sys.argv[1:] if argument in PARTS] or PARTS:
            PARTS[name](kept)
