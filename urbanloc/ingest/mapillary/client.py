"""Requests to Mapillary. Errors are read by their body, because the status misleads, and none carries the token."""

import logging
import random
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

import httpx
import pydantic
from pydantic_settings import BaseSettings

from urbanloc.errors import InputError, UrbanlocError

BATCH = 50
THREADS = 8
ATTEMPTS = 6
THROTTLED_ATTEMPTS = 10
FIRST_WAIT_S = 0.25
MAX_PAGES = 200  # An image has a few hundred detections at most.

Record = dict[str, Any]


class ServiceError(UrbanlocError):
    """Mapillary did not give what was asked for. A later run may get it."""


class BlockedError(ServiceError):
    """A web page came in place of data."""


class UnknownIdError(ServiceError):
    """It was deleted, or the token may not see it."""


class TooMuchError(ServiceError):
    """A smaller request would succeed."""


class _Variables(BaseSettings, env_prefix="URBANLOC_MAPILLARY_", env_ignore_empty=True):
    token: pydantic.SecretStr = pydantic.Field(pydantic.SecretStr(""), validation_alias="MAPILLARY_TOKEN")
    graph_url: pydantic.HttpUrl = pydantic.HttpUrl("https://graph.mapillary.com")
    tiles_url: pydantic.HttpUrl = pydantic.HttpUrl("https://tiles.mapillary.com")


