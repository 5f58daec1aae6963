import pydantic
from fastapi import APIRouter

from urbanloc.jobs.queue.records import Schedule
from urbanloc.jobs.queue.schedules import Schedules
from urbanloc.platform.http.sessions import LentSession

router = APIRouter(tags=["schedules"])


class Timing(pydantic.BaseModel, extra="forbid"):
    cron: str = pydantic.Field(examples=["30 2 * * *"])
    time_zone: str = pydantic.Field("UTC", examples=["Europe/Berlin"])


@router.get("/schedules")
def list_schedules(session: LentSession) -> list[Schedule]:
    return Schedules(session).list()


@router.get("/regions/{region}/schedule")
def describe_schedule(region: str, session: LentSession) -> Schedule:
    return Schedules(session).get(region)


@router.put("/regions/{region}/schedule")
def set_schedule(region: str, timing: Timing, session: LentSession) -> Schedule:
    return Schedules(session).set(region, timing.cron, timing.time_zone)


@router.delete("/regions/{region}/schedule", status_code=204)
def remove_schedule(region: str, session: LentSession) -> None:
    Schedules(session).remove(region)
