import pytest

from tests.jobs.refresh.street import CRS, SIGNS, Street
from tests.platform.http.serving import service  # noqa: F401


@pytest.fixture
def street(tmp_path):
    files = Street(tmp_path)
    files.drive(1)
    files.write_register()
    return files


@pytest.fixture
def town(new_region, street, in_process):
    region = new_region(crs=CRS)
    street.ingest(region)
    region.build()
    assert len(region.layer("objects")) == SIGNS
    return region
