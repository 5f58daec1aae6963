import shutil

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely

from tests.ingest.buildings.make import MUNICH, cube
from urbanloc.errors import InputError

X, Y = 691500, 5334700
SQUARES = [shapely.box(X + 20 + 30 * i, Y + 20, X + 30 + 30 * i, Y + 30) for i in range(3)]


def footprints(shapes=SQUARES, crs=25832, **columns):
    return gpd.GeoDataFrame(columns, geometry=list(shapes), crs=crs)


def saved(frame, path, **how):
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_file(path, **how)
    return path


@pytest.fixture
def dsm(tmp_path):
    """Ground at 500 m. The first square is 12 m high with a mast on it, the second 6 m, and the third not built."""
    heights = np.full((50, 120), 500, np.float32)
    heights[20:30, 20:30], heights[20:30, 50:60], heights[24, 24] = 512, 506, 540
    place = {"crs": "EPSG:25832", "transform": rasterio.Affine(1, 0, X, 0, -1, Y + 50)}
    with rasterio.open(tmp_path / "dsm.tif", "w", width=120, height=50, count=1, dtype="float32", **place) as file:
        file.write(heights, 1)
    return tmp_path / "dsm.tif"


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson", ".fgb", ".parquet", ".gml", ".gdb", ".zip"])
def test_formats(region, tmp_path, surface_m2, suffix):
    frame = footprints(osm_id=["x", "y", "z"], Height=[5.0, 10.0, 15.0], name=["Café", None, "b"])
    (folder := tmp_path / "data").mkdir()
    how = {"driver": "OpenFileGDB"} if suffix == ".gdb" else {}
    path = saved(
        frame.to_crs(4326) if suffix == ".geojson" else frame, folder / f"b{suffix.replace('zip', 'shp')}", **how
    )
    path = shutil.make_archive(tmp_path / "b", "zip", folder) if suffix == ".zip" else path
    before = set(folder.iterdir())
    report = region.ingest_buildings(path)
    found = region.layer("buildings").sort_values("height_m")
    assert found[["height_m", "area_m2"]].values.tolist() == [[5, 100], [10, 100], [15, 100]]
    assert found.uid.tolist() == ["x", "y", "z"]
    assert found.attributes.iloc[0]["name"] == "Café"
    assert found.to_crs(25832).total_bounds == pytest.approx(frame.total_bounds, abs=0.01)
    assert surface_m2(region) == pytest.approx(600 + 40 * 30, abs=0.1)
    assert "stand at a height of 0" in report.warnings[0]
    assert set(folder.iterdir()) == before


def test_heights_from_the_dsm(region, tmp_path, dsm):
    region.ingest_dsm(dsm)
    report = region.ingest_buildings(saved(footprints(), tmp_path / "b.gpkg"))
    found = region.layer("buildings")[["base_alt", "roof_alt", "height_source"]]
    assert found.values.tolist() == [[500, 512, "dsm"], [500, 506, "dsm"]]
    assert "number 3: the DSM shows nothing standing there" in report.problems[0]
    assert not report.warnings


def test_a_later_dsm_lifts_the_footprints_onto_it(region, tmp_path, dsm):
    region.ingest_buildings(saved(footprints(height=[9, None, None]), tmp_path / "b.gpkg"), default_height=4)
    ids = region.layer("buildings").id.tolist()
    assert region.ingest_dsm(dsm).counts["buildings updated"] == 3
    found = region.layer("buildings")
    assert found[["roof_alt", "height_source"]].values.tolist() == [[509, "attribute"], [506, "dsm"], [504, "default"]]
    assert found.id.tolist() == ids


def test_heights_as_people_type_them(region, tmp_path):
    heights = ["12,5", "7.5 m", "30'", "10 ft", "tall", "-9999"]
    frame = footprints(SQUARES * 2, height=heights, **{"building:levels": [None] * 4 + ["2", "3"]})
    region.ingest_buildings(saved(frame, tmp_path / "b.gpkg"))
    assert region.layer("buildings").height_m.tolist() == [12.5, 7.5, 9.144, 3.048, 6, 9]


def test_columns_in_feet(region, tmp_path):
    frame = footprints(
        [shapely.box(987000, 211000, 987100, 211100)], 2263, HEIGHTROOF=[100], GROUNDELEV=[50], BIN=[7.0]
    )
    columns = {"height_column": "heightroof", "base_column": "groundelev", "id_column": "bin"}
    report = region.ingest_buildings(saved(frame, tmp_path / "b.shp"), **columns)
    (building,) = region.layer("buildings").itertuples()
    assert (building.uid, building.base_alt, building.height_m) == ("7", 15.24, 30.48)
    assert building.area_m2 == pytest.approx(30.48**2, rel=1e-3)
    assert any("--height-unit" in warning for warning in report.warnings)


