import io
import json
import math
from collections.abc import Iterator
from typing import Any, Literal

import pydantic
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from urbanloc.errors import QueryError
from urbanloc.jobs.answers import readable, to_json
from urbanloc.jobs.export.spreadsheet import write_csv
from urbanloc.jobs.session import Session
from urbanloc.platform.http.security import needs
from urbanloc.storage import readonly

MAX_ROWS = 100_000
MAX_CHARACTERS = 32_000_000
MAX_BATCH_BYTES = 32_000_000
"""No larger row could be part of an answer, so none is taken from the database."""
TIMEOUT_S = 30.0

router = APIRouter(tags=["sql"])

Value = str | bool | int | float | None


class Statement(pydantic.BaseModel, extra="forbid"):
    query: str = pydantic.Field(pattern=r"^[^\x00]+$", examples=["select class, count(*) from objects group by 1"])
    params: list[Value] | dict[str, Value] | None = pydantic.Field(None, description="For `%s` or `%(name)s`.")


class Table(pydantic.BaseModel):
    columns: list[str]
    types: list[str]
    rows: list[list[Any]]


@router.post(
    "/sql", response_model=Table, responses={200: {"content": {"text/csv": {}}}}, openapi_extra=needs("viewer")
)
async def sql(statement: Statement, request: Request, format: Literal["json", "csv"] = "json") -> Response:
    """Run one read-only statement on the views. An answer past the limits is an error, never a part of it."""
    with request.app.state.queries.place():
        async with request.app.state.sessions.lend() as session:
            return await run_in_threadpool(_answer, session, statement, format)


def _answer(session: Session, statement: Statement, format: str) -> Response:
    text = io.StringIO()
    timeout_s = min(session.settings.sql_timeout_s or math.inf, TIMEOUT_S)
    limits = readonly.Limits(timeout_s, is_timeout_for_all=True, batch_bytes=MAX_BATCH_BYTES)
    with readonly.ask(session.stores.db, statement.query, statement.params, limits) as answer:
        rows = _within_limits(readable(answer), text)
        if format == "csv":
            write_csv(text, [answer.columns])
            write_csv(text, rows)
            return Response(text.getvalue(), media_type="text/csv")
        text.write(f'{{"columns": {json.dumps(answer.columns)}, "types": {json.dumps(answer.types)}, "rows": [')
        text.writelines(f"{',' if index else ''}\n{to_json(row)}" for index, row in enumerate(rows))
    return Response(text.getvalue() + "]}", media_type="application/json")


def _within_limits(rows: Iterator[list[Any]], text: io.StringIO) -> Iterator[list[Any]]:
    for count, row in enumerate(rows, 1):
        yield row
        if count > MAX_ROWS or text.tell() > MAX_CHARACTERS:
            raise QueryError(
                f"The answer is larger than the limit of {MAX_ROWS:,} rows and {MAX_CHARACTERS:,} characters. Ask for "
                "it in parts, with ORDER BY and LIMIT, or use `urbanloc sql` or `urbanloc export`."
            )
