"""What the localization route hands over and gets back, wherever the work is done."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from urbanloc.jobs.localize.options import LocalizeOptions
from urbanloc.storage.regions import RegionRecord
from urbanloc.vision.arrays import Array


@dataclass(frozen=True)
class Upload:
    stores: tuple[str, str] = field(repr=False)
    """The database's URL and the store's location."""
    region: RegionRecord
    data: Array = field(repr=False)
    """The file's bytes, as an array, which Ray sends without copying it."""
    camera: dict[str, Any]
    """The photo's row of `cameras.csv`."""
    name: str
    options: LocalizeOptions
    overlay: bool


class Localized(NamedTuple):
    row: dict[str, Any]
    overlay: bytes | None


class Localizers(Protocol):
    count: int
    """How many photos they work on at once."""

    async def localize(self, upload: Upload) -> Localized: ...

    def are_up(self) -> bool: ...
