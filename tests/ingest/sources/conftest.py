import shutil
from functools import cache

import pytest

from tests.ingest.rasters.samples import UTM
from tests.ingest.sources.make import content, ingest, write_sources


@pytest.fixture(autouse=True)
def workers(in_process):
    pass


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    return write_sources(tmp_path_factory.mktemp("sources"))


@pytest.fixture
def sources(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "sources")


@pytest.fixture
def town(new_region):
    return new_region(crs=UTM)


@pytest.fixture
def expected(new_region, originals):
    """What an undisturbed reading from the disk gives."""
    return _read_once(new_region, originals)


@cache
def _read_once(new_region, originals):
    region = new_region(crs=UTM)
    assert all(report.complete for report in ingest(region, originals))
    held = content(region)
    assert [len(held[name]) for name in ("photos", "detections", "buildings", "assets")] == [3, 2, 2, 2]
    rasters = {row.name for row in held["rasters"]}
    assert rasters == {"tiled ü.tif", "b.png", "tiles.zip/inner/a.tif", "b.xyz.gz", "a.laz"}
    return held
