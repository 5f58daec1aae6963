"""Links each entry of a label file to the photo that its labels were drawn on, whichever has that name today."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from urbanloc.errors import InputError
from urbanloc.ingest.coco.photo_names import Photo, PhotoNames
from urbanloc.ingest.disk_maps import DiskDict, DiskLists
from urbanloc.ingest.run import Ingestion

SAME_BOX_IOU = 0.99
"""A tool that saves a file again rounds its boxes, and no two drawn boxes agree so well."""
ADJUSTED_BOX_IOU = 0.5
"""The usual least overlap of two boxes around one object."""
BATCH = 2000

Boxes = Sequence[Sequence[float]]
"""Left, top, right and bottom, in fractions of the photo."""


class _Link(NamedTuple):
    """What the file's last reading made of an entry."""

    photo: Photo
    """As it was then. An entry that states no size is in the pixels of that time."""
    path: str
    """Where the photo is now."""
    has_lost_name: bool
    boxes: Boxes


@dataclass
class Links:
    photos: DiskDict[str, Photo] = field(default_factory=DiskDict)
    """By the entry's id."""
    retired: set[int] = field(default_factory=set)
    """Photos whose entries now describe their successors. They keep the labels that they have."""


def link_entries(
    run: Ingestion, entries: Mapping[str, str], folder: str | None, boxes_on: Callable[[str, Photo], Boxes]
) -> Links:
    """`entries` has each one's `file_name` by its id, and `boxes_on` gives an entry's boxes if it is of that photo.

    An entry stays with its photo for as long as it keeps most of its boxes. One that was drawn anew follows its name.
    Call it inside a transaction.
    """
    names = PhotoNames(listed := DiskDict((name, None) for name in entries.values()), run.location)
    named = names.match(photo for photo in photos_named_like(run, names) if _is_in(folder, photo.path))
    earlier, nameless = _earlier_links(run, names, listed)

    overlaps = DiskDict[str, tuple[float | None, _Link]]()
    for key, name in entries.items():
        if not (before := earlier[name]):
            continue
        now = named[name]
        # Labels that came before their photos may have gone to a namesake in another folder.
        depth = max((names.shared_folders(name, photo) for photo in now), default=0)
        links = [
            link
            for link in before
            if _is_in(folder, link.photo.path, link.path) and names.shared_folders(name, link.photo) >= depth
        ]
        if any([link.photo] != now for link in links):
            scored = [(_overlap(link.boxes, boxes_on(key, link.photo)), link) for link in links]
            overlaps[key] = max(scored, key=lambda each: each[0] or 0)

    # The other entries tell whether one with no boxes, or with adjusted ones, belongs to a new set of labels.
    votes = Counter(overlap >= SAME_BOX_IOU for overlap, _ in overlaps.values() if overlap is not None)
    is_redrawn = votes[False] > votes[True]
    least = SAME_BOX_IOU if is_redrawn else ADJUSTED_BOX_IOU
    result, owners, left = Links(), DiskDict[int, str](), set[int]()
    claimed = DiskDict((photos[0].id, name) for name, photos in (named.items() if overlaps else ()) if len(photos) == 1)
    for key, (overlap, link) in overlaps.items():
        stays = not is_redrawn if overlap is None else overlap >= least
        if not stays:
            left.add(link.photo.id)
        elif link.has_lost_name or claimed.get(link.photo.id, entries[key]) == entries[key]:
            result.photos[key], owners[link.photo.id] = link.photo, entries[key]
    for key, name in entries.items():
        if key in result.photos or not (photos := named[name]):
            continue
        if len(photos) > 1:
            raise InputError(
                f"{run.location}: {name} may be {photos[0].path} or {photos[1].path}. Say which folder with --photos."
            )
        if owners.get(photos[0].id, name) == name:
            result.photos[key] = photos[0]
    result.retired = nameless if is_redrawn else nameless & left
    result.retired.difference_update(photo.id for photo in result.photos.values())
    return result


def store_links(run: Ingestion, entries: Mapping[str, str], links: Links) -> None:
    """Call it once the source's inspections are stored."""
    linked = iter(links.photos.items())
    while batch := {photo.id: {"name": entries[key], "photo": photo._asdict()} for key, photo in islice(linked, BATCH)}:
        run.stores.db.execute("labels.link", source=run.source_id, entries=batch)


def photos_named_like(run: Ingestion, names: PhotoNames) -> Iterator[Photo]:
    """Streams the region's photos that these names may mean. Call it inside a transaction."""
    db = run.stores.db
    db.execute("labels.prepare_keys")
    db.copy("search_key", ({"key": key} for key in names.search_keys()))
    return (Photo(*row) for row in db.stream("labels.named_like", region=run.region.id))


def _earlier_links(run: Ingestion, names: PhotoNames, listed: Container[str]) -> tuple[DiskLists[str, _Link], set[int]]:
    """Returns those of each `listed` name, and the ids of all the linked photos that have lost their names."""
    links, unlisted, nameless = DiskLists[str, _Link](), DiskDict[int, _Link](), set()
    for *columns, entry, is_superseded, boxes in run.stores.db.stream("labels.linked", source=run.source_id):
        now = Photo(*columns)
        then = Photo(**entry["photo"]) if entry else now
        link = _Link(then, now.path, is_superseded or then.path != now.path, boxes or ())
        if link.has_lost_name:
            nameless.add(then.id)
        if entry and entry["name"] in listed:
            links.add(entry["name"], link)
        else:  # A new export may spell the name otherwise, and version 0.1.0 recorded no names.
            unlisted[then.id] = link
    newest_first = (unlisted[id].photo for id in sorted(unlisted, reverse=True))
    for name, photos in names.match(newest_first).items() if unlisted else ():
        for photo in photos if name not in links else ():
            links.add(name, unlisted[photo.id])
    return links, nameless


def _is_in(folder: str | None, *paths: str) -> bool:
    return folder is None or any(PurePosixPath(path).is_relative_to(folder) for path in paths)


def _overlap(old: Boxes, new: Boxes) -> float | None:
    """The IoU that at least half of the smaller set's boxes reach with one of the other. None if `new` is empty."""
    if not new or not old:
        return 0.0 if new else None
    fewer, more = (np.array(boxes) for boxes in sorted((old, new), key=len))
    sides = np.minimum(fewer[:, None, 2:], more[:, 2:]) - np.maximum(fewer[:, None, :2], more[:, :2])
    shared = sides.clip(0).prod(axis=2)
    first, second = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (fewer, more))
    best = (shared / np.maximum(first[:, None] + second - shared, 1e-12)).max(axis=1)
    return float(np.sort(best)[len(best) // 2])
