"""Backups, in a folder or on S3. Each is a subfolder with the database at one moment, and all share `blobs`."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pydantic

from urbanloc.errors import InputError, NotFoundError, writing_to
from urbanloc.storage import dumps, reader_role, schema
from urbanloc.storage.blobs import BACKUP_NAME, BlobStore, key_of
from urbanloc.storage.database import query
from urbanloc.storage.folders import scratch_folder
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Progress, batched

DUMP, KEYS, MANIFEST = "database.sql.gz", "blobs.txt", "backup.json"
_NAME = re.compile(BACKUP_NAME)
_THREADS = 16
_SPOOL_BYTES = 2**24


class _Manifest(pydantic.BaseModel):
    regions: dict[str, str]
    """Each one's prefix in the store."""
    migrations: list[int]
    blobs: int


@dataclass
class BackupReport:
    location: str
    """Of this one backup."""
    regions: list[str]
    blobs: int = 0
    copied: int = 0
    """The rest were there already."""
    in_place: int = 0
    """The photos that are used in place, whose pixels are in the user's bucket and in no backup."""
    problems: list[str] = field(default_factory=list)
    """Blobs that are missing or damaged."""

    @property
    def complete(self) -> bool:
        return not self.problems


def back_up(stores: Stores, location: str, progress: Progress) -> BackupReport:
    if f"{location}/blobs/".startswith(f"{stores.store_location.rstrip('/')}/"):
        raise InputError(f"{location} would put the backup inside the workspace's own store. Choose another place.")
    db, target = stores.db, BlobStore(_made(location))
    with stores.reading(None), _scratch() as scratch:
        with db.transaction(), Path(scratch, KEYS).open("w", encoding="utf-8") as listing:
            db.execute("backup.freeze")
            snapshot, regions = db.row("backup.snapshot"), dict(db.rows("backup.regions"))
            migrations = [row.number for row in db.rows("schema.applied")]
            in_place = db.value("backup.in_place")
            progress("database", 0, None)
            dumps.dump(db, snapshot.id, Path(scratch, DUMP))
            listing.writelines(f"{key}\n" for key in _keys(stores))
        name = snapshot.taken_at.strftime("%Y%m%dT%H%M%S.%f")[:-3] + "Z"
        report = BackupReport(f"{location}/{name}", list(regions), in_place=in_place)
        _copy_all(Path(scratch, KEYS), stores.blobs, BlobStore(f"{location}/blobs"), report, progress)
        for file in (DUMP, KEYS):
            with Path(scratch, file).open("rb") as content:
                target.write(f"{name}/{file}", content)
    if "://" not in location:
        os.sync()
    manifest = _Manifest(regions=regions, migrations=migrations, blobs=report.blobs)
    target.write(f"{name}/{MANIFEST}", manifest.model_dump_json(indent=1).encode())
    return report


def restore(stores: Stores, location: str, reuse_store: bool, progress: Progress) -> BackupReport:
    db, (root, name, manifest) = stores.db, _find(location)
    if db.value("backup.has_data"):
        raise InputError(
            "This workspace has data, so nothing was restored. Set URBANLOC_HOME, or URBANLOC_DATABASE_URL and "
            "URBANLOC_STORE, to an empty one."
        )
    if set(manifest.migrations) - {row.number for row in db.rows("schema.applied")}:
        raise InputError(f"{location} was written by a newer urbanloc. Upgrade urbanloc to restore it.")
    if not reuse_store and set(manifest.regions.values()) & set(stores.blobs.folders()):
        raise InputError(
            f"The store {stores.store_location} already holds this backup's regions, and two databases that share "
            "blobs delete each other's. Use another store, or --reuse-store if no other database uses this one."
        )
    source, report = BlobStore(root), BackupReport(f"{root}/{name}", list(manifest.regions))
    with _scratch() as scratch:
        for file in (DUMP, KEYS):
            with Path(scratch, file).open("wb") as copy:
                source.download(f"{name}/{file}", copy)
        _copy_all(Path(scratch, KEYS), BlobStore(f"{root}/blobs"), stores.blobs, report, progress)
        if report.blobs != manifest.blobs:
            raise InputError(f"{report.location}/{KEYS} is damaged. Restore an older backup, with --reuse-store.")
        progress("database", 0, None)
        dumps.load(db, Path(scratch, DUMP))
    schema.migrate(db)
    reader_role.set_up(db)
    db.execute("backup.analyze")
    report.in_place = db.value("backup.in_place")
    return report


@contextmanager
def _scratch() -> Iterator[Path]:
    with writing_to(f"the dump in {tempfile.gettempdir()} (TMPDIR)"), scratch_folder("urbanloc-backup-") as folder:
        yield folder


def _made(location: str) -> str:
    if "://" not in location:
        try:
            Path(location).mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {location}: {error.strerror}.") from None
    return location


def _keys(stores: Stores) -> Iterator[str]:
    yield from (row.key for row in stores.db.stream(query("blobs.all_named").format(named=stores.named())))
    for upload in stores.db.rows("backup.uploads"):
        yield from stores.blobs.keys(f"uploads/{upload.id}")


def _find(location: str) -> tuple[str, str, _Manifest]:
    """The backup that `location` names, or the newest whole one in it."""
    parent, _, last = location.rpartition("/")
    root = parent if _NAME.fullmatch(last) else location
    if "://" in root or Path(root).is_dir():
        store = BlobStore(root)
        for name in [last] if root == parent else sorted(filter(_NAME.fullmatch, store.folders()), reverse=True):
            if store.has(f"{name}/{MANIFEST}"):
                try:
                    return root, name, _Manifest.model_validate_json(store.get(f"{name}/{MANIFEST}"))
                except pydantic.ValidationError:
                    raise InputError(f"{root}/{name}/{MANIFEST} is damaged. Restore an older backup.") from None
    raise InputError(f"There is no finished backup in {location}. Name the place that `urbanloc db backup` was given.")


def _copy_all(listing: Path, source: BlobStore, target: BlobStore, report: BackupReport, progress: Progress) -> None:
    def copy(key: str) -> bool:
        try:
            return not target.has(key) and _copy(key, source, target, report.problems.append)
        except NotFoundError:
            report.problems.append(f"{source.location}/{key} is missing")
            return False

    with listing.open(encoding="utf-8") as lines, ThreadPoolExecutor(_THREADS) as threads:
        total = sum(1 for _ in lines)
        lines.seek(0)
        keys = (line.rstrip("\r\n") for line in lines)
        for batch in batched(keys, 20 * _THREADS):
            report.copied += sum(threads.map(copy, batch))
            report.blobs += len(batch)
            progress("blobs", report.blobs, total)


def _copy(key: str, source: BlobStore, target: BlobStore, complain: Callable[[str], None]) -> bool:
    prefix = key.partition("/")[0]
    if prefix == "uploads":
        # obstore cannot read from one store while it writes to another, and an upload may be too large for memory.
        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
            source.download(key, spool)
            spool.seek(0)
            target.write(key, spool)
        return True
    if key_of(prefix, data := source.get(key)) != key:
        complain(f"{source.location}/{key} is damaged")
        return False
    target.write(key, data)
    return True
