import os
import stat
from pathlib import Path

import pytest

from urbanloc import Workspace
from urbanloc.platform.cluster import launcher
from urbanloc.storage.blobs import BlobStore
from urbanloc.storage.folders import scratch_folder

PREFIX = "0b2f6d0e-7a51-4c1b-9d53-3f4c5e6a7b8c"


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def is_private(path, below):
    """A file is out of others' reach if any folder on the way to it is."""
    return any(each.stat().st_mode & 0o077 == 0 for each in (path, *path.parents) if below in each.parents)


def test_a_new_workspace_is_private(workspace, tmp_path):
    assert stat.S_IMODE(workspace.home.stat().st_mode) == 0o700
    BlobStore(str(tmp_path / "store")).write(f"{PREFIX}/photo", b"pixels")
    assert is_private(tmp_path / "store" / PREFIX / "photo", tmp_path)


def test_an_open_workspace_is_closed_but_not_a_folder_with_other_files(stores, tmp_path):
    for name in ("old", "mixed"):
        (tmp_path / name / "blobs" / PREFIX).mkdir(parents=True)
    (tmp_path / "mixed/notes.txt").touch()
    for name in ("old", "mixed"):
        Workspace(tmp_path / name, database_url=stores.db.url).close()
        assert is_private(tmp_path / name / "blobs" / PREFIX, tmp_path)
    assert not is_private(tmp_path / "mixed/notes.txt", tmp_path)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_store_among_other_files_is_private_unless_it_is_shared_with_a_group(tmp_path, is_shared):
    (store := tmp_path / "store").mkdir()
    (store / "notes.txt").touch()
    store.chmod(0o2775 if is_shared else 0o775)
    BlobStore(str(store)).write(f"{PREFIX}/photo", b"pixels")
    assert is_private(store / PREFIX / "photo", tmp_path) != is_shared


def test_rays_folder_is_private_even_once_ray_has_opened_it():
    (folder := Path(launcher._private_folder())).chmod(0o777)
    assert folder.parent.stat().st_mode & 0o077 == 0


def test_a_scratch_folder_that_a_power_cut_left_is_removed_and_one_in_use_is_not(tmp_path):
    (left := tmp_path / "draft-abcdefgh").mkdir()
    (left / "in-use").touch()
    with scratch_folder("draft-", tmp_path) as first, scratch_folder("draft-", tmp_path):
        assert first.is_dir() and not left.exists()
    assert list(tmp_path.iterdir()) == []
