"""Each review returns the object's id."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import pydantic

from urbanloc.jobs.requests import Request

if TYPE_CHECKING:
    from urbanloc.jobs.session import Session
    from urbanloc.storage.database import Row
    from urbanloc.storage.regions import RegionRecord


class _Signed(Request):
    reviewer: str | None = None
    """Who says so."""
    note: str | None = None
    """Why."""


class Review(_Signed):
    action: ClassVar[str]
    positional: ClassVar[tuple[str, ...]] = ("object_id",)

    object_id: int
    """Its id in the view objects."""

    def run(self, session: "Session") -> int:
        from urbanloc.jobs.inventory.reviews import check_texts, record

        check_texts(value for _, value in self if isinstance(value, str))
        about = {"action": self.action, "reviewer": self.reviewer, "note": self.note}
        region = session.region(self.region)
        return record(session.stores.db, region, self.object_id, lambda target: about | self.changes(region, target))

    def changes(self, region: "RegionRecord", target: "Row") -> dict[str, Any]:
        return {}


class Confirm(Review):
    """Say that an object is real. It stays on the map even if it loses its photos."""

    action = "confirm"


class Reject(Review):
    """Take an object off the map."""

    action = "reject"


class Move(Review):
    """Put an object where it really is."""

    action, positional = "move", ("object_id", "lon", "lat", "alt")

    lon: float
    lat: float
    alt: float | None = None
    """By default, it keeps its height."""
    sigma_m: float = 0.5
    """How well the new position is known, in metres."""

    def changes(self, region: "RegionRecord", target: "Row") -> dict[str, Any]:
        from urbanloc.jobs.inventory.reviews import new_position

        return new_position(region, target, self.lon, self.lat, self.alt, self.sigma_m)


class Relabel(Review):
    """Give an object another class, another label, or both."""

    action, positional = "relabel", ("object_id", "object_class", "label")

    object_class: str | None = pydantic.Field(None, validation_alias=pydantic.AliasChoices("class", "object_class"))
    """Such as street_light."""
    label: str | None = None
    """Its finer name, such as regulatory--stop--g1."""

    def changes(self, region: "RegionRecord", target: "Row") -> dict[str, Any]:
        from urbanloc.jobs.inventory.reviews import new_names

        return new_names(target, self.object_class, self.label)


class ResetReviews(Review):
    """Undo all reviews of an object. They stay in the view reviews."""

    action = "reset"


class AddObject(_Signed):
    """Put an object that was missed on the map, from its pixel in one or more photos."""

    positional = ("object_class", "marks")

    object_class: str = pydantic.Field(validation_alias=pydantic.AliasChoices("class", "object_class"))
    """Such as street_light."""
    marks: Annotated[tuple[tuple[str, float, float], ...], pydantic.Field(min_length=1, max_length=50)]
    """For each photo, its name and the pixel of the object's centre: X from the left, and Y from the top."""
    label: str | None = None
    """Its finer name, such as regulatory--stop--g1."""
    size_m: float | None = pydantic.Field(None, ge=0.05, le=20)
    """Its longer side in metres, if that is unusual for its class."""

    def run(self, session: "Session") -> int:
        from urbanloc.jobs.inventory.additions import add_object
        from urbanloc.jobs.inventory.reviews import check_texts

        check_texts([*(value for _, value in self if isinstance(value, str)), *(mark[0] for mark in self.marks)])
        region, about = session.region(self.region), {"reviewer": self.reviewer, "note": self.note}
        return add_object(session.stores, region, self.object_class, self.marks, self.size_m, self.label, about)


REVIEWS = {request.action: request for request in Review.__subclasses__()}
