"""Labels that came out of step with their photos, where one name has meant several photos."""

from collections import defaultdict
from itertools import chain

from urbanloc.ingest.coco.links import Links
from urbanloc.ingest.coco.photo_names import Photo
from urbanloc.ingest.disk_maps import DiskDict
from urbanloc.ingest.run import Ingestion

CLOCK_MARGIN_S = 14 * 3600
"""A camera that states no time zone may be this far ahead of UTC."""

_ADVICE = {
    "new": "were matched to the photos that have these names now, though earlier photos of these names have no labels. "
    "If they are of the earlier photos, put those back and ingest the file anew",
    "old": "stay with overwritten photos, which another file has labelled too. If they are of the new photos, remove "
    "this source and ingest the file again",
}


def review_overwritten(run: Ingestion, links: Links) -> None:
    """Labels cannot be of a photo that was taken after their file was saved. Where times cannot tell, it warns."""
    rows = run.stores.db.stream("labels.overwritten", region=run.region.id, source=run.source_id)
    if (first := next(rows, None)) is None:
        return
    entry_of = DiskDict((photo.id, key) for key, photo in links.photos.items())
    latest, doubts = run.listing.named.saved_at + CLOCK_MARGIN_S, defaultdict[str, list[str]](list)
    for row in chain([first], rows):
        old = Photo(*row[: len(Photo._fields)])
        is_new_too_late, is_old_too_late = ((seconds or 0) > latest for seconds in (row.new_taken, row.old_taken))
        if row.new_id in entry_of and not row.is_new_linked and old.id not in entry_of:
            if is_new_too_late and not is_old_too_late:
                links.photos[entry_of.pop(row.new_id)] = old
                links.retired.discard(old.id)
            elif not row.is_old_labelled and not row.is_old_linked:
                doubts["new"].append(old.path)
        elif old.id in entry_of and row.is_old_labelled and not (row.is_new_labelled or is_new_too_late):
            doubts["old"].append(old.path)
    for kind, paths in doubts.items():
        run.report.warn(f"{run.location}: the labels of {len(set(paths))} photos, such as {paths[0]}, {_ADVICE[kind]}.")
