import pydantic
from fastapi import APIRouter

from urbanloc.platform.http.security import Calling
from urbanloc.storage.tokens import Role

router = APIRouter(tags=["operations"])


class Holder(pydantic.BaseModel):
    name: str | None = pydantic.Field(description="Null for the workspace's own token.")
    role: Role


@router.get("/me")
async def describe_token(caller: Calling) -> Holder:
    """The name and the role of the token that was sent."""
    return Holder(**caller._asdict())
