"""Errors as replies: a status, and JSON with a `code` and a `detail` that says what to do."""

import math
from collections.abc import Mapping
from http import HTTPStatus

import psycopg
import pydantic
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from urbanloc.errors import BusyError, NotFoundError, SetupError, UrbanlocError, WorkerError, describe_faults

RETRY_SECONDS = 5

_STATUSES: dict[type[Exception], int] = {NotFoundError: 404, BusyError: 409, SetupError: 503, WorkerError: 503}


class Problem(pydantic.BaseModel):
    code: str
    detail: str


class Overloaded(HTTPException):
    def __init__(self, cause: str, retry_seconds: float) -> None:
        super().__init__(429, f"{cause} Try again later.", {"Retry-After": str(max(1, math.ceil(retry_seconds)))})


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    if status == 503:
        headers = {"Retry-After": str(RETRY_SECONDS), **(headers or {})}
    body = Problem(code=HTTPStatus(status).phrase, detail=detail.encode(errors="replace").decode())
    return JSONResponse(body.model_dump(), status, headers)


def answer_errors(app: FastAPI) -> None:
    @app.exception_handler(UrbanlocError)
    async def ours(_: Request, error: UrbanlocError) -> JSONResponse:
        return problem(next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 400), str(error))

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> JSONResponse:
        return problem(error.status_code, str(error.detail), error.headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        if isinstance(error.body, bytes):
            return problem(415, "Send JSON, with the header `Content-Type: application/json`.")
        return problem(400, describe_faults(error.errors()))

    @app.exception_handler(ClientDisconnect)
    async def left(*_: object) -> JSONResponse:
        return problem(400, "The request broke off.")

    @app.exception_handler(psycopg.DataError)
    @app.exception_handler(UnicodeEncodeError)
    async def unstorable(_: Request, error: Exception) -> JSONResponse:
        return problem(400, f"A value cannot be used: {str(error).splitlines()[0]}")

    @app.exception_handler(psycopg.OperationalError)
    async def lost(_: Request, error: psycopg.OperationalError) -> JSONResponse:
        return problem(503, f"The database did not answer: {str(error).splitlines()[0]}")
