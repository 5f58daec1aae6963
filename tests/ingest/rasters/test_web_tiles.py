import numpy as np
import pyproj
import pytest
from PIL import Image

from tests.ingest.rasters.samples import UTM, centres

ZOOM, COLUMN, ROW, SIDE = 19, 279_007, 181_911, 32
HALF_WORLD = 20_037_508.342789244


def shades(x, y):
    """Red and green say where a place lies in Web Mercator."""
    tiles = np.stack([(x + HALF_WORLD), (HALF_WORLD - y)], axis=-1) / (2 * HALF_WORLD) * 2**ZOOM
    return (tiles - (COLUMN, ROW)) * 80


@pytest.mark.parametrize("layout", ["{z}/{x}/{y}.png", "{z}/{x}/{from_south}.png", "{z}/{y}/{x}.png"])
def test_tiles_lie_where_their_names_say_with_no_seam_between_squares(new_region, read, tmp_path, layout):
    pixel = np.arange(SIDE) + 0.5
    for east, south in np.ndindex(3, 3):
        x, y = COLUMN + east, ROW + south
        red, green = np.meshgrid(80 * (east + pixel / SIDE), 80 * (south + pixel / SIDE))
        path = tmp_path / layout.format(z=ZOOM, x=x, y=y, from_south=2**ZOOM - 1 - y)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.dstack([red, green, red]).round().astype(np.uint8)).save(path)
    (coarser := tmp_path / f"{ZOOM - 1}/{COLUMN // 2}/{ROW // 2}.png").parent.mkdir(parents=True)
    Image.new("RGB", (SIDE, SIDE)).save(coarser)

    region = new_region(crs=UTM)
    assert region.ingest_ortho(tmp_path).counts == {"added": 4}
    ortho = read(region, "ortho")
    true = shades(*pyproj.Transformer.from_crs(UTM, 3857, always_xy=True).transform(*centres(ortho.grid)))
    inside = ((true > 3) & (true < 237)).all(axis=-1)
    assert ortho.valid[inside].all() and np.abs(ortho.values[..., :2] - true)[inside].max() < 3

    path.write_bytes(b"<html>Not found</html>")
    assert "is bad: it is not a JPEG, PNG" in region.refresh().problems[0]