def test_editing_only_a_shapefiles_table_is_noticed(region, tmp_path):
    region.ingest_buildings(saved(footprints(height=[5, 5, 5]), tmp_path / "b.shp"))
    (tmp_path / "edited").mkdir()
    saved(footprints(height=[5, 8, 5]), tmp_path / "edited/b.shp")
    shutil.copy(tmp_path / "edited/b.dbf", tmp_path / "b.dbf")
    assert region.refresh().counts == {"updated": 1, "unchanged": 2}


def test_odd_geometries(region, tmp_path):
    bow_tie = shapely.Polygon(np.array([(0, 0), (10, 10), (10, 0), (0, 10)]) + MUNICH[:2])
    multipatch = shapely.MultiPolygon([shapely.Polygon(face[0]) for face in cube(size=(10, 10, 17))])
    draped = shapely.Polygon(np.column_stack([SQUARES[0].exterior.coords, [500, 503, 504, 501, 500]]))
    shapes = [bow_tie, shapely.MultiPolygon(SQUARES), multipatch, draped, shapely.Point(X, Y), None]
    report = region.ingest_buildings(saved(footprints(shapes), tmp_path / "b.gpkg"), default_height=3)
    assert report.counts == {"added": 4, "not buildings": 1, "skipped": 1}
    found = region.layer("buildings")
    assert found[["area_m2", "height_m"]].values.tolist() == [[50, 3], [300, 3], [100, 17], [100, 3]]
    assert found.is_valid.all()


def test_arcs_become_lines(region, save):
    circle = f"CURVEPOLYGON(CIRCULARSTRING({X} {Y},{X + 20} {Y},{X} {Y}))"
    region.ingest_buildings(save(f'WKT,height\n"{circle}",5\n"{SQUARES[0]}",6\n', "b.csv"), crs="EPSG:25832")
    assert region.layer("buildings").area_m2.tolist() == pytest.approx([314, 100], abs=1)


def test_openstreetmap_gives_only_its_buildings(region, save):
    corners = [(11.575, 48.137), (11.5751, 48.137), (11.5751, 48.1371)]
    nodes = "".join(f'<node id="{i}" lon="{lon}" lat="{lat}"/>' for i, (lon, lat) in enumerate(corners, 1))
    way = '<way id="{}"><nd ref="1"/><nd ref="2"/><nd ref="3"/><nd ref="1"/>{}</way>'
    ways = way.format(8, '<tag k="building" v="yes"/><tag k="height" v="21"/>') + way.format(
        9, '<tag k="landuse" v="grass"/>'
    )
    region.ingest_buildings(save(f'<?xml version="1.0"?><osm version="0.6">{nodes}{ways}</osm>', "map.osm"))
    assert region.layer("buildings")[["uid", "height_m"]].values.tolist() == [["8", 21]]


def test_layers_and_filters(region, tmp_path):
    path = saved(footprints(kind=["house", "shed", "house"], height=[5] * 3), tmp_path / "b.gpkg", layer="houses")
    saved(footprints(), path, layer="parcels")
    with pytest.raises(InputError, match="--layer: houses, parcels"):
        region.ingest_buildings(path)
    assert region.ingest_buildings(path, layer="houses", where="kind = 'house'").counts == {"added": 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "none of its 3 buildings can be used.*--height-column or --default-height"),
        ({"height_column": "hoehe"}, "no column 'hoehe'. Its columns are: .*name"),
        ({"where": "no such thing"}, "cannot be read"),
        ({"default_height": -1}, "default_height"),
    ],
)
def test_refusals_leave_no_region_behind(workspace, region, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        region.ingest_buildings(saved(footprints(name=list("abc")), tmp_path / "b.gpkg"), **options)
    assert region.name not in [other.name for other in workspace.regions()]


def test_files_that_are_something_else(region, save, tmp_path):
    for path in (save("", "empty.gml"), save("<html>Not found</html>", "page.gml"), save("[1, 2]", "list.json")):
        with pytest.raises(InputError, match=f"{path.name}: it cannot be read as a city model or as footprints"):
            region.ingest_buildings(path)
    saved(footprints(height=[5] * 3), tmp_path / "b.shp").with_suffix(".prj").unlink()
    with pytest.raises(InputError, match="--crs"):
        region.ingest_buildings(tmp_path / "b.shp")
