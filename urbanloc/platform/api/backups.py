from typing import TYPE_CHECKING

from urbanloc.errors import InputError
from urbanloc.platform.api.session import PathLike, Session, located

if TYPE_CHECKING:
    from urbanloc.storage.backup import BackupReport


class BackupMethods:
    """Backing up and restoring a whole workspace. A `place` is a folder or an `s3://` prefix."""

    _session: Session

    def backup(self, place: PathLike) -> "BackupReport":
        """Add a backup to `place`, copying only the blobs that it lacks. Builds and queries may go on meanwhile."""
        from urbanloc.storage.backup import back_up

        return back_up(self._session.stores, _location(place), self._session.progress)

    def restore(self, place: PathLike, *, reuse_store: bool = False) -> "BackupReport":
        """Fill this workspace, which must be empty, from the newest backup in `place` or from the one that it names.

        `reuse_store` says that the store may already hold the blobs, and that no other database uses it.
        """
        from urbanloc.storage.backup import restore

        return restore(self._session.stores, _location(place), reuse_store, self._session.progress)


def _location(place: PathLike) -> str:
    if not str(place):
        raise InputError("Name a folder or an s3:// prefix for the backup.")
    return located(place)
