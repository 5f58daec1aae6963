from contextlib import nullcontext

import pytest


@pytest.fixture
def in_process(workspace, stores, monkeypatch):
    """Runs workers' functions here, which spares a test that is not about Ray the seconds that actors take to start."""

    class Here:
        def map(self, function, items, count, gpu=False):
            return ((item, function(stores, item)) for item in items)

    monkeypatch.setattr(workspace._session, "workers", lambda: nullcontext(Here()))
