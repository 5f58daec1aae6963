import pydantic
from fastapi import APIRouter

from urbanloc.jobs.queue.records import Schedule
from urbanloc.platform.http.workspaces import LentWorkspace

router = APIRouter(tags=["schedules"])


class Timing(pydantic.BaseModel, extra="forbid"):
    cron: str = pydantic.Field(examples=["30 2 * * *"])
    time_zone: str = pydantic.Field("UTC", examples=["Europe/Berlin"])


@router.get("/schedules")
def list_schedules(workspace: LentWorkspace) -> list[Schedule]:
    return workspace.schedules.list()


@router.get("/regions/{region}/schedule")
def describe_schedule(region: str, workspace: LentWorkspace) -> Schedule:
    return workspace.schedules.get(region)


@router.put("/regions/{region}/schedule")
def set_schedule(region: str, timing: Timing, workspace: LentWorkspace) -> Schedule:
    return workspace.schedules.set(region, timing.cron, timing.time_zone)


@router.delete("/regions/{region}/schedule", status_code=204)
def remove_schedule(region: str, workspace: LentWorkspace) -> None:
    workspace.schedules.remove(region)
