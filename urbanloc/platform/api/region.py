from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from urbanloc.platform.api.city_model import CityModelMethods
from urbanloc.platform.api.geodata import GeodataMethods
from urbanloc.platform.api.inventory import InventoryMethods
from urbanloc.platform.api.layers import LayerMethods
from urbanloc.platform.api.localize import LocalizeMethods
from urbanloc.platform.api.session import PathLike, listed, located

if TYPE_CHECKING:
    from urbanloc.ingest.run import IngestReport
    from urbanloc.jobs.build.run import BuildReport
    from urbanloc.jobs.settings import RegionSettings


class Region(CityModelMethods, GeodataMethods, InventoryMethods, LayerMethods, LocalizeMethods):
    """One map, with one CRS, its sources and its settings."""

    def ingest_photos(self, *paths: PathLike) -> "IngestReport":
        """Read folders of photos, or single photos, with their tags and any `cameras.csv` beside them."""
        from urbanloc.ingest.listing import is_file

        folders: dict[str, set[str] | None] = {}
        for location in map(located, paths):
            folder, _, name = location.rpartition("/")
            if not is_file(location):
                folders[location] = None
            elif (names := folders.setdefault(folder or "/", set())) is not None:
                names.add(name)
        return self._ingest(("photos", folder, {"only": names and sorted(names)}) for folder, names in folders.items())

    def ingest_detections(self, *paths: PathLike, photos: PathLike | None = None) -> "IngestReport":
        """Read COCO files, or folders of them. `photos` names the folder that they label, if names are ambiguous."""
        options = {"photos": None if photos is None else located(photos)}
        return self._ingest(("detections", located(path), options) for path in paths)

    def build(self, only: Collection[str] = (), *, retry_failed: bool = False) -> "BuildReport":
        """Bring the products up to date: all that the data supports, or `only` these.

        Every build tries failed units again. `retry_failed` also takes up the images that were set aside.
        """
        from urbanloc.jobs.build.run import build

        session = self._session
        with session.workers() as workers:
            return build(session.stores, workers, session.progress, self._record, listed(only), retry_failed)

    def plan(self, only: Collection[str] = ()) -> "BuildReport":
        """What `build` would find stale, and why. Changes nothing."""
        from urbanloc.jobs.build.run import plan

        return plan(self._session.stores.db, self._record, listed(only))

    def describe(self) -> dict[str, Any]:
        """Its CRS, height reference and extent, how much it holds, and when it was last built."""
        return dict(self._session.stores.db.row("regions.describe", name=self._record.name)._asdict())

    @property
    def settings(self) -> "RegionSettings":
        from urbanloc.jobs.settings import parse_settings

        return parse_settings(self._record.settings)

    def configure(self, /, **settings: Any) -> None:
        """Change settings. None restores a default."""
        from urbanloc.jobs.settings import parse_settings

        record = self._record
        checked = parse_settings(
            {name: value for name, value in (record.settings | settings).items() if value is not None}
        )
        self._session.stores.db.execute(
            "regions.set_settings", region=record.id, settings=checked.model_dump(exclude_unset=True)
        )

    def remove(self) -> None:
        """Delete the region and everything in it. The files that it was read from are not touched."""
        from urbanloc.jobs.build.run import exclusively

        stores, record = self._session.stores, self._record
        with exclusively(stores.db, record):
            stores.db.execute("regions.remove", region=record.id)
        stores.collect(record)
