from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote, urlencode

from psycopg.conninfo import conninfo_to_dict

from urbanloc.errors import InputError, SetupError
from urbanloc.jobs.environment import read_settings
from urbanloc.jobs.session import Session
from urbanloc.options import PathLike
from urbanloc.platform.cluster.ray_cluster import RayCluster
from urbanloc.storage import reader_role, readonly, regions
from urbanloc.storage.readonly import Answer, Limits, Params
from urbanloc.storage.tokens import Tokens
from urbanloc.storage.work import Progress

if TYPE_CHECKING:
    import pandas as pd

    from urbanloc.jobs.queue.schedules import Schedules
    from urbanloc.jobs.refresh import RefreshReport
    from urbanloc.platform.api.jobs import Jobs
    from urbanloc.platform.api.region import Region
    from urbanloc.storage.backup import BackupReport


class Workspace:
    """A database and a blob store, with the regions in them. Arguments override the `URBANLOC_*` variables."""

    def __init__(
        self,
        home: PathLike | None = None,
        *,
        database_url: str | None = None,
        store: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        settings = read_settings(home=home, database_url=database_url, store=store)
        self._session = Session(settings, RayCluster(), progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()

    @property
    def home(self) -> Path:
        return self._session.settings.home

    def region(self, name: str) -> "Region":
        """A region by name. One that does not exist is created by the first ingest into it."""
        from urbanloc.platform.api.region import Region

        regions.check_name(name)
        return Region(self._session, name)

    def regions(self) -> list["Region"]:
        return [self.region(row.name) for row in self._session.stores.db.rows("regions.names")]

    @property
    def jobs(self) -> "Jobs":
        from urbanloc.platform.api.jobs import Jobs

        return Jobs(self._session)

    @property
    def schedules(self) -> "Schedules":
        from urbanloc.jobs.queue.schedules import Schedules

        return Schedules(self._session)

    @property
    def tokens(self) -> Tokens:
        return Tokens(self._session.stores.db)

    def refresh(self, region: str, **options: Any) -> "RefreshReport":
        """Read a region's sources again, and build what is stale, as its schedule does."""
        from urbanloc.jobs.requests.build import Refresh

        return Refresh.parse(region=region, **options).run(self._session)

    def serve(self, host: str | None = None, port: int | None = None, **options: Any) -> AbstractContextManager[str]:
        """Answer HTTP and run jobs in the background, and give the URL. See docs/service.md."""
        from urbanloc.platform.http.options import ServeOptions
        from urbanloc.platform.http.service import serving

        return serving(self._session, ServeOptions.parse(host=host, port=port, **options))

    def add_region(self, name: str, **options: Any) -> "Region":
        """Create a region. The options are `bbox` or `area`, `crs` and `heights`, as in `urbanloc region add`."""
        from urbanloc.jobs.requests.regions import AddRegion

        AddRegion.parse(region=name, **options).run(self._session)
        return self.region(name)

    def backup(self, place: PathLike) -> "BackupReport":
        """Add a backup to a folder or an `s3://` prefix, with the blobs that it lacks. Builds may run meanwhile."""
        from urbanloc.storage.backup import back_up

        return back_up(self._session.stores, _location(place), self._session.progress)

    def restore(self, place: PathLike, *, reuse_store: bool = False) -> "BackupReport":
        """Fill this workspace, which must be empty, from the newest backup in `place` or from the one that it names.

        `reuse_store` says that the store may already hold the blobs, and that no other database uses it.
        """
        from urbanloc.storage.backup import restore

        return restore(self._session.stores, _location(place), reuse_store, self._session.progress)

    def sql(self, query: str, params: Params = None) -> "pd.DataFrame":
        """Run one read-only statement on the views. The result is a GeoDataFrame if it has a geometry."""
        from urbanloc.jobs.export.frames import to_frame

        with self._ask(query, params, is_kept=True) as answer:
            return to_frame(answer, answer.rows)

    def stream(self, query: str, params: Params = None) -> AbstractContextManager[Answer]:
        """Like `sql`, but row by row and in constant memory."""
        return self._ask(query, params, is_kept=False)

    def _ask(self, query: str, params: Params, is_kept: bool) -> AbstractContextManager[Answer]:
        limits = Limits(self._session.settings.sql_timeout_s, is_kept=is_kept)
        return readonly.ask(self._session.stores.db, query, params, limits)

    def read_only_url(self) -> str:
        """For psql and QGIS. With the embedded server, it works for as long as this workspace is open."""
        reader_role.set_up(self._session.stores.db)  # An administrator may have allowed more of its limits since.
        conninfo = reader_role.conninfo(self._session.stores.db)
        if conninfo is None:
            raise SetupError("The role in URBANLOC_DATABASE_URL may not create a read-only role. Grant it CREATEROLE.")
        parts = {name: str(value) for name, value in conninfo_to_dict(conninfo).items()}
        user, password, database = (quote(parts.pop(name), safe="") for name in ("user", "password", "dbname"))
        return f"postgresql://{user}:{password}@/{database}?{urlencode(parts, quote_via=quote, safe='/')}"


def _location(place: PathLike) -> str:
    from urbanloc.ingest.stored import resolved

    if not str(place):
        raise InputError("Name a folder or an s3:// prefix for the backup.")
    return resolved(place)