@dataclass(frozen=True)
class Client:
    token: pydantic.SecretStr
    graph_url: str
    tiles_url: str

    @classmethod
    def from_environment(cls) -> "Client":
        try:
            variables = _Variables()
        except pydantic.ValidationError as error:
            raise InputError.invalid(error, "Check the URBANLOC_MAPILLARY_ variable for ") from None
        token = variables.token.get_secret_value().strip().strip("'\"")
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError(
                "Set MAPILLARY_TOKEN to a client token from https://www.mapillary.com/dashboard/developers. "
                "Put it in quotes, as it holds the character |."
            )
        urls = (str(url).rstrip("/") for url in (variables.graph_url, variables.tiles_url))
        return cls(pydantic.SecretStr(token), *urls)

    def tile(self, tile_set: str, tile: str, etag: str | None = None) -> httpx.Response:
        """Its status is 304 where `etag` is still current."""
        url = f"{self.tiles_url.removesuffix('/maps/vtp')}/maps/vtp/{tile_set}/2/{tile}"
        return self._get(url, {"access_token": self.token.get_secret_value()}, {"If-None-Match": etag} if etag else {})

    def download(self, url: str) -> bytes:
        """These addresses are signed and on another host, which is not shown the token."""
        return self._get(url, None, {}).content

    def detections(self, uid: str) -> list[Record]:
        return self._collection(f"{uid}/detections", fields="value,geometry")

    def images(self, uids: Sequence[str], fields: Sequence[str]) -> dict[str, Record | ServiceError | None]:
        """Each image's record, its own fault, or None once Mapillary has said of that very id that it is unknown."""
        try:
            return {**self._batch(uids, fields)}
        except BlockedError:
            raise
        except ServiceError as error:
            return self._isolate(uids, fields, error)

    def _isolate(
        self, uids: Sequence[str], fields: Sequence[str], error: ServiceError
    ) -> dict[str, Record | ServiceError | None]:
        """Find the one image that fails its whole batch. If both halves fail, it is the service."""
        if len(uids) == 1:
            return {uids[0]: error}
        answers: dict[str, Record | ServiceError | None] = {}
        for half in _halves(uids):
            with suppress(ServiceError):
                answers |= self._batch(half, fields)
        if not answers:
            raise error
        failed = [uid for uid in uids if uid not in answers]
        return answers | self._isolate(failed, fields, error) if failed else answers

    def _batch(self, uids: Sequence[str], fields: Sequence[str]) -> dict[str, Record | None]:
        try:
            records = self._collection("images", image_ids=",".join(uids), fields=",".join(fields))
        except (TooMuchError, UnknownIdError):
            if len(uids) == 1:
                return {uids[0]: self._image(uids[0], [field for field in fields if "." not in field])}
            first, second = _halves(uids)
            return self._batch(first, fields) | self._batch(second, fields)
        found = {str(record.get("id")): record for record in records}
        # A batch silently leaves out deleted images, but during an outage it leaves out others too.
        return {uid: found.get(uid) or self._image(uid, fields) for uid in uids}

    def _image(self, uid: str, fields: Sequence[str]) -> Record | None:
        try:
            record = self._graph(uid, fields=",".join(fields))
        except UnknownIdError:
            return None
        if str(record.get("id")) != uid:
            raise ServiceError("Mapillary answered with no data")
        return record

    def _collection(self, path: str, **params: str) -> list[Record]:
        """Of a link to the next page only the query is used, so that the token goes to no other host."""
        records: list[Record] = []
        for _ in range(MAX_PAGES):
            reply = self._graph(path, **params)
            if not isinstance(reply.get("data"), list):
                raise ServiceError("Mapillary answered with no data")
            records += reply["data"]
            if not (link := (reply.get("paging") or {}).get("next")):
                return records
            params |= {name: value for name, value in parse_qsl(str(link).partition("?")[2]) if name != "access_token"}
        raise ServiceError(f"Mapillary's answer did not end after {MAX_PAGES} pages")

    def _graph(self, path: str, /, **params: str) -> Record:
        return _json(
            self._get(f"{self.graph_url}/{path}", params, {"Authorization": f"OAuth {self.token.get_secret_value()}"})
        )

    def _get(self, url: str, params: dict[str, str] | None, headers: dict[str, str]) -> httpx.Response:
        attempt = 0
        while True:
            try:
                response = _connections().get(url, params=params, headers=headers)
            except (httpx.UnsupportedProtocol, httpx.InvalidURL):
                raise ServiceError("Mapillary gave an address that is not valid") from None
            except httpx.RequestError as error:
                cause, attempts = f"{httpx.URL(url).host} cannot be reached ({type(error).__name__})", ATTEMPTS
            else:
                if (fault := self._fault(response)) is None:
                    return response
                cause, attempts = fault
            if (attempt := attempt + 1) >= attempts:
                raise ServiceError(cause)
            time.sleep(FIRST_WAIT_S * 2 ** (attempt - 1) * random.uniform(0.5, 1))

    def _fault(self, response: httpx.Response) -> tuple[str, int] | None:
        """What went wrong, and how many attempts that deserves. Raises where the caller must act on it."""
        status = response.status_code
        error = _json(response).get("error") if b'"error"' in response.content else None
        if not isinstance(error, dict):
            if status == 429 or response.is_server_error:
                return f"Mapillary answered HTTP {status}", THROTTLED_ATTEMPTS if status == 429 else ATTEMPTS
            if response.has_redirect_location or (status != 404 and response.content.lstrip().startswith(b"<")):
                raise BlockedError(f"Mapillary answered with a web page (HTTP {status}), as when it blocks an address")
            return None if response.is_success or status == 304 else (f"Mapillary answered HTTP {status}", 1)
        code, message = (
            error.get("code"),
            redact(str(error.get("message")).replace(self.token.get_secret_value(), "***")),
        )
        cause = f"Mapillary answered: {message[:300]} (code {code})"
        if code == 190:
            raise InputError(f"{cause}. Check MAPILLARY_TOKEN.")
        if (code, error.get("error_subcode")) == (100, 33):
            raise UnknownIdError(cause)
        if "reduce the amount of data" in message:
            raise TooMuchError(cause)
        if code == 4 or status == 429:
            return cause, THROTTLED_ATTEMPTS
        return cause, ATTEMPTS if code != 100 and (code == 2 or error.get("is_transient") or status >= 500) else 1


def _halves(uids: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    return uids[: len(uids) // 2], uids[len(uids) // 2 :]


def _json(response: httpx.Response) -> Record:
    try:
        body = response.json()
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def redact(text: str) -> str:
    return re.sub(r"(?i)(access_token(?:=|%3D)|MLY(?:\||%7C|%257C))[^\s&\"']+", r"\1***", text)


def _redact_log(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), None
    return True


@cache
def _connections() -> httpx.Client:
    # These libraries log whole URLs and headers, and a tile's URL holds the token.
    for name in ("httpx", "httpcore.http11"):
        logging.getLogger(name).addFilter(_redact_log)
    return httpx.Client(timeout=httpx.Timeout(60, connect=10), follow_redirects=False)
