"""What is remembered with a Mapillary source."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Literal

import pydantic

from urbanloc.ingest.run import ReaderOptions

SIZES = ("original", "2048", "1024", "256")


class Options(ReaderOptions, coerce_numbers_to_str=True, str_strip_whitespace=True):
    bbox: tuple[float, float, float, float] | None = None
    is_list: bool = False
    """Whether the source's location is a GeoJSON file that lists the images."""
    images: bool = True
    size: Literal["original", "2048", "1024"] = "2048"
    since: date | None = None
    until: Annotated[date, pydantic.Field(lt=date.max)] | None = None
    """The last day that counts, in UTC."""
    creators: tuple[Annotated[str, pydantic.StringConstraints(min_length=1, to_lower=True)], ...] = ()
    """User names or ids."""
    organizations: tuple[Annotated[str, pydantic.StringConstraints(pattern=r"^\d+$")], ...] = ()

    @pydantic.field_validator("until")
    @classmethod
    def _after_since(cls, until: date | None, info: pydantic.ValidationInfo) -> date | None:
        if until and (since := info.data.get("since")) and until < since:
            raise ValueError(f"it is before the first day, {since}")
        return until

    @property
    def period(self) -> tuple[datetime, datetime]:
        """From the first moment that counts to the first that does not."""
        end = self.until + timedelta(days=1) if self.until else date.max
        return datetime.combine(self.since or date.min, time(), UTC), datetime.combine(end, time(), UTC)

    @property
    def pixel_fields(self) -> list[str]:
        """The size asked for, then those to make do with."""
        index = SIZES.index(self.size)
        return [f"thumb_{size}_url" for size in (*SIZES[index:-1], *reversed(SIZES[:index]), SIZES[-1])]
