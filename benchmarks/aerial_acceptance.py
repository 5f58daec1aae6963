"""Fits the scores that accept a pose of `--method ortho`, and measures them on sets that they were not fitted on.

Each photo is searched at its true heading alone, where a look-alike is at its most convincing. A pose is right if it
shows the true place. Stop it at any time: the next run goes on from there.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
import rasterio

from benchmarks import aerial, look_alikes
from benchmarks.aerial import CAMERA, Photo
from benchmarks.fengyuan import FOLDER as FENGYUAN
from benchmarks.harness import data, print_table, step
from benchmarks.look_alikes import FOLDER, autzen, other_season, other_town, real
from urbanloc import Workspace
from urbanloc.demo import caster
from urbanloc.demo.town import ORIGIN, Town
from urbanloc.ingest import pixels
from urbanloc.ingest.tags import read_tags
from urbanloc.jobs.localize.methods import ortho
from urbanloc.jobs.localize.reference_map import ReferenceMap
from urbanloc.vision.acceptance import Acceptance
from urbanloc.vision.aerial import alignment, localization, verification
from urbanloc.vision.aerial.rectification import attitude
from urbanloc.vision.camera import Camera
from urbanloc.vision.locating import Prior
from urbanloc.vision.models.backbone import backbone
from urbanloc.vision.pose import Lens

SCORES = {"keypoints": verification.WITH_KEYPOINTS, "patches": verification.WITH_PATCHES}
THRESHOLDS = (0.1, 0.5, verification.OPTIONS.min_probability, 0.9, 0.99)
MAX_ERROR = 0.5
"""Of the distance to the ground. Before its refinement, a pose of the true place may still lean by so much."""
UNSEEN_COLUMNS = 1100
"""No photo of the flight sees this strip, in the west of its satellite image."""


@cache
def region(workspace, name):
    if not name.startswith("fengyuan"):
        return look_alikes.region(workspace, name)
    path = data(f"{FENGYUAN}/satellite.tif")
    if name == "fengyuan-west":
        with rasterio.open(path) as whole:
            profile, bands = whole.meta | {"width": UNSEEN_COLUMNS}, whole.read()[..., :UNSEEN_COLUMNS]
        with rasterio.open(path := FOLDER / "strip.tif", "w", **profile) as strip:
            strip.write(bands)
    (found := workspace.region(name)).ingest_ortho(path)
    return found


@cache
def reference_map(workspace, name):
    (built := region(workspace, name)).build("ortho")
    stores = workspace._session.stores
    return ReferenceMap(stores, built._record, *ortho.published(stores, built._record, False)[:2])


def own_town(workspace, number, random):
    rotation = attitude(random.uniform(0, 360), random.uniform(-90, -60))
    center = np.array([*random.uniform(20, 44, 2), 0]) - random.uniform(60, 130) * rotation[2]
    return (
        "town",
        Photo(caster.render(Town(0, 1), CAMERA, rotation, center).rgb, CAMERA, rotation, center + ORIGIN),
        True,
    )


def real_photo(workspace, number, random, indices):
    return *real(workspace)[indices[number % len(indices)]], True


def fengyuan(workspace, number, random, name="fengyuan"):
    true = pd.read_csv(data(f"{FENGYUAN}/truth.csv")).iloc[number]
    tags = read_tags(file := data(f"{FENGYUAN}/queries/{true['name']}").read_bytes())
    image = pixels.decode(file, alignment.OPTIONS.longest_side)
    camera = Camera.from_colmap(tags.camera_model, tags.camera_params, tags.width, tags.height)
    center = np.array([*region(workspace, name)._record.frame.from_lonlat(true.lon, true.lat), 120])
    return (
        name,
        Photo(image, camera.resized(*image.shape[1::-1]), attitude(tags.heading, -90), center),
        name == "fengyuan",
    )


def level(make, workspace, number, random):
    """Every other photo is localized without the region's heights."""
    name, photo, has_pose = make(workspace, number, random)
    return name + "-level" * (number % 2), photo, has_pose


def stadium(workspace, number, random):
    """Under half of it is on the map, so no pose may be given."""
    return *autzen(workspace, number, random, (35, -50), (90, 30), (55, 90))[:2], False


