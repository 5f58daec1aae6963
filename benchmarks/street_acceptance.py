"""Fits the street method's two scores, and reports recall against wrong answers on other sets.

    python -m benchmarks.street_acceptance [fit] [curve]

`fit` prints the constants of urbanloc/vision/street/verification.py. It uses the first stretch of Gardens Point,
kitti-06 and two generated towns. `curve` uses the second stretch, kitti-00 and a third town.
"""

import io
import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFilter

from benchmarks import street_maps
from benchmarks.harness import data, print_table, step
from benchmarks.street_maps import Site, read_photo, walked
from urbanloc.demo.drives import straight_street
from urbanloc.demo.files import TownFiles, write_survey
from urbanloc.demo.town import Town
from urbanloc.vision import threads
from urbanloc.vision.acceptance import Acceptance
from urbanloc.vision.camera import SPHERICAL
from urbanloc.vision.locating import Refusal
from urbanloc.vision.street import localization, search
from urbanloc.vision.street.features import SFM_FEATURES
from urbanloc.vision.street.retrieval import retrieve
from urbanloc.vision.street.verification import OPTIONS, PLACE, WHOLE_VIEW, gather_evidence, support

SECOND_STRETCH = "050.jpg"
WRONG_M, NEARBY_M = 8.0, 50.0
"""Gardens Point's truth is good to about 6 m."""
EXACT_WRONG_M = 2.0
"""Where the true poses of the references are known."""
POSTER_SHARES = (0.15, 0.3, 0.4, 0.45, 0.49)
REAL_WEIGHT, WRONG_PLACE_WEIGHT, POSTER_WEIGHT = 3, 3, 2
"""A generated photo's right pose counts once. Real photos are scarce, and a wrong answer is worse than a refusal."""
WIDE_LENS_ONE_IN = 25
"""No true photo here has a far wider lens than was guessed, as an action camera has, so some are treated as such."""
THRESHOLDS = (0.03, 0.5, 0.9)


class Case(NamedTuple):
    kind: str
    """One of mapped, elsewhere and poster."""
    site: Site
    queries: list
    truth: pd.DataFrame | None = None
    """With the kind `elsewhere`, the tiles around the truth are taken off the map."""


class Without(NamedTuple):
    site: Site
    center: np.ndarray

    def shortlist(self, photo, area):
        whole = self.site.map.shortlist(photo, area)
        gaps = (np.linalg.norm(tile.recognizer.centers - self.center, axis=1).min() for tile in whole.tiles)
        return whole._replace(tiles=[tile for tile, gap in zip(whole.tiles, gaps, strict=True) if gap > NEARBY_M])


def with_poster(mapped, elsewhere, share: float, is_shrunk: bool, random):
    """Pastes a photo of the mapped place into one of another: a part at its own scale and place, or all of it.

    Half are cut askew, with soft edges, so that the scores cannot rely on a perfect outline.
    """
    source = Image.open(io.BytesIO(mapped.data)).convert("RGB")
    photo = Image.open(io.BytesIO(elsewhere.data)).convert("RGB").resize(source.size)
    across = math.sqrt(share) * (1 if is_shrunk else random.uniform(0.8, 1.35))
    size = (np.array([across, share / across]) * source.size).astype(int)
    spare = source.size - size
    corner = spare // 2 if is_shrunk else (spare * random.uniform(0, (1, 0.6))).astype(int)
    box = (*corner.tolist(), *(corner + size).tolist())
    mask, blur = Image.new("L", size.tolist()), random.choice([0, 1])
    corners = np.abs([(0, 0), (1, 0), (1, 1), (0, 1)] - blur * random.uniform(0, 0.05, (4, 2))) * size
    ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), 255)
    poster = source.resize(size.tolist()) if is_shrunk else source.crop(box)
    photo.paste(poster, box, mask.filter(ImageFilter.GaussianBlur(int(blur))))
    photo.save(file := io.BytesIO(), "JPEG", quality=95)
    return replace(mapped, data=file.getvalue())


