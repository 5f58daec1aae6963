"""Small files as agencies publish them."""

import laspy
import numpy as np
import pyproj
import rasterio

WEST, NORTH = 690_000.0, 5_800_000.0
UTM = "EPSG:25832"


def write_raster(path, values, west=WEST, north=NORTH, pixel=1.0, crs=UTM, tags=None, **profile):
    """`values` are (rows, columns) or (rows, columns, bands). `tags` are set as attributes of the dataset."""
    bands = np.atleast_3d(values).transpose(2, 0, 1)
    count, height, width = bands.shape
    profile = {"driver": "GTiff", "transform": rasterio.Affine(pixel, 0, west, 0, -pixel, north)} | profile
    path.parent.mkdir(exist_ok=True)
    with rasterio.open(path, "w", width=width, height=height, count=count, dtype=bands.dtype, crs=crs, **profile) as f:
        for name, value in (tags or {}).items():
            setattr(f, name, value)
        f.write(bands)
    return path


def level(height, size=20):
    return np.full((size, size), height, np.float32)


def plain(colour, size=20):
    return np.full((size, size, len(colour)), colour, np.uint8)


def texture(height, width):
    return np.random.default_rng(0).integers(1, 255, (height, width, 3), np.uint8)


def centres(grid):
    return grid.to_world(*np.meshgrid(np.arange(grid.width) + 0.5, np.arange(grid.height) + 0.5))


def lattice(west, south, width, height, spacing):
    x, y = np.meshgrid(np.arange(spacing / 2, width, spacing), np.arange(spacing / 2, height, spacing))
    return x.ravel() + west, y.ravel() + south


def write_cloud(path, x, y, z, classes=2, crs=UTM, withheld=False, version="1.4", keys=None):
    """`keys` are GeoTIFF keys, which older files have in place of WKT."""
    header = laspy.LasHeader(version=version, point_format=6 if version == "1.4" else 1)
    header.scales, header.offsets = [0.001] * 3, [np.floor(np.median(x)), np.floor(np.median(y)), 0]
    if keys:
        table = [(1, 1, 0, len(keys)), *((key, 0, 1, value) for key, value in keys.items())]
        header.vlrs.append(laspy.VLR("LASF_Projection", 34735, record_data=np.array(table, "<u2").tobytes()))
    elif crs:
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(pyproj.CRS(crs).to_wkt("WKT1_GDAL")))
        header.global_encoding.wkt = True
    cloud = laspy.LasData(header)
    cloud.x, cloud.y, cloud.z = x, y, np.broadcast_to(z, len(x))
    cloud.classification, cloud.withheld = (np.broadcast_to(flag, len(x)).astype("u1") for flag in (classes, withheld))
    path.parent.mkdir(exist_ok=True)
    cloud.write(path)
    return path
