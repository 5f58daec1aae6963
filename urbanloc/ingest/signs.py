"""Reads pictures of types of traffic sign, each named by its code."""

import io
from pathlib import PurePosixPath

from PIL import ImageOps

from urbanloc.errors import InputError
from urbanloc.ingest import pixels
from urbanloc.ingest.listing import as_text
from urbanloc.ingest.photo_files import find_photo_files
from urbanloc.ingest.run import Ingestion
from urbanloc.ingest.unread import unread_warnings
from urbanloc.options import Options

PICTURE_PX = 128  # A sign in a street photo is seldom larger.
MAX_PICTURES = 2000  # A national catalogue has fewer, and training grows with the cube of their number.


def ingest(run: Ingestion, options: Options) -> None:
    found, db, counts = find_photo_files(run.listing), run.stores.db, run.report.counts
    if not 0 < len(found.photos) <= MAX_PICTURES:
        raise InputError(
            as_text(f"{run.location} holds {len(found.photos)} pictures. Give from 1 to {MAX_PICTURES}, ")
            + "as PNG, JPEG, WebP or TIFF. Convert drawings in SVG or EPS first."
        )
    for path, fault in found.faults:
        run.report.skip(path, fault)
    for warning in unread_warnings(found.others, "pictures of signs"):
        run.report.warn(warning)
    known = dict(db.rows("signs.known", source=run.source_id))
    for done, (name, file) in enumerate(found.photos.items(), 1):
        try:
            blob = run.stores.blobs.put(run.region.prefix, _shrink(file.read(pixels.MAX_BYTES)))
        except InputError as error:
            run.report.skip(str(file), error)
            continue
        if known.get(name) != blob:
            label = PurePosixPath(name).stem.strip()
            db.execute("signs.store", source=run.source_id, region=run.region.id, name=name, label=label, blob=blob)
        counts["added" if name not in known else "unchanged" if known[name] == blob else "updated"] += 1
        run.progress("signs", done, len(found.photos))
    if counts.total() == counts["skipped"]:
        raise InputError(f"No picture in {run.location} can be used. {run.report.problems[-1]}")
    if run.is_listed and not found.faults:
        counts["removed"] += db.execute("signs.remove_others", source=run.source_id, names=list(found.photos)).rowcount


def _shrink(data: bytes) -> bytes:
    """Return a small, upright PNG with an alpha channel."""
    with pixels.opened(data) as image:
        picture, file = ImageOps.exif_transpose(image).convert("RGBA"), io.BytesIO()
        picture.thumbnail((PICTURE_PX, PICTURE_PX))
        picture.save(file, "PNG")
    return file.getvalue()
