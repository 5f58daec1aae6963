import pytest

from urbanloc.storage import rasters


@pytest.fixture(autouse=True)
def workers(request):
    """Starting actors takes longer than these small files do, so only the tests that ask for `on_ray` use them."""

    if "on_ray" not in request.fixturenames:
        request.getfixturevalue("in_process")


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
