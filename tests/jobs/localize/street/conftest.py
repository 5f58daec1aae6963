import pytest

from urbanloc.demo.drives import straight_street
from urbanloc.demo.files import write_survey
from urbanloc.demo.geodata import write_city_model
from urbanloc.demo.town import Town

SETTINGS = {"tile_m": 32, "max_keypoints": 1200}


@pytest.fixture(scope="package")
def town():
    return Town(31, 1)


@pytest.fixture(scope="package")
def shots(town):
    return straight_street(town, frames=16, step_m=3.5)


@pytest.fixture(scope="package")
def files(town, shots, tmp_path_factory):
    written = write_survey(tmp_path_factory.mktemp("street"), town, shots)
    write_city_model(written, town)
    return written


@pytest.fixture(scope="package")
def mapped(new_region, files):
    region = new_region()
    region.ingest_photos(files.photos)
    region.ingest_buildings(files.buildings)
    region.configure(**SETTINGS)
    assert region.build("street").complete
    return region
