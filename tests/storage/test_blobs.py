"""The store's errors, and which blobs are collected."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from urbanloc.errors import NotFoundError, SetupError, UnavailableError
from urbanloc.storage import blobs
from urbanloc.storage.blobs import BlobStore
from urbanloc.storage.stores import Stores


class Shelf:
    """A region with one unit, whose versions are written by hand."""

    def __init__(self, region, stores):
        self.region, self.record, self.stores = region, region._record, stores
        self.run = stores.db.connection.execute
        unit = "insert into unit (region_id, stage, key, wanted) values (%s, 'by hand', '', '1') returning id"
        self.unit = self.run(unit, [self.record.id]).fetchone().id

    def put(self, data):
        return self.stores.blobs.put(self.record.prefix, data)

    def publish(self, key):
        result = self.stores.db.value("build.add_result", unit=self.unit, digest=0, blob=key, summary={})
        self.run("update unit set result_id = %s, published_id = %s where id = %s", [result, result, self.unit])

    def build_after(self, hours):
        """What the store holds once this much time has passed, and a build has run."""
        passed = timedelta(hours=hours)
        self.run("update loose_blob set since = since - %s where prefix = %s", [passed, str(self.record.prefix)])
        self.run("update result set replaced_at = replaced_at - %s where unit_id = %s", [passed, self.unit])
        self.region.build()
        return self.held()

    def held(self):
        return {self.stores.blobs.get(key) for key in self.stores.blobs.keys(self.record.prefix)}


@pytest.fixture
def shelf(new_region, stores):
    return Shelf(new_region(crs="EPSG:32632"), stores)


@pytest.fixture
def other(stores):
    opened = Stores(stores.db.url, stores.store_location)
    yield opened
    opened.close()


def test_a_replaced_version_outlives_any_number_of_builds_but_not_for_ever(shelf):
    for data in (b"old", b"new"):
        shelf.publish(shelf.put(data))
    assert [shelf.build_after(hours) for hours in (0, 1, 1, 7)] == [{b"old", b"new"}] * 4
    assert shelf.build_after(7) == {b"new"}


def test_a_long_reader_or_a_running_job_keeps_what_it_began_with(shelf, other):
    for data in (b"old", b"new"):
        shelf.publish(shelf.put(data))
    two_days_ago = "(extract(epoch from now()) / 60 - 2880)::int"
    other.db.connection.execute(f"select pg_advisory_lock_shared(hold_key(%s), {two_days_ago})", [shelf.record.prefix])
    assert shelf.build_after(7) == shelf.build_after(7) == {b"old", b"new"}

    other.db.connection.execute("select pg_advisory_unlock_all()")
    job = "insert into job (region, call, status, started_at) values (%s, %s, 'running', now() - interval '2 days')"
    shelf.run(job, [shelf.record.name, {"method": "localize"}])
    assert shelf.build_after(7) == shelf.build_after(7) == {b"old", b"new"}

    shelf.run("delete from job where region = %s", [shelf.record.name])
    shelf.build_after(0)
    assert shelf.build_after(7) == {b"new"}


def test_what_a_crashed_writer_left_is_swept_without_listing_the_store(shelf, stores, monkeypatch):
    shelf.publish(shelf.put(b"named"))
    with ThreadPoolExecutor(1) as thread:
        orphan = thread.submit(shelf.put, b"orphan").result()
    (partial := stores.blobs._folder / f"{orphan}#1").write_bytes(b"orph")
    assert shelf.build_after(1) == {b"named", b"orphan"}
    shelf.run("update loose_blob set since = since - interval '7 hours' where key = %s", [orphan])
    with monkeypatch.context() as patch:
        patch.delattr(BlobStore, "keys")
        assert stores.collect() == 1
    assert shelf.held() == {b"named"} and not partial.exists()


def test_a_writer_whose_locks_are_gone_loses_nothing(shelf, stores, other):
    """It writes again what was let go long ago, and the database then forgets its session, as in a restart."""
    shelf.publish(shelf.put(b"again"))
    shelf.run("delete from result where unit_id = %s", [shelf.unit])
    shelf.run("update loose_blob set since = since - interval '7 hours' where prefix = %s", [shelf.record.prefix])
    with other.writing(shelf.record):
        other.blobs.put(shelf.record.prefix, b"again"), other.blobs.put(shelf.record.prefix, b"fresh")
        shelf.run("select pg_terminate_backend(%s, 60000)", [other.db.connection.info.backend_pid])
        stores.collect(), stores.collect(removed_from=shelf.record)
    assert shelf.held() == {b"again", b"fresh"}


def test_a_writer_waits_for_a_collector_that_is_deleting_the_same_blob(shelf, stores, other, monkeypatch):
    key = shelf.put(b"contested")
    shelf.run("update loose_blob set since = since - interval '7 hours' where key = %s", [key])
    writer, delete = (
        threading.Thread(target=other.blobs.put, args=[shelf.record.prefix, b"contested"]),
        BlobStore.delete,
    )

    def delete_late(store, keys):
        writer.start(), writer.join(0.3)
        delete(store, keys)

    monkeypatch.setattr(BlobStore, "delete", delete_late)
    assert stores.collect() == 1
    writer.join()
    assert shelf.held() == {b"contested"}


def test_a_removed_regions_blobs_wait_for_whoever_is_reading(shelf, stores, other):
    shelf.publish(shelf.put(b"in use"))
    with other.reading(None):
        shelf.region.remove()
    assert shelf.held() == {b"in use"}
    shelf.run("update loose_blob set since = since - interval '7 hours' where prefix = %s", [shelf.record.prefix])
    stores.collect()
    assert shelf.held() == set()


def test_every_table_that_names_blobs_is_tracked(stores):
    tracked = stores.db.connection.execute("select tgrelid::regclass::text from pg_trigger where tgname = 'track_blob'")
    assert sorted(tracked) == sorted(stores.db.rows("blobs.tables"))


def test_an_s3_store_and_its_errors(s3, monkeypatch):
    store = BlobStore("s3://urbanloc/errors")
    key = store.put("region", b"0123456789")
    assert (store.get_range(key, 2, 3), store.has(key), list(store.keys("region"))) == (b"234", True, [key])
    store.delete([key, "region/absent"])
    with pytest.raises(NotFoundError, match="lacks"):
        store.get(key)

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    refused = BlobStore("s3://urbanloc/errors")
    for use in (lambda: refused.put("region", b""), lambda: refused.get(key), lambda: list(refused.keys("region"))):
        with pytest.raises(SetupError, match="Cannot use the store"):
            use()

    monkeypatch.setattr(blobs, "PATIENCE", timedelta(seconds=0.1))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        down = BlobStore("s3://urbanloc/errors")
        for use in (lambda: down.put("region", b""), lambda: down.get(key), lambda: down.delete([key])):
            with pytest.raises(UnavailableError, match="does not answer"):
                use()

    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(SetupError, match="no credentials"):
        BlobStore("s3://urbanloc/errors")
