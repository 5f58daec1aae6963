"""The service on a loopback port, in this process and without Ray. Other folders' conftests import its fixtures."""

from contextlib import contextmanager

import anyio.to_thread
import httpx
import pytest

from urbanloc import Workspace
from urbanloc.platform.http.app import create_app
from urbanloc.platform.http.listener import answering, listen, url_of
from urbanloc.platform.http.warm_region import WarmRegion

TOKEN = "a-token-for-the-tests"


class InThisProcess:
    """In place of the replicas."""

    count = 1

    def __init__(self):
        self._warm, self._turn = {}, anyio.CapacityLimiter(self.count)

    async def localize(self, upload):
        region = self._warm.get(upload.region.prefix) or WarmRegion()
        self._warm = {upload.region.prefix: region}
        return await anyio.to_thread.run_sync(region.localize, upload, limiter=self._turn)

    def are_up(self):
        return True


@contextmanager
def served(open_workspace=Workspace, localizers=None, base_map=None):
    """A client that sends the token."""
    app = create_app(lambda: open_workspace()._session, TOKEN, localizers or InThisProcess(), base_map)
    with listen("127.0.0.1", 0) as listener, answering(app, listener):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(base_url=url_of(listener), headers=headers, timeout=120, trust_env=False) as client:
            yield client


@pytest.fixture(scope="session")
def service(workspace):
    with served() as client:
        yield client