def mirrored(query):
    Image.open(io.BytesIO(query.data)).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(file := io.BytesIO(), "PNG")
    return replace(query, data=file.getvalue())


def posters(mapped: list, elsewhere: list, count: int) -> list:
    random = np.random.default_rng(0)
    flat = [cycle(each for each in queries if each.camera.projection != SPHERICAL) for queries in (mapped, elsewhere)]
    choices = zip(*flat, cycle(POSTER_SHARES), cycle((False, False, True)))
    return [with_poster(*choice, random) for choice in islice(choices, count)]


def cases(workspace, is_fitted: bool) -> Iterator[tuple[str, Case]]:
    campus, folder = street_maps.gardens_point(workspace), data("street/gardens-point")
    truth, lund = pd.read_csv(folder / "truth_places.csv"), list(campus.queries(data("street/lund")))[is_fitted::2]
    day, night = (
        [query for query in campus.queries(folder / light) if (query.name < SECOND_STRETCH) == is_fitted]
        for light in ("day", "night")
    )
    yield "real day", Case("mapped", campus, day, truth)
    yield "real night", Case("mapped", campus, night, truth)
    yield "real other stretch", Case("elsewhere", campus, day[::4] + night[::4], truth)
    yield "real campus posters", Case("poster", campus, posters(day, lund, 20) + posters(night[::2], lund, 5))
    name = "kitti-06" if is_fitted else "kitti-00"
    road = street_maps.kitti(workspace, name)
    drive = list(road.queries(data(f"street/{name}/queries")))
    yield "real drive", Case("mapped", road, drive, pd.read_csv(data(f"street/{name}/truth_queries.csv")))
    yield "real other town", Case("elsewhere", road, lund[::2])
    yield "real road posters", Case("poster", road, posters(drive, lund, 15))
    for seed in (101, 104) if is_fitted else (111,):
        yield from ((f"generated {name} {seed}", case) for name, case in generated_cases(workspace, Town(seed, 1)))


def generated_cases(workspace, town: Town) -> Iterator[tuple[str, Case]]:
    site, (_, folder, truth) = street_maps.mapped_town(workspace, town, has_rtk=True), walked(town, range(50))
    walk, other = list(site.queries(folder)), list(site.queries(walked(Town(town.seed + 2, 1), range(19))[1]))
    yield "walk", Case("mapped", site, walk, truth)
    yield "other town", Case("elsewhere", site, other)
    yield "posters", Case("poster", site, posters(walk[::2], other, 25))
    references = list(site.queries(folder.with_name("photos")))[::3]
    unknown = [replace(each, camera_source="guess") if number % 2 else each for number, each in enumerate(references)]
    yield "posters of references", Case("poster", site, posters(unknown, other, 20))
    if not (twin := TownFiles(folder.with_name("same-streets"))).photos.exists():
        write_survey(
            folder.with_name("same-streets"), alike := Town(town.seed + 4, 1), straight_street(alike, 10, step_m=5)
        )
    yield "town with the same streets", Case("elsewhere", site, list(site.queries(twin.photos)))
    yield "mirror images", Case("elsewhere", site, [mirrored(query) for query in walk[::5]])


def trials(case: Case):
    """Yields each query, the map to ask, and a function from a pose to whether it is right."""
    true = {} if case.truth is None else case.site.poses(case.truth)
    for query in case.queries:
        is_hidden = case.kind == "elsewhere" and true

        def is_right(pose, query=query):
            errors = case.site.errors(pose, true[query.name]) if case.kind == "mapped" else {"m": np.inf}
            return bool(errors["m"] < (EXACT_WRONG_M if "deg" in errors else WRONG_M))

        yield query, Without(case.site, true[query.name][0]) if is_hidden else case.site.map, is_right


