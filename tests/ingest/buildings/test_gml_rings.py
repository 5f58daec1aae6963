import math
import re

import pytest

from tests.ingest.buildings.make import citygml, cube, solid_gml

EPSG = "http://www.opengis.net/def/crs/EPSG/0/"
LINE = "<gml:LineString><gml:posList>{}</gml:posList></gml:LineString>"
CURVE = "<gml:Curve><gml:segments><gml:{0}><gml:posList>{1}</gml:posList></gml:{0}></gml:segments></gml:Curve>"
BACKWARDS = '<gml:OrientableCurve orientation="-"><gml:baseCurve>{}</gml:baseCurve></gml:OrientableCurve>'


def ring(*curves):
    return "<gml:Ring>" + "".join(f"<gml:curveMember>{curve}</gml:curveMember>" for curve in curves) + "</gml:Ring>"


def in_pieces(corners):
    first, second, third = (" ".join(part) for part in (corners[:2], corners[1:3], corners[:1:-1]))
    return ring(LINE.format(first), CURVE.format("LineStringSegment", second), BACKWARDS.format(LINE.format(third)))


@pytest.mark.parametrize("write", [lambda corners: ring(LINE.format(" ".join(corners))), in_pieces])
def test_rings_of_curves(region, save, surface_m2, write):
    pattern = "<gml:LinearRing><gml:posList>(.*?)</gml:posList></gml:LinearRing>"
    solid = re.sub(pattern, lambda found: write(re.findall(r"\S+ \S+ \S+", found[1])), solid_gml(cube()))
    region.ingest_buildings(save(citygml({"a": solid})))
    assert surface_m2(region) == pytest.approx(600)


def test_an_arc_is_followed(region, save):
    arc = CURVE.format("Arc", "691010 5334000 500 691000 5334010 500 690990 5334000 500")
    outline = ring(arc, LINE.format("690990 5334000 500 691010 5334000 500"))
    polygon = f"<gml:Polygon><gml:exterior>{outline}</gml:exterior></gml:Polygon>"
    footprint = f"<bldg:lod0FootPrint>{polygon}</bldg:lod0FootPrint>"
    region.ingest_buildings(save(citygml({"a": footprint})), default_height=5)
    assert list(region.layer("buildings").area_m2) == pytest.approx([50 * math.pi], rel=0.002)


@pytest.mark.parametrize(
    "query", [f"1={EPSG}25832&amp;2={EPSG}7837", f"2=urn:ogc:def:crs:EPSG::7837&amp;1={EPSG.replace('/', '%2F')}25832"]
)
def test_a_compound_url(region, save, query):
    region.ingest_buildings(
        save(citygml({"a": solid_gml(cube())}, f"https://www.opengis.net/def/crs-compound?{query}"))
    )
    assert (region.describe()["crs"], region.describe()["height_reference"]) == ("EPSG:25832", "EPSG:7837")
