import pytest

from urbanloc.errors import UrbanlocError
from urbanloc.platform.workers import WorkerPool
from urbanloc.storage import rasters


@pytest.fixture(autouse=True)
def workers(request, stores, monkeypatch):
    """Starting actors takes longer than these small files do, so only the tests that ask for `on_ray` use them."""

    def in_process(_, function, items, count, gpu=False):
        for item in items:
            try:
                yield item, function(stores, item)
            except UrbanlocError as error:
                yield item, error

    if "on_ray" not in request.fixturenames:
        monkeypatch.setattr(WorkerPool, "map", in_process)


@pytest.fixture
def on_ray():
    pass


@pytest.fixture(scope="session")
def read(stores):
    """A layer of a region: all of it, unless bounds are given."""

    def read_layer(region, layer, bounds=None, resolution=None):
        bounds = bounds or rasters.coverage(stores.db, region._record, layer).bounds
        return rasters.read(stores, region._record, layer, bounds, resolution)

    return read_layer
