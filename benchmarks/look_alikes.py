"""Photos of places that are not on the map, which `--method ortho` must refuse, beside some that are.

A pose is right if it is within 2% of the distance to the ground. Stop it at any time: the next run goes on from there.
"""

import sys
from collections import Counter
from functools import cache, partial

import cv2
import numpy as np
import rasterio

from benchmarks import aerial
from benchmarks.aerial import CAMERA, Photo, Studio
from benchmarks.harness import RESULTS, data, print_table, step
from urbanloc import Workspace
from urbanloc.demo import caster
from urbanloc.demo.files import TownFiles
from urbanloc.demo.geodata import write_geodata
from urbanloc.demo.town import ORIGIN, Town
from urbanloc.jobs.localize.methods import Query, ortho
from urbanloc.vision.aerial.rectification import attitude
from urbanloc.vision.locating import Prior, Refusal

FOLDER = RESULTS / "look-alikes"
STADIUM_COLUMN, STADIUM = 1774, np.array([494_515, 4_878_348])
"""The middle of Autzen's pitch: in its orthophoto, and in UTM."""
REAL = ("ortholoc-other", "ngi", "tuniu-0018", "tuniu-0136", "tuniu-0140", "tuniu-0142")
REASONS = ("no place", "two poses", "looks different", "regular pattern")


@cache
def region(workspace, name):
    """A name that ends in -level has the same orthophoto, and no heights."""
    if name in aerial.SETS:
        return aerial.ingested(workspace, name)
    found, has_heights = workspace.region(name), not name.endswith("-level")
    if name.startswith("town"):
        write_geodata(files := TownFiles(FOLDER), Town(0, 1))
        found.ingest_ortho(files.ortho)
        if has_heights:
            found.ingest_dsm(files.dsm)
        return found
    path = data("geodata/autzen/autzen.jpg")
    if name.startswith("west"):
        with rasterio.open(path) as whole:
            profile = whole.meta | {"driver": "GTiff", "width": STADIUM_COLUMN}
            with rasterio.open(path := FOLDER / "west.tif", "w", **profile) as half:
                half.write(whole.read()[..., :STADIUM_COLUMN])
    found.ingest_ortho(path)
    if has_heights:
        found.ingest_lidar(data("geodata/autzen/autzen_surface.laz"))
    return found


@cache
def localizer(workspace, name):
    (built := region(workspace, name)).build("ortho")
    stores = workspace._session.stores
    return ortho.load(stores, built._record, False, ortho.published(stores, built._record, False))


@cache
def studio(workspace, name):
    return Studio(region(workspace, name))


@cache
def real(workspace):
    """The name of each photo's set, and the photo."""
    return [(name, photo) for name in REAL for photo in aerial.real_photos(name, region(workspace, name)._record.frame)]


def elsewhere(workspace, number, random):
    name, photo = real(workspace)[number // 3]
    others = [other for other in (*REAL[:3], "west") if other[:3] != name[:3]]
    return others[number % 3], photo, False


def autzen(workspace, number, random, low, high, distances):
    """The map ends at the middle of the pitch, so the stadium's other end is a twin."""
    return "west", studio(workspace, "autzen").shoot(random, STADIUM + low, STADIUM + high, distances), True


def other_town(workspace, number, random):
    rotation = attitude(random.uniform(0, 360), random.uniform(-90, -60))
    center = np.array([*random.uniform(20, 44, 2), 0]) - random.uniform(60, 130) * rotation[2]
    image = caster.render(Town(100 + number, 1), CAMERA, rotation, center).rgb
    return "town", Photo(image, CAMERA, rotation, center + ORIGIN), False


def grafted(workspace, number, random, share):
    """A real photo, of which all but a share is replaced by the mirror image of the next one."""
    (name, photo), (_, neighbour) = (real(workspace)[index % len(real(workspace))] for index in (number, number + 1))
    return name, photo._replace(image=aerial.as_poster(photo.image, neighbour.image[::-1], share, random)), False


def edge_poster(workspace, number, random):
    """A view across the edge of the map, of which a poster keeps as much of the mapped side as it can."""
    _, photo, _ = autzen(workspace, number, random, (-25, -700), (5, -200), (90, 180))
    covered, background = studio(workspace, "west").covers(photo), real(workspace)[number % 9][1].image
    return "west", photo._replace(image=aerial.as_poster(photo.image, background, 0.49, random, covered)), False


def other_season(workspace, number, random):
    middle = real(workspace)[0][1].center[:2]
    return "ortholoc-other", studio(workspace, "ortholoc-same").shoot(random, middle - 90, middle + 90, (60, 120)), True


KINDS = {
    "real photos, on each wrong region": (elsewhere, 27),
    "Autzen's east, on its west": (partial(autzen, low=(180, -800), high=(400, 330), distances=(70, 180)), 12),
    "the stadium's east end, on its west end": (partial(autzen, low=(35, -50), high=(90, 30), distances=(55, 90)), 12),
    "other generated towns with the same streets": (other_town, 12),
    "real photos with 30% left of the place": (partial(grafted, share=0.3), 9),
    "real photos with 50% left of the place": (partial(grafted, share=0.5), 18),
    "on the map: Autzen's west": (partial(autzen, low=(-450, -800), high=(-20, 330), distances=(70, 280)), 24),
    "on the map: an orthophoto of another season": (other_season, 24),
    "posters of the map's edge, 49% of the frame": (edge_poster, 12),
}


def outcome(workspace, make, number):
    """`make` gives the region, the photo, and whether its own pose would be a right answer."""
    name, photo, has_pose = make(workspace, number, np.random.default_rng([1, number]))
    file = cv2.imencode(".png", photo.image[..., ::-1])[1].tobytes()
    try:
        pose = localizer(workspace, name)(Query("", file, photo.camera, "given", Prior()))
    except Refusal as refusal:
        return next((reason for reason in REASONS if reason in str(refusal)), "other reason")
    error = np.linalg.norm(pose.center - photo.center)
    return "right" if has_pose and error < 0.02 * studio(workspace, name).distance(*photo[2:]) else "WRONG"


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    rows = []
    with Workspace(FOLDER / "home") as workspace:
        for index, (kind, (make, count)) in enumerate(KINDS.items()):
            steps = (step(f"look-alikes-{index}-{n}", partial(outcome, workspace, make, n)) for n in range(count))
            counts = Counter(steps)
            rows.append({"photos": kind, "count": count, "right": counts["right"], "wrong": counts["WRONG"]})
            print(kind, dict(counts), file=sys.stderr)
    print_table("Poses given", rows)


if __name__ == "__main__":
    main()
