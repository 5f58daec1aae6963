"""What every request runs in: the settings, the stores, and the way to workers."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from typing import Protocol

from urbanloc.errors import SetupError
from urbanloc.jobs.environment import Settings
from urbanloc.storage import regions, schema
from urbanloc.storage.embedded import EmbeddedServer
from urbanloc.storage.folders import make_private
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Progress, Workers

_WORKSPACE_NAMES = "postgres|blobs|api-token|generated-towns"


class Cluster(Protocol):
    """Where workers come from."""

    job_process: str
    """The module that a runner starts as its child. It passes this cluster to `queue.child.main`."""

    def remote_address(self) -> str | None: ...

    def pool(self, stores: Stores, cpus: int | None, urgent: bool) -> AbstractContextManager[Workers]: ...

    def child_environment(self) -> Mapping[str, str]:
        """The variables with which a child process shares the workers of this one."""


class Session:
    def __init__(self, settings: Settings, cluster: Cluster, progress: Progress | None = None) -> None:
        self.settings, self.cluster, self.progress = settings, cluster, progress or (lambda *_: None)
        self.server: EmbeddedServer | None = None
        if settings.database_url:
            url = settings.database_url.get_secret_value()
            if settings.home.is_dir():
                with suppress(OSError):  # With a server and a store of the user's own, it may not be needed at all.
                    make_private(settings.home, _WORKSPACE_NAMES)
        else:
            try:
                make_private(settings.home, _WORKSPACE_NAMES)
                self.server = EmbeddedServer(settings.home / "postgres", settings.idle_seconds)
            except OSError as error:
                raise SetupError(f"Cannot use {settings.home} as the workspace: {error}. Set URBANLOC_HOME.") from None
            url = self.server.url
        self.stores = Stores(url, settings.store_location, self.server.revive if self.server else None)
        schema.migrate(self.stores.db)

    def region(self, name: str) -> RegionRecord:
        return regions.get(self.stores.db, name)

    def workers(self, urgent: bool = False) -> AbstractContextManager[Workers]:
        """`urgent` workers start at once, even while a build holds every CPU, and run ahead of its workers."""
        self.check_cluster()
        return self.cluster.pool(self.stores, self.settings.cpus, urgent)

    def check_cluster(self) -> None:
        if (address := self.cluster.remote_address()) and self.server:
            raise SetupError(
                f"Workers of the cluster at {address} cannot reach the embedded database. Set URBANLOC_DATABASE_URL "
                "and URBANLOC_STORE to a server and a store that they can reach, or unset RAY_ADDRESS."
            )

    def close(self) -> None:
        self.stores.close()
        if self.server:
            self.server.close()