def registrations(case: Case):
    """Yields the poses of every step of the search, whatever the scores of today say, and whether each is right."""
    count = 3 if case.kind == "elsewhere" else 1
    for number, (query, street_map, is_right) in enumerate(trials(case)):
        photo = read_photo(query)
        shortlist = street_map.shortlist(photo, None)
        retrieval = retrieve(photo.layout, photo.patches, shortlist, None)
        found, both = list(islice(search.poses_by_neighbours(photo, retrieval), 3)), photo.with_sfm_features()
        found = sorted(found, key=support, reverse=True)[:count]
        again = [each for best in found[:1] for each in search.refine_again(both, best, shortlist.tiles)]
        again += islice(search.poses_by_neighbours(both, retrieval), count)
        found += sorted(again, key=support, reverse=True)[:count]
        if case.kind == "elsewhere":
            found += islice(search.poses_by_lighterglue(both, retrieval), 1)
        if number % 2:  # As where XFeat's weights cannot be had.
            alone = replace(both, features={SFM_FEATURES: both.features[SFM_FEATURES]})
            found += islice(search.poses_by_neighbours(alone, retrieval), count)
        yield from ((each, is_right(each.estimate)) for each in found)


def fit(workspace) -> None:
    def measure(case):
        return [(gather_evidence(each), is_right) for each, is_right in registrations(case)]

    place, view, is_wide = [], [], cycle([True] + [False] * (WIDE_LENS_ONE_IN - 1))
    for name, case in cases(workspace, is_fitted=True):
        for evidence, is_right in step(f"street-samples-{name}".replace(" ", "-"), partial(measure, case)):
            count = REAL_WEIGHT if name.startswith("real") else 1
            # The real walk's poses that are too far off are at the right place, and its truth is rough.
            if case.kind != "poster" and (is_right or name not in ("real day", "real night")):
                sample = {key: evidence[key] for key in PLACE.weights}
                place += [(sample, is_right)] * (count if is_right else WRONG_PLACE_WEIGHT)
            if is_right or case.kind == "poster":
                sample = {key: evidence[key] for key in WHOLE_VIEW.weights}
                if is_right and next(is_wide):
                    sample["log_zoom"] = OPTIONS.min_log_zoom
                view += [(sample, is_right)] * (count if is_right else POSTER_WEIGHT)
    for name, samples in (("PLACE", place), ("WHOLE_VIEW", view)):
        print(name, "=", Acceptance.fit(*zip(*samples, strict=True), penalty=1.0))


def curve(workspace) -> None:
    def measure(case):
        """For each photo, the score of its pose unless that is ambiguous or vague, and whether it is right."""
        rows = []
        for query, street_map, is_right in trials(case):
            rows.append((0.0, False))
            with suppress(Refusal):
                found = localization.find_hypotheses(street_map, read_photo(query), query.prior)
                rows[-1] = found and found[0].probability, is_right(localization.accept(found, 0).estimate)
        return rows

    groups = defaultdict(list)
    for name, case in cases(workspace, is_fitted=False):
        label = name.rstrip("0123456789 ") if case.kind == "mapped" else f"{name.split()[0]} {case.kind}"
        groups[label] += step(f"street-curve-{name}".replace(" ", "-"), partial(measure, case))
    table = []
    for label, rows in groups.items():
        scores, right = np.array(rows).T
        accepted = {f"{least}": right[scores >= least] for least in THRESHOLDS}
        cells = {least: f"{each.sum():.0f}/{(1 - each).sum():.0f}" for least, each in accepted.items()}
        table.append({"photos": label, "count": len(scores), **cells})
    print_table("Right/wrong answers, by the least score accepted", table)


if __name__ == "__main__":
    threads.limit(1)
    with street_maps.kept_workspace() as kept:
        for part in [part for part in (fit, curve) if part.__name__ in sys.argv] or [curve]:
            part(kept)
