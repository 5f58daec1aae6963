"""Geodata modelled on public bug reports."""

import numpy as np
import pytest

from urbanloc.errors import InputError

pytestmark = pytest.mark.usefixtures("in_process")


def whole(region, layer):
    mosaic = region.raster(layer)
    return mosaic.read(mosaic.grid)


def test_registers(new_region, data):
    for path, ids in {"assets-multipoint/a.gpkg": ["pair", "pair"], "shp-utf8-no-cpg/a.shp": ["Süd-1"]}.items():
        (region := new_region()).ingest_assets(data / "faults" / path)
        assert list(region.layer("asset_matches").asset_id) == ids


def test_rasters(new_region, data):
    (region := new_region()).ingest_dsm(data / "faults/dsm-degrees-antimeridian/tiles")
    assert np.isfinite(whole(region, "dsm")).sum() == pytest.approx(7998, rel=0.01)
    for name in ("miniswhite", "ortho-gcps"):
        (region := new_region()).ingest_ortho(data / "faults" / name / "a.tif")
        assert (whole(region, "ortho")[..., 0] == 200).all()
        assert region.raster("ortho").grid.bounds == (691000, 5334000, 691064, 5334064)
    with pytest.raises(InputError, match="its WKT is unreadable"):
        new_region().ingest_lidar(data / "faults/las-wkt-stray-bracket/cloud.las")


@pytest.mark.parametrize("name", ["gml-compound-url", "gml-ring-curve-member"])
def test_city_models(region, data, name):
    region.ingest_buildings(data / "faults" / name / "model.gml")
    assert (list(region.layer("buildings").area_m2), region.describe()["crs"]) == ([200], "EPSG:25832")
