from contextlib import suppress

import anyio
import anyio.to_thread
from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from urbanloc.errors import SetupError
from urbanloc.platform.http.sessions import LentSession

CHECK_SECONDS = 10

public = APIRouter(tags=["operations"])
router = APIRouter(tags=["operations"])


@public.get("/healthz")
async def health(request: Request, replicas: bool = True) -> dict[str, str]:
    """200 if the database answers and a replica is up, else 503. It needs no token, so it gives no details.

    With `replicas=false` the database alone counts, which is all that the map, the jobs and the metrics need.
    """
    missing = "The database does not answer."
    with suppress(SetupError), anyio.move_on_after(CHECK_SECONDS):
        async with request.app.state.sessions.lend():
            missing = "No replica is up to localize photos."
        if not replicas or await anyio.to_thread.run_sync(request.app.state.localizers.are_up, abandon_on_cancel=True):
            return {"status": "ok"}
    raise HTTPException(503, missing)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(request: Request, session: LentSession) -> Response:
    """For Prometheus."""
    state = request.app.state
    state.metrics.photos.set(state.photos.admitted)
    return Response(state.metrics.text(session), media_type=CONTENT_TYPE_PLAIN_0_0_4)
