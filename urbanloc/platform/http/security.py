"""Tokens and their roles, and the headers that keep a browser to this server."""

import secrets
from collections.abc import Sequence
from typing import Annotated, Any

import psycopg
from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from urbanloc.errors import SetupError
from urbanloc.platform.http.errors import Overloaded, problem
from urbanloc.platform.http.sessions import SessionPool
from urbanloc.storage.tokens import PREFIX, Caller, Role, Tokens

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; worker-src 'self' blob:; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
"""On every reply whose route does not set them itself."""


def needs(role: Role) -> dict[str, Any]:
    """For a route's `openapi_extra`. Without it, a viewer may GET, and any other method needs an admin."""
    return {"x-role": role}


def role_for(route: BaseRoute | None, method: str) -> Role:
    stated: dict[str, Role] = getattr(route, "openapi_extra", None) or {}
    return stated.get("x-role", "viewer" if method == "GET" else "admin")


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["user"]
    return caller


Calling = Annotated[Caller, Depends(_caller)]


class Guard:
    """Middleware, since FastAPI reads a request's body before it runs a route's dependencies."""

    def __init__(
        self, app: ASGIApp, token: str, sessions: SessionPool, public: Sequence[BaseRoute], private: Sequence[BaseRoute]
    ) -> None:
        self._app, self._token, self._sessions = app, token.encode(), sessions
        self._public, self._private = public, private

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = None if scope["type"] == "lifespan" else await self._refusal(scope)
        await (refusal or self._app)(scope, receive, send_with_headers)

    async def _refusal(self, scope: Scope) -> Response | None:
        method = scope.get("method", "GET").replace("HEAD", "GET")
        if _route_of({**scope, "method": method}, self._public):
            return None
        try:
            caller = scope["user"] = await self._holder(scope)
        except (Overloaded, SetupError, psycopg.OperationalError):
            return problem(503, "The token cannot be checked, because the database does not answer.")
        if not caller:
            advice = "Send the header `Authorization: Bearer TOKEN`. `urbanloc token` prints the token."
            return problem(401, advice, {"WWW-Authenticate": "Bearer"})
        if caller.may("admin"):
            return None
        route = _route_of({**scope, "method": method}, self._private)
        if not caller.may(needed := role_for(route, method)):
            return problem(403, f"This needs the role {needed}, and the token's role is {caller.role}.")
        return None

    async def _holder(self, scope: Scope) -> Caller | None:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        if secrets.compare_digest((token := token.strip()).encode(), self._token):
            return Caller(None, "admin")
        if not token.startswith(PREFIX):
            return None
        async with self._sessions.lend() as session:
            return await run_in_threadpool(Tokens(session.stores.db).holder, token)


def _route_of(scope: Scope, routes: Sequence[BaseRoute]) -> BaseRoute | None:
    return next((route for route in routes if route.matches(scope)[0] == Match.FULL), None)