def poster(make, workspace, number, random):
    name, photo, _ = make(workspace, number, random)
    background = make(workspace, number + 1, random)[1].image[::-1]
    return (
        name,
        photo._replace(image=aerial.as_poster(photo.image, background, random.uniform(0.25, 0.5), random)),
        False,
    )


def mirrored(make, workspace, number, random):
    name, photo, _ = make(workspace, number, random)
    return name, photo._replace(image=photo.image[:, ::-1].copy()), False


WEST = partial(level, partial(autzen, low=(-450, -800), high=(-20, 330), distances=(70, 280)))
ORTHOLOC_AND_NGI, TUNIU = partial(real_photo, indices=range(5)), partial(real_photo, indices=range(5, 9))
FITTED = {
    "autzen": (WEST, 20),
    "town": (partial(level, own_town), 14),
    "season": (other_season, 24),
    "real": (ORTHOLOC_AND_NGI, 5),
    "other-town": (partial(level, other_town), 20),
    "stadium": (partial(level, stadium), 10),
    "autzen-poster": (partial(poster, WEST), 8),
    "real-poster": (partial(poster, ORTHOLOC_AND_NGI), 10),
    "season-mirrored": (partial(mirrored, other_season), 8),
    "real-mirrored": (partial(mirrored, ORTHOLOC_AND_NGI), 5),
}
HELD_OUT = {
    "fengyuan": (fengyuan, 30),
    "tuniu": (TUNIU, 4),
    "fengyuan-elsewhere": (partial(fengyuan, name="fengyuan-west"), 15),
    "fengyuan-poster": (partial(poster, fengyuan), 20),
    "fengyuan-mirrored": (partial(mirrored, fengyuan), 10),
    "tuniu-poster": (partial(poster, TUNIU), 8),
}


def measure(workspace, make, number):
    """Returns the evidence for the best pose, with the matcher and without it."""
    name, photo, has_pose = make(workspace, number, np.random.default_rng([2, number]))
    map, patches = reference_map(workspace, name), localization.OPTIONS.fine_patches
    candidates = localization.retrieve(backbone(), map, *photo[:2], [photo.rotation], patches, Prior())
    poses, rows = localization.coarse_poses(map, candidates), []
    for score, matcher in (("keypoints", ortho.learned_matcher()), ("patches", None)):
        aligner = alignment.Aligner(photo.image, Lens(photo.camera), map.render, map.pixel_m, matcher)
        (verifier := verification.Verifier(backbone(), aligner)).add(poses)
        rows.append({"score": score, "on_map": has_pose, "is_right": False, "evidence": None})
        if quick := verifier.strongest():
            # A pose is accepted if either of its alignments is.
            found = max(quick, verifier.rematched(quick), key=lambda each: verifier.evidence(each)["log_similarity"])
            center, points = found.estimate.center, found.pose.points
            error = np.linalg.norm((center - photo.center)[:2]) / np.linalg.norm(points.mean(axis=0) - center)
            rows[-1] |= {"is_right": bool(has_pose and error < MAX_ERROR), "evidence": verifier.evidence(found)}
    return rows


def measured(workspace, kinds):
    return pd.DataFrame(
        row | {"kind": kind}
        for kind, (make, count) in kinds.items()
        for number in range(count)
        for row in step(f"aerial-acceptance-{kind}-{number}", partial(measure, workspace, make, number))
    )


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    with Workspace(FOLDER / "home") as workspace:
        fitted, held_out = measured(workspace, FITTED).dropna(), measured(workspace, HELD_OUT)
    rows = {threshold: {"least probability": threshold} for threshold in THRESHOLDS}
    for score, acceptance in SCORES.items():
        samples, asked = fitted[fitted.score == score], held_out[held_out.score == score]
        print(f"Fitted for {score}:", Acceptance.fit(list(samples.evidence), list(samples.is_right)))
        probabilities = asked.evidence.dropna().map(acceptance.probability).reindex(asked.index, fill_value=0)
        for threshold in THRESHOLDS:
            given = asked.is_right[probabilities >= threshold]
            rows[threshold] |= {f"{score}: right": int(given.sum()), f"{score}: wrong": int((~given).sum())}
    on_map, others = asked.on_map.sum(), (~asked.on_map).sum()
    print_table(f"Poses for {on_map} real photos of the map and {others} others", list(rows.values()))


if __name__ == "__main__":
    main()
