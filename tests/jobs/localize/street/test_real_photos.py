"""Real photos. KITTI's queries are in tests/jobs/stages/sfm/test_real_photos.py, which builds its maps."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pyproj import Geod


@pytest.fixture(scope="module")
def campus(new_region, data):
    """A part of Gardens Point that the scores were not fitted on."""
    region = new_region()
    region.ingest_photos(*sorted((data / "street/gardens-point/photos").glob("06*.jpg")))
    assert region.build("street").complete
    return region


@pytest.mark.parametrize("light", ["day", "night"])
def test_another_walk_is_localized_with_an_unknown_lens(campus, data, light):
    folder = data / "street/gardens-point"
    rows = campus.localize(*(folder / light / f"06{number}.jpg" for number in (1, 5, 7)))
    assert set(rows.status) == {"localized"}, rows.reason
    truth = pd.read_csv(folder / "truth_places.csv").set_index("name").loc[rows.name]
    assert np.max(Geod(ellps="WGS84").inv(rows.lon, rows.lat, truth.lon, truth.lat)[2]) < 8


def test_other_places_are_refused_even_with_a_poster_of_the_mapped_one(campus, data, tmp_path):
    names = "gardens-point/day/025.jpg", "gardens-point/night/030.jpg", "lund/05.jpg", "panoramas/1.jpg"
    photo = Image.open(data / "street/lund/05.jpg").resize((640, 360))
    photo.paste(Image.open(data / "street/gardens-point/day/064.jpg").crop(box := (100, 25, 540, 275)), box)
    photo.save(tmp_path / "poster.jpg")
    rows = campus.localize(tmp_path / "poster.jpg", *(data / "street" / name for name in names)).set_index("name")
    assert set(rows.status) == {"refused"}
    assert "only a small part" in rows.reason["poster.jpg"]
