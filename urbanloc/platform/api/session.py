"""What every part of the API shares: the settings, the stores and the way to workers."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from urbanloc.errors import SetupError
from urbanloc.jobs.environment import Settings
from urbanloc.platform.cluster import launcher
from urbanloc.storage import regions, schema
from urbanloc.storage.embedded import EmbeddedServer
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Progress

if TYPE_CHECKING:
    from urbanloc.platform.cluster.pool import WorkerPool

PathLike = str | os.PathLike[str]


class Session:
    def __init__(self, settings: Settings, progress: Progress) -> None:
        self.settings, self.progress = settings, progress
        self.server: EmbeddedServer | None = None
        if settings.database_url:
            url = settings.database_url.get_secret_value()
        else:
            try:
                self.server = EmbeddedServer(settings.home / "postgres", settings.idle_seconds)
            except OSError as error:
                raise SetupError(f"Cannot use {settings.home} as the workspace: {error}. Set URBANLOC_HOME.") from None
            url = self.server.url
        self.stores = Stores(url, settings.store_location)
        schema.migrate(self.stores.db)

    def workers(self, urgent: bool = False) -> "WorkerPool":
        """`urgent` workers start at once, even while a build holds every CPU, and run ahead of its workers."""
        from urbanloc.platform.cluster.pool import WorkerPool

        if (address := launcher.remote_address()) and self.server:
            raise SetupError(
                f"Workers of the cluster at {address} cannot reach the embedded database. Set URBANLOC_DATABASE_URL "
                "and URBANLOC_STORE to a server and a store that they can reach, or unset RAY_ADDRESS."
            )
        return WorkerPool(self.stores, self.settings.cpus, urgent)

    def close(self) -> None:
        self.stores.close()
        if self.server:
            self.server.close()


class RegionHandle:
    """The base of `Region`'s groups of methods."""

    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self.name = name

    def __repr__(self) -> str:
        return f"Region({self.name!r})"

    @property
    def _record(self) -> RegionRecord:
        return regions.get(self._session.stores.db, self.name)


def absolute(path: PathLike) -> Path:
    return Path(path).expanduser().resolve()


def located(path: PathLike) -> str:
    """Like `absolute`, for what may also be an `s3://` address."""
    from urbanloc.ingest.stored import resolved

    return resolved(path)


def listed(names: Collection[str]) -> list[str]:
    """A string is one name, not its letters."""
    return [names] if isinstance(names, str) else list(names)
