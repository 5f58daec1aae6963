"""Random histories of a street's files and of commands lose no photo, label or review, and no id changes its sign.

`URBANLOC_HISTORIES=50` tries more seeds.
"""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from random import Random
from typing import NamedTuple

import pytest

from tests.ingest.sources.test_refresh import Killed, cut_off
from tests.jobs.refresh.street import CRS, EAST, HEIGHT, SIGNS, WIDTH, Street, sign_position
from urbanloc import Workspace
from urbanloc.errors import NotFoundError, UnavailableError

SEEDS = range(int(os.environ.get("URBANLOC_HISTORIES", 2)))
STEPS = ["add", "overwrite", "rename", "truncate", "mend", "remove", "review", "review", "kill", "roll_back", "back_up"]
STEPS += ["refresh"] * 5 + ["restore"]


class Inputs(NamedTuple):
    photos: frozenset
    """The hash of each one's bytes."""
    labels: frozenset
    """Each one's photo, and its box's corner in pixels."""

    def __le__(self, other):
        return self.photos <= other.photos and self.labels <= other.labels


def digest(data):
    return hashlib.sha256(data).hexdigest()


class History:
    """A user's files and commands, beside what the user is owed after them."""

    def __init__(self, root, seed, create_database):
        self.root, self.random, self.create_database = root, Random(seed), create_database
        self.street, self.day, self.restores = Street(root), 0, 0
        self.drawn, self.whole, self.reviews, self.signs, self.saved = {}, {}, [], {}, None
        self.folders = {}
        self.workspace = Workspace(root / "home", database_url=create_database())
        self.add()
        self.street.write_register()
        self.street.ingest(self.workspace.add_region("town", crs=CRS))
        self.town.build()
        self.earlier, self.owed, self.objects = [], self.inputs(), set()

    @property
    def town(self):
        return self.workspace.region("town")

    def folder(self):
        return self.random.choice(sorted(self.street.photos.iterdir()))

    def add(self, folder=None):
        self.mend()
        self.day += 1
        file = self.street.drive(self.day, folder, start=self.random.uniform(0, 3), frames=9)
        coco = json.loads(file.read_text())
        photos = [digest((self.street.photos / image["file_name"]).read_bytes()) for image in coco["images"]]
        labels = {(photos[each["image_id"]], *map(round, each["bbox"][:2])) for each in coco["annotations"]}
        self.drawn[file] = Inputs(frozenset(photos), frozenset(labels))
        self.folders[file] = self.street.photos / coco["images"][0]["file_name"].partition("/")[0]

    def overwrite(self):
        self.add(self.folder().name)

    def rename(self):
        self.mend()
        self.folder().rename(self.street.photos / f"renamed{self.random.randrange(10**6)}")

    def remove(self):
        self.mend()
        if len(list(self.street.photos.iterdir())) > 1:
            shutil.rmtree(self.folder())

    def truncate(self):
        folder, labels = self.folder(), sorted(self.street.labels.iterdir())
        file = self.random.choice([self.street.register, folder / "cameras.csv", folder / "03.jpg", *labels[-1:]])
        data = self.whole.setdefault(file, file.read_bytes())
        file.write_bytes(data[: self.random.randrange(len(data) - 2)])

    def mend(self):
        while self.whole:
            file, data = self.whole.popitem()
            file.write_bytes(data)

    def review(self):
        if ids := sorted(self.town.layer("objects").id):
            chosen, action = self.random.choice(ids), self.random.choice(["confirm", "reject"])
            getattr(self.town, action)(chosen)
            self.reviews.append([chosen, action])

    def refresh(self):
        self.withdraw_orphaned_labels()
        self.earlier.append(self.inputs())
        report = self.workspace.refresh("town")
        if not self.whole:
            assert report.successful, report
            assert self.on_disk(self.street.photos) <= self.inputs().photos

    def kill(self):
        self.withdraw_orphaned_labels()
        self.earlier.append(self.inputs())
        with pytest.MonkeyPatch.context() as patch, suppress(Killed, UnavailableError):
            cut_off(patch, self.random.randrange(150), is_killed=True)
            self.workspace.refresh("town")

    def roll_back(self):
        with suppress(NotFoundError):
            self.town.rollback()
            self.owed = self.inputs()
            assert self.owed in self.earlier

    def back_up(self):
        assert self.workspace.backup(self.root / "backups").complete
        self.saved = self.inputs(), [*self.reviews], {*self.town.layer("objects").id}, {**self.signs}

    def restore(self):
        if not self.saved:
            self.back_up()
        self.workspace.close()
        self.restores += 1
        self.workspace = Workspace(self.root / f"home{self.restores}", database_url=self.create_database())
        assert self.workspace.restore(self.root / "backups").complete
        self.owed, reviews, self.objects, signs = self.saved
        self.reviews, self.signs = [*reviews], {**signs}
        assert (self.inputs(), {*self.town.layer("objects").id}) == (self.owed, self.objects)

    def withdraw_orphaned_labels(self):
        """Nothing can tell what a label file was drawn on if it is first read after its photos were replaced."""
        inputs = self.inputs()
        for file, drawn in self.drawn.items():
            if (
                not (drawn.labels <= inputs.labels or drawn.photos <= self.on_disk(self.folders[file]))
                and file.exists()
            ):
                self.whole.pop(file, None)
                file.unlink()

    def on_disk(self, folder):
        return {digest(self.whole.get(file) or file.read_bytes()) for file in folder.rglob("*.jpg")}

    def inputs(self):
        stores = self.workspace._session.stores
        rows = stores.db.connection.execute("select blob, box from image left join detection on image_id = image.id")
        found = [(digest(stores.blobs.get(blob)), box) for blob, box in rows]
        labels = {(photo, round(box[0] * WIDTH), round(box[1] * HEIGHT)) for photo, box in found if box}
        return Inputs(frozenset(photo for photo, _ in found), frozenset(labels))

    def check(self):
        inputs = self.inputs()
        assert self.owed <= inputs, "A photo or a label is lost."
        self.owed = inputs
        drawn = {label for each in self.drawn.values() for label in each.labels}
        for photo, x, y in inputs.labels:
            near = {(photo, x + dx, y + dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)}
            assert near & drawn, "A label is on other pixels than it was drawn on."

        assert self.town.layer("reviews").sort_values("id")[["object_id", "action"]].values.tolist() == self.reviews
        objects = self.town.layer("objects").to_crs(CRS)
        for row in objects.itertuples():
            sign = min(range(SIGNS), key=lambda number: abs(EAST + sign_position(number)[0] - row.geom.x))
            assert self.signs.setdefault(row.id, sign) == sign, "An id has passed to another sign."
        assert len(set(self.signs.values())) == len(self.signs), "A sign has had two ids."
        rejected = {chosen for chosen, action in dict(self.reviews).items() if action == "reject"}
        assert not rejected & {*objects.id}
        assert self.objects - {*objects.id} <= rejected | {*self.town.layer("object_changes").object_id}
        self.objects = {*objects.id}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_history_loses_nothing(seed, new_database, tmp_path, in_process):
    history = History(tmp_path, seed, new_database)
    try:
        history.check()
        for step in [*history.random.sample(STEPS, len(STEPS)), "mend", "refresh"]:
            print(step)
            getattr(history, step)()
            history.check()
    finally:
        history.workspace.close()
