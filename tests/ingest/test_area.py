import pytest

from tests.ingest.photos.make import street
from urbanloc.errors import InputError


@pytest.mark.parametrize(("code", "advice"), [(5513, "EPSG:5514"), (2065, "EPSG:5514"), (8044, "a UTM zone")])
def test_a_mirrored_crs_is_refused_at_once(new_region, code, advice):
    with pytest.raises(InputError, match=f"would mirror the map. Use {advice}"):
        new_region(crs=f"EPSG:{code}")


@pytest.mark.parametrize(
    ("code", "lon", "lat"), [(5514, 14.42, 50.08), (2048, 18.42, -33.92), (31468, 11.57, 48.13), (3031, 0, -71)]
)
def test_axes_in_any_other_direction_work(new_region, tmp_path, code, lon, lat):
    assert not new_region(crs=f"EPSG:{code}").ingest_photos(street(tmp_path, 2, lon + 0.001, lat)).warnings
