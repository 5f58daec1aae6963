from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import quote, urlencode

from psycopg.conninfo import conninfo_to_dict

from urbanloc.errors import InputError, SetupError
from urbanloc.jobs.environment import read_settings
from urbanloc.platform.api.backups import BackupMethods
from urbanloc.platform.api.region import Region
from urbanloc.platform.api.session import PathLike, Session
from urbanloc.storage import readonly, regions
from urbanloc.storage.readonly import Answer, Params
from urbanloc.storage.work import Progress

if TYPE_CHECKING:
    import pandas as pd

    from urbanloc.jobs.queue.refresh import RefreshReport
    from urbanloc.platform.api.jobs import Jobs
    from urbanloc.platform.api.schedules import Schedules


class Workspace(BackupMethods):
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
        self._session = Session(settings, progress or (lambda *_: None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()

    @property
    def home(self) -> Path:
        return self._session.settings.home

    def region(self, name: str) -> Region:
        """A region by name. One that does not exist is created by the first ingest into it."""
        regions.check_name(name)
        return Region(self._session, name)

    def regions(self) -> list[Region]:
        return [self.region(row.name) for row in self._session.stores.db.rows("regions.names")]

    @property
    def jobs(self) -> "Jobs":
        from urbanloc.platform.api.jobs import Jobs

        return Jobs(self._session)

    @property
    def schedules(self) -> "Schedules":
        from urbanloc.platform.api.schedules import Schedules

        return Schedules(self._session)

    def refresh(self, region: str, *, retry_failed: bool = False) -> "RefreshReport":
        """Read a region's sources again, and build what is stale, as its schedule does."""
        from urbanloc.jobs.queue.refresh import refresh

        return refresh(self.region(region), retry_failed)

    def serve(
        self,
        host: str = "127.0.0.1",
        port: int = 8000,
        *,
        replicas: int | None = None,
        gpus: float | None = None,
        jobs: int = 1,
    ) -> AbstractContextManager[str]:
        """Answer HTTP and run jobs in the background, and give the URL. See docs/service.md."""
        from urbanloc.platform.http.service import serving

        return serving(self, host, port, replicas, gpus, jobs)

    def add_region(
        self,
        name: str,
        *,
        bbox: Sequence[float] | None = None,
        area: PathLike | None = None,
        crs: str | None = None,
        heights: str | None = None,
    ) -> Region:
        """Create a region, limited to `bbox` (west, south, east, north) or to the polygons in the file `area`.

        `heights` is `ellipsoid` or a vertical CRS. By default it comes from `crs`, or from the first data with one.
        """
        from urbanloc.ingest.area import choose_frame, read_area

        db = self._session.stores.db
        regions.check_name(name)
        if regions.find(db, name):
            raise InputError(f"There is already a region {name!r}.")
        limit = read_area(bbox, area)
        horizontal, vertical = choose_frame(crs, heights, limit)
        with db.transaction():
            record = regions.ensure(db, name, horizontal, limit)
            db.execute("regions.set_height_reference", region=record.id, height_reference=vertical)
        return self.region(name)

    def sql(self, query: str, params: Params = None) -> "pd.DataFrame":
        """Run one read-only statement on the views. The result is a GeoDataFrame if it has a geometry."""
        from urbanloc.jobs.export.frames import to_frame

        with self.stream(query, params) as answer:
            return to_frame(answer, answer.rows)

    def stream(self, query: str, params: Params = None) -> AbstractContextManager[Answer]:
        """Like `sql`, but row by row and in constant memory."""
        return readonly.ask(self._session.stores.db, query, params, self._session.settings.sql_timeout_s)

    def read_only_url(self) -> str:
        """For psql and QGIS. With the embedded server, it works for as long as this workspace is open."""
        conninfo = readonly.reader_conninfo(self._session.stores.db)
        if conninfo is None:
            raise SetupError("The role in URBANLOC_DATABASE_URL may not create a read-only role. Grant it CREATEROLE.")
        parts = {name: str(value) for name, value in conninfo_to_dict(conninfo).items()}
        user, password, database = (quote(parts.pop(name), safe="") for name in ("user", "password", "dbname"))
        return f"postgresql://{user}:{password}@/{database}?{urlencode(parts, quote_via=quote, safe='/')}"
