"""Files from mapping agencies land in the right place, at the right size."""

import laspy
import numpy as np
import pytest
from pyproj import Transformer

from tests.ingest.rasters.samples import write_cloud
from urbanloc.errors import InputError

# Kind, path, --crs, the longitude and latitude of the middle, the size in metres, and the range of heights.
FILES = [
    ("dsm", "formats/raster/dom1_32_356_5699_1_nw_2020.tif", None, (6.936, 51.4285), (1000, 1000), (87.3, 167.7)),
    ("dsm", "formats/raster/DSM_KRbig.tif", None, (11.9637, 57.7072), (234, 223), (0, 58.1)),
    ("dsm", "formats/raster/CDSM_KRbig.asc", "EPSG:3007", (11.9637, 57.7072), (234, 223), (0, 24.4)),
    ("dsm", "aerial/ngi/dem.tif", None, (24.3903, -33.6916), (8090, 12360), (149.5, 781)),
    ("dsm", "aerial/tuniu/dsm.tif", None, (120.9516, 24.6798), (390, 356), (57.5, 112.8)),
    ("dsm", "aerial/ortholoc/dsm_flat.tif", None, (11.5671, 48.1306), (186, 186), (520, 520)),
    ("ortho", "aerial/ngi/sentinel2_b432_byte.tif", None, (24.3917, -33.6909), (8230, 13760), None),
    ("ortho", "aerial/tuniu/ortho_without_100_0005_0018.tif", None, (120.9514, 24.6798), (345, 355), None),
    ("ortho", "aerial/ortholoc/ortho_same_season.tif", None, (11.5671, 48.1306), (186, 186), None),
    ("ortho", "geodata/ign", None, (3.8737, 43.5937), (50.4, 50.4), None),
    ("ortho", "geodata/kampala", None, (32.5927, 0.3498), (688, 380), None),
    ("lidar", "geodata/ign", None, (3.8737, 43.5935), (150, 100), (20.3, 43.5)),
    ("lidar", "geodata/delft", "EPSG:7415", (4.3667, 52.0117), (264, 229), (-0.6, 26.3)),
    ("lidar", "geodata/autzen/autzen_trim.laz", None, (-123.0712, 44.0507), (361, 161), (123.8, 158.7)),
    (
        "lidar",
        "formats/pointcloud/1.2-with-color.copc.laz",
        "EPSG:2992",
        (-123.0687, 44.0561),
        (1088, 1472),
        (124, 178.7),
    ),
    ("lidar", "formats/pointcloud/autzen-bmx-2023.las", None, (-123.0656, 44.0545), (36, 44), (129.1, 133.8)),
    ("lidar", "formats/pointcloud/epsg_4326.las", None, (-94.672, 31.042), (2200, 1200), (39.5, 78.1)),
    ("lidar", "formats/pointcloud/test1_4.las", None, (-106.0678, 35.9923), (153, 3), (1704.7, 1706.6)),
]


@pytest.mark.parametrize(("kind", "path", "crs", "middle", "size", "heights"), FILES, ids=[file[1] for file in FILES])
def test_it_lands(region, read, data, kind, path, crs, middle, size, heights):
    ingest = getattr(region, f"ingest_{kind}")
    if crs:
        with pytest.raises(InputError, match="--crs"):
            ingest(data / path)
    assert ingest(data / path, crs=crs).complete
    raster = read(region, "ortho" if kind == "ortho" else "dsm")
    west, south, east, north = raster.grid.bounds
    assert region._record.frame.to_lonlat((west + east) / 2, (south + north) / 2) == pytest.approx(middle, abs=5e-4)
    assert (east - west, north - south) == pytest.approx(size, rel=0.01, abs=2 * raster.grid.resolution)
    assert heights is None or (np.nanmin(raster.values), np.nanmax(raster.values)) == pytest.approx(heights, abs=0.5)


def test_a_photo_and_a_cloud_in_feet_agree(region, read, data):
    """The cloud has the photo's colours. The other cloud has no classes, and this one's ground checks it."""
    region.ingest_ortho(data / "geodata/autzen")
    region.ingest_lidar(data / "geodata/autzen/autzen_surface.laz")
    cloud = laspy.read(data / "geodata/autzen/autzen_trim.laz")
    cloud = cloud[np.asarray(cloud.y) > 849_050]  # The photo ends a little south of this.
    x, y = Transformer.from_crs(2994, region._record.crs, always_xy=True).transform(cloud.x, cloud.y)
    photo = read(region, "ortho", (x.min(), y.min(), x.max(), y.max()))
    shifts = [(east, north) for east in (-0.6, 0, 0.6) for north in (-0.6, 0, 0.6)]
    likeness = [np.corrcoef(photo.at(x + east, y + north)[:, 1], cloud.green)[0, 1] for east, north in shifts]
    assert shifts[np.argmax(likeness)] == (0, 0)
    on_ground = np.asarray(cloud.classification) == 2
    misses = (read(region, "ground").at(x, y) - np.asarray(cloud.z) * 0.3048)[on_ground]
    assert np.nanmedian(np.abs(misses)) < 0.15


def test_the_ground_is_found_without_classes(new_region, read, data, tmp_path):
    cloud = laspy.read(path := data / "geodata/delft/ahn3_cropped_1.laz")
    unclassified = write_cloud(tmp_path / "a.las", *cloud.xyz.T, classes=0, crs="EPSG:7415")
    grounds = []
    for source in (path, unclassified):
        (region := new_region()).ingest_lidar(source, crs="EPSG:7415")
        grounds.append(read(region, "ground").values)
    assert np.nanpercentile(np.abs(grounds[0] - grounds[1]), 90) < 0.5
