"""Builds the FastAPI app from the modules of `routes`."""

import pkgutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib import import_module
from importlib.metadata import version

from fastapi import APIRouter, Depends, FastAPI
from fastapi.security import HTTPBearer

from urbanloc.jobs.session import Session
from urbanloc.platform.http import routes
from urbanloc.platform.http.admission import Admission
from urbanloc.platform.http.base_map import BaseMap
from urbanloc.platform.http.errors import Problem, answer_errors
from urbanloc.platform.http.localizers import Localizers
from urbanloc.platform.http.metrics import Metrics, Timing
from urbanloc.platform.http.security import Guard
from urbanloc.platform.http.sessions import CONNECTIONS, SessionPool

MAX_BODY_BYTES = 2**20
"""Unless a route states a `max_body_size` of its own."""
MIN_PHOTOS, PHOTOS_PER_REPLICA = 8, 4
"""How many photos may be arriving, waiting or at work."""


def create_app(
    open_session: Callable[[], Session], token: str, localizers: Localizers, base_map: BaseMap | None = None
) -> FastAPI:
    app = FastAPI(
        title="urbanloc",
        summary="A city's street photos and geodata as a living 3D map.",
        version=version("urbanloc"),
        docs_url=None,  # Both pages load their scripts from other hosts.
        redoc_url=None,
        responses={"4XX": {"model": Problem}, 503: {"model": Problem}},
        max_body_size=MAX_BODY_BYTES,
        lifespan=_lifespan,
    )
    app.state.sessions = SessionPool(open_session)
    app.state.localizers = localizers
    app.state.base_map = base_map
    app.state.photos = Admission(max(MIN_PHOTOS, PHOTOS_PER_REPLICA * localizers.count), "photos")
    app.state.queries = Admission(CONNECTIONS // 2, "SQL queries")
    app.state.metrics = Metrics()
    # Public routes come first, so that a path that one of them matches can reach no other.
    public, private = list(app.routes), []
    for router in _routers("public"):
        app.include_router(router)
        public += router.routes
    for router in _routers("router"):
        # This only tells OpenAPI of the token. `Guard` checks it.
        app.include_router(router, dependencies=[Depends(HTTPBearer(auto_error=False))])
        private += router.routes
    answer_errors(app)
    app.add_middleware(Guard, token, app.state.sessions, public, private)
    app.add_middleware(Timing, app.state.metrics)
    return app


def _routers(name: str) -> list[APIRouter]:
    modules = (import_module(f"{routes.__name__}.{found.name}") for found in pkgutil.iter_modules(routes.__path__))
    return [getattr(module, name) for module in modules if hasattr(module, name)]


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    app.state.sessions.close()
