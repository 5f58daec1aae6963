import inspect
import subprocess
import sys
from datetime import date

import numpy as np
import pytest
from PIL import Image

from tests.conftest import REPOSITORY
from urbanloc import Region
from urbanloc.errors import InputError
from urbanloc.jobs.requests.ingest import IngestAssets, IngestDsm, IngestMapillary


def test_an_option_that_is_declared_once_works_through_every_interface(region, tmp_path):

    (footprints := tmp_path / "house.geojson").write_text(
        '{"type": "Feature", "properties": {}, "geometry": {"type": "Polygon", "coordinates": '
        "[[[11.5, 48.1], [11.5002, 48.1], [11.5002, 48.1001], [11.5, 48.1]]]}}"
    )
    region.ingest_buildings(footprints, default_height=9)
    Image.new("L", (64, 48)).save(mask := tmp_path / "mask.png")
    command = [sys.executable, "-m", "tests.jobs.requests.new_option", region.name, mask]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["[1, 2, 3, 4, 5]"], done.stderr


def test_methods_show_their_options():
    assert str(inspect.signature(Region.move)).startswith("(self, /, object_id, lon, lat, alt=None, *, reviewer=None")
    assert "*paths" in str(inspect.signature(Region.localize))
    assert "ignore_gps: Do not use the photos' own positions." in Region.localize.__doc__


def test_values_come_as_callers_have_them(tmp_path):
    request = IngestMapillary.parse(region="r", bbox=np.array([1, 2, 3, 4]), size=1024, creators="Ann", since="2020")
    assert (request.bbox, request.size, request.creators) == ((1, 2, 3, 4), "1024", ("ann",))
    assert request.since == date(2020, 1, 1)
    assert IngestAssets.parse(region="r", paths=[tmp_path], within_m=None).within_m == 2


def test_every_file_that_a_request_reads_is_among_its_locations(tmp_path):
    request = IngestDsm.parse(region="r", paths=["a", tmp_path], geoid="b")
    assert sorted(request.with_locations(str.upper).locations) == sorted(["A", "B", str(tmp_path).upper()])


def test_mistaken_calls_name_their_cause(region):
    with pytest.raises(InputError, match="ignore_gsp"):
        region.localize("photos", ignore_gsp=True)
    with pytest.raises(InputError, match="by position: only"):
        region.build("poses", True)
