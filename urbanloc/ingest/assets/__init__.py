"""Reads a register of street objects, and pairs it with the map."""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely

from urbanloc.errors import InputError
from urbanloc.geo import antimeridian
from urbanloc.ingest.assets.entries import MAPILLARY, Entry, Register, files_in, read_file
from urbanloc.ingest.classes import STREET_CLASSES, class_of
from urbanloc.ingest.formats.table import column_name
from urbanloc.ingest.georeference import place
from urbanloc.ingest.inventory import update_inventory
from urbanloc.ingest.options import AssetOptions
from urbanloc.ingest.run import Ingestion
from urbanloc.storage.database import point
from urbanloc.vision.arrays import Array

__all__ = ["files_in", "ingest"]

_CLASS_COLUMNS = ("class", "asset_class", "asset_type", "type", "category", "kind", "object_value", "value")
_ID_COLUMNS = ("asset_id", "id", "ref", "objectid", "fid", "name")


def ingest(run: Ingestion, options: AssetOptions) -> None:
    if run.location == MAPILLARY:
        from urbanloc.ingest.assets.map_features import read_map_features

        register = read_map_features(run)
    else:
        register = read_file(run, options.layer, bool(options.crs))
        if not register.entries:
            raise InputError(" ".join([f"{run.location} holds no entries with a position.", *run.report.problems[-1:]]))
    rows = list(_rows(run, register, options)) if register.entries else []
    db, name = run.stores.db, MAPILLARY if run.location == MAPILLARY else "own"
    with db.transaction():
        db.execute("assets.prepare")
        db.copy("incoming_asset", rows)
        counts = db.row(
            "assets.replace", region=run.region.id, source=run.source_id, register=name, is_whole=register.is_whole
        )
        if counts.added or counts.updated or counts.removed:
            update_inventory(run.stores, run.region)
    run.report.counts.update(counts._asdict())
    if counts.kept:
        run.report.warn(f"{counts.kept} earlier entries of {run.location} are kept until all of it can be read.")
    if unknown := sorted({row["class"] for row in rows} - {*STREET_CLASSES}):
        run.report.warn(
            f"{run.location} has classes that the map may not know: {', '.join(unknown[:10])}. "
            "Translate them with --rename, such as --rename Leuchte=street_light."
        )
    for twin in db.rows("assets.twins", source=run.source_id):
        run.report.warn(
            f"{twin.entries} entries are also in {twin.location}, and only one of each can match. "
            f"If that file is out of date, remove source {twin.id}."
        )


def _rows(run: Ingestion, register: Register, options: AssetOptions) -> Iterator[dict[str, Any]]:
    columns = list(dict.fromkeys(name for entry in register.entries for name in entry.cells))
    id_column = _column(run, columns, options.id_column, _ID_COLUMNS)
    class_column = _column(run, columns, options.class_column, _CLASS_COLUMNS)
    if not (class_column or options.asset_class):
        raise InputError(
            f"{run.location} has no column `class`. Name one of its columns ({', '.join(columns)}) with "
            "--class-column, or give the class of all its entries with --class."
        )
    renamed, occurrences = {name.strip().casefold(): ours for name, ours in options.rename.items()}, Counter[str]()
    for entry, (x, y, lon, lat) in _placed(run, register, options):
        cells = {
            name: unicodedata.normalize("NFC", text.replace("\0", "")) for name, text in entry.cells.items() if text
        }
        ref, stated = cells.pop(id_column, None), cells.pop(class_column, "")
        ref = ref and re.sub(r"^(\d+)\.0$", r"\1", ref)  # As whole numbers come back from a column with gaps.
        if not (name := class_of(options.asset_class or renamed.get(stated.casefold(), stated))):
            register.skip(run, entry.where, "it has no class")
            continue
        key = ref or hashlib.sha256(json.dumps([entry.x, entry.y, stated]).encode()).hexdigest()[:16]
        occurrences[key] += 1
        yield {
            "uid": f"{key[:200]}#{occurrences[key]}",
            "ref": ref and ref[:200],
            "class": name,
            "label": cells.pop("label", stated or name),
            "x": x,
            "y": y,
            "geom": point(lon, lat, entry.alt if entry.alt and np.isfinite(entry.alt) else 0),
            "within_m": options.within_m,
            "displaced_m": max(options.within_m, options.displaced_m),
            "attributes": cells,
        }


def _column(run: Ingestion, columns: list[str], given: str | None, usual: tuple[str, ...]) -> str:
    if given and column_name(given) not in columns:
        raise InputError(f"{run.location} has no column {given!r}. It has: {', '.join(columns)}.")
    return column_name(given) if given else next((name for name in usual if name in columns), "")


def _placed(run: Ingestion, register: Register, options: AssetOptions) -> Iterator[tuple[Entry, Array]]:
    """The entries that lie in the region, each with its x, y, longitude and latitude."""
    stated = np.array([(entry.x, entry.y) for entry in register.entries])
    middle = stated[np.argsort(stated[:, 0])[len(stated) // 2]]
    try:
        placement = place(run, register.crs, middle[0], middle[1], options)
    except InputError as error:
        raise InputError(f"{run.location}: {error}") from None
    x, y = placement.to_region(*stated.T)
    lon, lat = run.region.frame.to_lonlat(x, y)
    area = run.region.area
    inside = shapely.intersects_xy(area, lon, lat) if area else run.region.frame.is_true_to_scale(lon, lat)
    if not inside.any():
        raise InputError(
            f"{run.location}: its entries lie around {np.median(lon):.4f}, {np.median(lat):.4f}, all outside the "
            f"region {run.region.name}. Check its CRS, and the order of its coordinates."
        )
    run.extent = antimeridian.unwrap(shapely.multipoints(np.column_stack([lon, lat])[inside])).envelope
    for entry, is_inside, position in zip(register.entries, inside, np.column_stack([x, y, lon, lat]), strict=True):
        if is_inside:
            yield entry, position
        elif area:
            run.report.counts["outside"] += 1
        else:
            register.skip(run, entry.where, "it lies too far from the region")
