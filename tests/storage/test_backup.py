import gzip
import json
import os
from io import BytesIO
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.city import CRS, City, store
from tests.ingest.photos.make import street
from urbanloc import Workspace
from urbanloc.errors import InputError
from urbanloc.jobs.queue import uploads
from urbanloc.storage.backup import DUMP, KEYS, MANIFEST

VIEWS = ("objects", "sightings", "cameras", "reviews", "tiles", "object_changes")


def state(workspace):
    stores = workspace._session.stores
    keys = [key for (key,) in stores.db.connection.execute("select blob from image where blob is not null order by 1")]
    return [workspace.sql(f"select * from {view} order by id") for view in VIEWS], list(map(stores.blobs.get, keys))


def assert_same(first, second):
    for frames in zip(first[0], second[0], strict=True):
        pd.testing.assert_frame_equal(*frames)
    assert first[1] == second[1]


def test_from_a_server_and_a_folder_to_s3_and_an_embedded_database(new_database, s3, cli, in_process, tmp_path):
    drives, first = list(City(5, blocks=1, passes=2).drives()), {"home": tmp_path / "first"}
    with (
        Workspace(**first, database_url=(url := new_database())) as original,
        Workspace(**first, database_url=url) as other,
    ):
        town = original.add_region("Tübingen's", crs=CRS)
        store(town, drives[:4])
        town.build()
        town.confirm(town.layer("objects").id[0], note="\\.\nSET transaction_timeout")
        original.region("photos").ingest_photos(street(tmp_path / "photos", 3))
        before = state(original)

        def interfere(step, *_):
            if step == "database":
                store(other.region(town.name), drives[4:], "more")
                other.region(town.name).build()
                other.region("photos").remove()

        original._session.progress = interfere
        report = original.backup("s3://urbanloc/backups/")
        assert (report.complete, report.blobs, report.copied) == (True, 3, 3)
        after = town.layer("objects").drop(columns=["id", "support_id"]).sort_values("geom", ignore_index=True)
        assert len(after) > len(before[0][0]) > 20

    target = {"URBANLOC_HOME": str(tmp_path / "second"), "URBANLOC_STORE": "s3://urbanloc/restored"}
    assert "with 3 blobs" in cli("db", "restore", "s3://urbanloc/backups", **target).stdout
    with Workspace(target["URBANLOC_HOME"], store=target["URBANLOC_STORE"]) as restored:
        assert_same(state(restored), before)
        town = restored.region(town.name)
        assert not any(stage.to_run for stage in town.plan().stages)
        store(town, drives[4:], "more")
        town.build()
        rebuilt = town.layer("objects")
        assert rebuilt.drop(columns=["id", "support_id"]).sort_values("geom", ignore_index=True).equals(after)
        assert before[0][0].id.isin(rebuilt.id).mean() > 0.9
        now = state(restored)
        assert json.loads(cli("db", "backup", tmp_path / "kept", "--json", **target).stdout)["copied"] == 3

    with Workspace(tmp_path / "third", database_url=new_database()) as third:
        assert third.restore(tmp_path / "kept").complete
        assert_same(state(third), now)
        assert third.sql("select current_user::text").iloc[0, 0].startswith("urbanloc_reader")


def test_a_restore_overwrites_nothing_and_tells_of_damage(new_database, in_process, tmp_path):
    place = tmp_path / "backups"
    with Workspace(tmp_path / "home", database_url=new_database()) as original:
        original.region("a").ingest_photos(street(tmp_path / "photos", 2))
        older = Path(original.backup(place).location)
        original.region("b").ingest_photos(street(tmp_path / "more", 1))
        report = original.backup(place)
        assert (report.blobs, report.copied) == (3, 1)
        with pytest.raises(InputError, match="has data"):
            original.restore(place)
        with pytest.raises(InputError, match="own store"):
            original.backup(tmp_path / "home")

    with Workspace(tmp_path / "home", database_url=new_database()) as empty:
        with pytest.raises(InputError, match="no finished backup"):
            empty.restore(tmp_path / "absent")
        with pytest.raises(InputError, match="--reuse-store"):
            empty.restore(place)
        dump = Path(report.location, DUMP)
        assert b"a secret" not in gzip.decompress(dump.read_bytes())
        dump.write_bytes(dump.read_bytes()[:-200])
        with pytest.raises(InputError, match="damaged"):
            empty.restore(place, reuse_store=True)
        Path(report.location, KEYS).write_text("")
        with pytest.raises(InputError, match=f"{KEYS} is damaged"):
            empty.restore(place, reuse_store=True)
        assert empty.regions() == []

        Path(report.location, MANIFEST).write_text('{"migrations": [9999], "regions": {}, "blobs": 0}')
        with pytest.raises(InputError, match="newer urbanloc"):
            empty.restore(place)
        Path(report.location, MANIFEST).unlink()
        key = (older / KEYS).read_text().split()[0]
        (place / "blobs" / key).write_bytes(b"rot"), (tmp_path / "home/blobs" / key).unlink()
        assert empty.restore(place, reuse_store=True).problems == [f"{place}/blobs/{key} is damaged"]
        assert [region.name for region in empty.regions()] == ["a"]


@pytest.mark.parametrize("on_s3", [False, True])
def test_uploads_of_any_name_and_size_are_backed_up_and_restored(new_database, s3, tmp_path, on_s3):
    files = {
        "flight/1.jpg": b"photo",
        "empty.csv": b"",
        " Süd 50% [a]#b+c?.jpg ": b"odd",
        ".big": os.urandom(17 * 2**20),
    }
    place = "s3://urbanloc/with-uploads" if on_s3 else tmp_path / "backups"
    with Workspace(tmp_path / "first", database_url=new_database()) as original:
        upload = uploads.add(original._session.stores, ((name, BytesIO(data)) for name, data in files.items()))
        report = original.backup(place)
        assert (report.complete, report.copied, original.backup(place).copied) == (True, 4, 0)
    with Workspace(tmp_path / "second", database_url=new_database()) as restored:
        assert restored.restore(place).complete
        folder = Path(uploads.find(restored._session.stores, upload))
        assert {name: (folder / name).read_bytes() for name in files} == files
