"""Reads control and check points, and finds the photos in which they are marked."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from urbanloc.errors import InputError
from urbanloc.geo.placement import Placement
from urbanloc.ingest import pixels
from urbanloc.ingest.coco.links import photos_named_like
from urbanloc.ingest.coco.photo_names import PhotoNames
from urbanloc.ingest.files import SourceFile, find_files
from urbanloc.ingest.formats.gcp_list import Mark, read_gcp_list
from urbanloc.ingest.georeference import place
from urbanloc.ingest.options import ControlOptions
from urbanloc.ingest.run import Ingestion
from urbanloc.storage.database import point, storable
from urbanloc.vision.arrays import Array

MAX_BYTES = 2**26
MAX_RANGE_M = 10_000.0
"""No photo, even from an aircraft, shows a target this far away. A file of such points has a wrong CRS."""
SAME_M = 0.01
_CHECK = re.compile(r"chk|check", re.IGNORECASE)


def ingest(run: Ingestion, options: ControlOptions) -> None:
    run.uses.add("images")
    rows: dict[str, dict[str, Any]] = {}
    for file in find_files(run, {".txt"}, "control points"):
        try:
            for row in _read(run, file, options):
                if rows.setdefault(row["name"], row) is not row:
                    raise InputError(f"another file has the point {row['name']} too. Put its marks in one.")
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
    for pattern in options.check:
        if not any(_is_named(name, pattern) for name in rows):
            raise InputError(f"{run.location} has no usable point named {pattern}, as --check says.")
    db = run.stores.db
    with db.transaction():
        db.execute("control.prepare")
        db.copy("incoming_control", rows.values())
        run.report.counts.update(db.row("control.replace", region=run.region.id, source=run.source_id)._asdict())


def _read(run: Ingestion, file: SourceFile, options: ControlOptions) -> list[dict[str, Any]]:
    crs, marks = read_gcp_list(file.read(MAX_BYTES))
    located = list(_in_photos(run, file, marks))
    placement = place(run, crs, *sorted(mark.position[:2] for mark in marks)[len(marks) // 2], options)
    fixes = {row.id: (row.x, row.y) for row in run.stores.db.rows("control.fixes", ids=[i for _, i, _ in located])}
    by_name = defaultdict(list)
    for mark, image, pixel in located:
        name = storable(mark.name) or " ".join(f"{value:.12g}" for value in mark.position[:2])
        by_name[name].append((mark, image, pixel))
    rows, ranges = [], []
    for name, own in by_name.items():
        usual = Counter(mark.position for mark, _, _ in own).most_common(1)[0][0]
        if not np.isfinite((position := _placed(placement, usual))[:2]).all() or np.isinf(position[2]):
            run.report.skip(f"{file}, point {name}", "its coordinates are no place in that CRS")
            continue
        seen = {}
        for mark, image, pixel in own:
            if np.allclose(_placed(placement, mark.position), position, rtol=0, atol=SAME_M, equal_nan=True):
                seen[image] = pixel
            else:
                run.report.skip(f"{file}, line {mark.line}", f"{name} has other coordinates on its other lines")
        ranges += [math.dist(fixes[image], position[:2]) for image in seen if image in fixes]
        x, y, z = position.tolist()
        lon, lat = map(float, run.region.frame.to_lonlat(x, y))
        is_check = bool(_CHECK.match(name)) or any(_is_named(name, pattern) for pattern in options.check)
        rows.append(
            {"name": name, "is_check": is_check, "x": x, "y": y, "z": None if math.isnan(z) else z}
            | {"geom": point(lon, lat, float(np.nan_to_num(z)))}
            | {"image_ids": sorted(seen), "pixels": [value for image in sorted(seen) for value in seen[image]]}
        )
    if not rows:
        raise InputError(f"none of its marks can be used. {run.report.problems[-1]}")
    if min(ranges, default=0) > MAX_RANGE_M:
        raise InputError(
            "its points lie far from the photos that show them. Check its CRS, and that easting or longitude is first."
        )
    return rows


def _in_photos(run: Ingestion, file: SourceFile, marks: list[Mark]) -> Iterator[tuple[Mark, int, list[float]]]:
    """Yields each mark with its photo's id, and with its pixel as fractions of the upright photo."""
    names = PhotoNames({mark.photo for mark in marks}, str(file))
    with run.stores.db.transaction():
        photos = names.match(photos_named_like(run, names))
    if not any(photos.values()):
        raise InputError(f"the region has none of its photos, such as {marks[0].photo}. Ingest them first.")
    for mark in marks:
        where = f"{file}, line {mark.line}"
        if len(found := photos[mark.photo]) != 1:
            cause = "several photos have the name {}; add its folder" if found else "the region has no photo {}"
            run.report.skip(where, cause.format(mark.photo))
            continue
        (photo,) = found
        size = (photo.width, photo.height)[:: -1 if photo.orientation >= 5 else 1]
        fractions = (np.array(mark.pixel) + 0.5) / size  # Pixels count from the centre of the first.
        if ((fractions < 0) | (fractions > 1 + 1 / min(size))).any():
            run.report.skip(where, f"its pixel is outside {mark.photo}, which is stored as {size[0]} x {size[1]}")
        else:
            yield mark, photo.id, pixels.upright(fractions, photo.orientation).tolist()


def _placed(placement: Placement, position: tuple[float, float, float | None]) -> Array:
    x, y, z = position
    placed = placement.points(np.array([[x, y, z or 0]]))[0]
    return np.asarray(placed + np.array([0, 0, np.nan if z is None else 0]))


def _is_named(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)
