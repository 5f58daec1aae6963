"""What people say of objects, changes and a register's entries. Each review returns its object's id."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import pydantic

from urbanloc.jobs.requests import Request

if TYPE_CHECKING:
    from urbanloc.jobs.inventory.reviews import Recorded
    from urbanloc.jobs.session import Session
    from urbanloc.storage.database import Row
    from urbanloc.storage.regions import RegionRecord

Id = Annotated[int, pydantic.Field(ge=0, lt=2**63)]
Marks = Annotated[
    tuple[tuple[Annotated[Id, pydantic.Strict()] | str, float, float], ...], pydantic.Field(min_length=1, max_length=50)
]
AttributeName = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1, max_length=63)]


class _Signed(Request):
    reviewer: str | None = None
    """The reviewer's name."""
    note: str | None = None
    """A note to keep with the review."""

    def signature(self, *texts: object) -> dict[str, Any]:
        """Check the request's own texts and these others, and return who says so and why."""
        from urbanloc.jobs.inventory.reviews import check_texts

        check_texts(text for text in (*dict(self).values(), *texts) if isinstance(text, str))
        return {"reviewer": self.reviewer, "note": self.note}


class Recording(_Signed):
    """A request that adds a row to the view `reviews`."""

    def run(self, session: "Session") -> int:
        return self.record(session).object_id

    @abstractmethod
    def record(self, session: "Session") -> "Recorded": ...


class Review(Recording):
    action: ClassVar[str]
    positional: ClassVar[tuple[str, ...]] = ("object_id",)

    object_id: int
    """Its id in the view objects."""

    def record(self, session: "Session") -> "Recorded":
        from urbanloc.jobs.inventory.reviews import record

        about, region = self.signature() | {"action": self.action}, session.region(self.region)
        return record(session.stores.db, region, self.object_id, lambda target: about | self.changes(region, target))

    def changes(self, region: "RegionRecord", target: "Row") -> dict[str, Any]:
        return {}


class Confirm(Review):
    """Confirm that an object is real, or restore a removed one. It stays on the map even if it loses its photos."""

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
    """The object's class, such as street_light."""
    label: str | None = None
    """Its finer name, such as regulatory--stop--g1."""

    def changes(self, region: "RegionRecord", target: "Row") -> dict[str, Any]:
        from urbanloc.jobs.inventory.reviews import new_names

        return new_names(target, self.object_class, self.label)


class Annotate(Review):
    """Set an object's attributes, such as its condition."""

    action, positional = "annotate", ("object_id", "attributes")

    attributes: dict[AttributeName, pydantic.StrictBool | int | pydantic.FiniteFloat | str | None] = pydantic.Field(
        min_length=1, max_length=100
    )
    """Names and values. An empty value removes that attribute, and those that are not named stay."""

    def changes(self, region: "RegionRecord", target: "Row") -> dict[str, Any]:
        self.signature(*self.attributes, *self.attributes.values())
        return {"attributes": {name: None if value == "" else value for name, value in self.attributes.items()}}


class Merge(Review):
    """Merge a duplicate into another object, which is confirmed and gets its attributes."""

    action, positional = "merge", ("object_id", "into")

    into: Id
    """The id of the object that stays."""

    def record(self, session: "Session") -> "Recorded":
        from urbanloc.jobs.inventory.reviews import merge

        return merge(session.stores.db, session.region(self.region), self.object_id, self.into, self.signature())


class Split(Review):
    """Split an object in two, by marking the second in one or more photos. Gives the new id."""

    action, positional = "split", ("object_id", "marks")

    marks: Marks
    """For each photo, its name and the pixel of the second object's centre."""

    def record(self, session: "Session") -> "Recorded":
        from urbanloc.jobs.inventory.additions import split_object

        about = self.signature(*(mark[0] for mark in self.marks))
        return split_object(session.stores, session.region(self.region), self.object_id, self.marks, about)


class ResetReviews(Review):
    """Undo all reviews of an object. They stay in the view reviews."""

    action = "reset"


class AddObject(Recording):
    """Put an object that was missed on the map, from its pixel in one or more photos."""

    positional = ("object_class", "marks")

    object_class: str = pydantic.Field(validation_alias=pydantic.AliasChoices("class", "object_class"))
    """The object's class, such as street_light."""
    marks: Marks
    """For each photo, its name and the pixel of the object's centre: X from the left, and Y from the top."""
    label: str | None = None
    """Its finer name, such as regulatory--stop--g1."""
    size_m: float | None = pydantic.Field(None, ge=0.05, le=20)
    """Its longer side in metres, if that is unusual for its class."""

    def record(self, session: "Session") -> "Recorded":
        from urbanloc.jobs.inventory.additions import add_object

        region, about = session.region(self.region), self.signature(*(mark[0] for mark in self.marks))
        return add_object(session.stores, region, self.object_class, self.marks, self.size_m, self.label, about)


class UndoReview(Recording):
    """Undo one review, and leave the object's others in force."""

    positional = ("review_id",)

    review_id: Id
    """Its id in the view reviews."""

    def record(self, session: "Session") -> "Recorded":
        from urbanloc.jobs.inventory.reviews import undo

        return undo(session.stores.db, session.region(self.region), self.review_id, self.signature())


class DecideChange(Recording):
    """Accept or dismiss the report that an object appeared, moved or has gone."""

    positional = ("change_id", "decision")

    change_id: Id
    """Its id in the view object_changes."""
    decision: Literal["accept", "dismiss"]
    """A dismissed change leaves that view."""

    def record(self, session: "Session") -> "Recorded":
        from urbanloc.jobs.inventory.decisions import decide_change

        region = session.region(self.region)
        return decide_change(session.stores.db, region, self.change_id, self.decision, self.signature())


class DecideEntry(_Signed):
    """Decide whether a register's entry is right. Its object is corrected to agree."""

    positional = ("entry_id", "decision")

    entry_id: Id
    """Its id in the view asset_matches."""
    decision: Literal["correct", "absent", "misplaced", "misclassified", "undecided"]
    """Your decision. It replaces any earlier one, and undoes its effect."""
    if_status: str | None = None
    """Refuse unless the entry still has this status."""

    def run(self, session: "Session") -> None:
        from urbanloc.jobs.inventory.decisions import decide_entry

        region = session.region(self.region)
        decide_entry(session.stores.db, region, self.entry_id, self.decision, self.if_status, self.signature())


REVIEWS = {request.action: request for request in Review.__subclasses__()}
