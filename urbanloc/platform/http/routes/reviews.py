"""What a reviewer may say of objects, changes and a register's entries."""

from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal

import pydantic
from fastapi import APIRouter

from urbanloc.jobs.requests.reviews import REVIEWS, AddObject, DecideChange, DecideEntry, Recording, UndoReview
from urbanloc.jobs.session import Session
from urbanloc.platform.http.bodies import body_of
from urbanloc.platform.http.gis.requests import Id
from urbanloc.platform.http.security import Calling, needs
from urbanloc.platform.http.sessions import LentSession
from urbanloc.storage.tokens import Caller

router = APIRouter(tags=["reviews"])

_BODIES = (body_of(request, "object_id", action=(Literal[action], ...)) for action, request in REVIEWS.items())
_Review: Any = Annotated[reduce(or_, _BODIES), pydantic.Field(discriminator="action")]
_Addition: Any = body_of(AddObject)
_Undoing: Any = body_of(UndoReview, "review_id")
_OfChange: Any = body_of(DecideChange, "change_id")
_OfEntry: Any = body_of(DecideEntry, "entry_id")


class Reviewed(pydantic.BaseModel):
    id: int = pydantic.Field(description="The object's id.")
    review: int = pydantic.Field(description="The id in `reviews`, by which it can be undone.")


@router.post("/regions/{region}/objects/{object_id}/reviews", status_code=201, openapi_extra=needs("reviewer"))
def review_object(region: str, object_id: Id, review: _Review, session: LentSession, caller: Calling) -> Reviewed:
    return _record(REVIEWS[review.action].parse(region=region, object_id=object_id, **_signed(review, caller)), session)


@router.post("/regions/{region}/objects", status_code=201, openapi_extra=needs("reviewer"))
def add_object(region: str, addition: _Addition, session: LentSession, caller: Calling) -> Reviewed:
    """Add an object that was missed, from its pixel in one or more photos. A number names a photo by its id."""
    return _record(AddObject.parse(region=region, **_signed(addition, caller)), session)


@router.post("/regions/{region}/reviews/{review_id}/undo", status_code=201, openapi_extra=needs("reviewer"))
def undo_review(region: str, review_id: Id, body: _Undoing, session: LentSession, caller: Calling) -> Reviewed:
    return _record(UndoReview.parse(region=region, review_id=review_id, **_signed(body, caller)), session)


@router.post("/regions/{region}/changes/{change_id}/decision", status_code=201, openapi_extra=needs("reviewer"))
def decide_change(region: str, change_id: Id, body: _OfChange, session: LentSession, caller: Calling) -> Reviewed:
    return _record(DecideChange.parse(region=region, change_id=change_id, **_signed(body, caller)), session)


@router.post("/regions/{region}/entries/{entry_id}/decision", status_code=204, openapi_extra=needs("reviewer"))
def decide_entry(region: str, entry_id: Id, body: _OfEntry, session: LentSession, caller: Calling) -> None:
    DecideEntry.parse(region=region, entry_id=entry_id, **_signed(body, caller)).run(session)


def _record(request: Recording, session: Session) -> Reviewed:
    recorded = request.record(session)
    return Reviewed(id=recorded.object_id, review=recorded.review_id)


def _signed(body: pydantic.BaseModel, caller: Caller) -> dict[str, Any]:
    """A review carries the name of its token. Only an admin may give another."""
    review = body.model_dump(exclude={"action"})
    return review if review["reviewer"] and caller.may("admin") else review | {"reviewer": caller.name}
