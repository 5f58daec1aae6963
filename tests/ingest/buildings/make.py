"""Small city models. A solid is a list of faces, a face a list of rings, and a ring an array of corners."""

import numpy as np

MUNICH = (691567.3, 5334734.3, 520.0)
_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], float)


def prism(rings, base, roof):
    """The floor, the roof and then the walls, all facing outward."""

    def at(ring, height):
        return np.column_stack([ring, np.full(len(ring), height)])

    walls = [
        [np.array([(*a, base), (*b, base), (*b, roof), (*a, roof)])]
        for ring in rings
        for a, b in zip(ring, np.roll(ring, -1, axis=0), strict=True)
    ]
    return [[at(ring[::-1], base) for ring in rings], [at(ring, roof) for ring in rings], *walls]


def cube(corner=MUNICH, size=(10, 10, 10)):
    return prism([_SQUARE * size[:2] + corner[:2]], corner[2], corner[2] + size[2])


def with_courtyard(corner=MUNICH):
    return prism([_SQUARE * 20 + corner[:2], _SQUARE[::-1] * 10 + corner[:2] + 5], corner[2], corner[2] + 12)


def moved(solid, move):
    return [[move(ring) for ring in face] for face in solid]


def solid_json(solid, vertices, lod="1"):
    """Appends the corners to `vertices`."""

    def indices(ring):
        vertices.extend(ring.tolist())
        return list(range(len(vertices) - len(ring), len(vertices)))

    return {"type": "Solid", "lod": lod, "boundaries": [[[indices(ring) for ring in face] for face in solid]]}


def cityjson(solids, epsg, lod="1"):
    vertices = []
    objects = {
        uid: {"type": "Building", "geometry": [solid_json(solid, vertices, lod)]} for uid, solid in solids.items()
    }
    metadata = {"metadata": {"referenceSystem": f"https://www.opengis.net/def/crs/EPSG/0/{epsg}"}} if epsg else {}
    return {"type": "CityJSON", "version": "1.0", "CityObjects": objects, "vertices": vertices} | metadata


def polygon_gml(face, uid=None):
    rings = (" ".join(map(str, np.vstack([ring, ring[:1]]).ravel().tolist())) for ring in face)
    sides = ["exterior"] + ["interior"] * (len(face) - 1)
    inner = "".join(
        f"<gml:{side}><gml:LinearRing><gml:posList>{ring}</gml:posList></gml:LinearRing></gml:{side}>"
        for side, ring in zip(sides, rings, strict=True)
    )
    name = f' gml:id="{uid}"' if uid else ""
    return f"<gml:surfaceMember><gml:Polygon{name}>{inner}</gml:Polygon></gml:surfaceMember>"


def solid_gml(solid, lod=1, links=()):
    members = "".join([*map(polygon_gml, solid), *(f'<gml:surfaceMember xlink:href="#{link}"/>' for link in links)])
    shell = f"<gml:exterior><gml:CompositeSurface>{members}</gml:CompositeSurface></gml:exterior>"
    return f"<bldg:lod{lod}Solid><gml:Solid>{shell}</gml:Solid></bldg:lod{lod}Solid>"


def surface_gml(kind, face, uid, boundary="boundedBy"):
    surface = (
        f"<bldg:lod2MultiSurface><gml:MultiSurface>{polygon_gml(face, uid)}</gml:MultiSurface></bldg:lod2MultiSurface>"
    )
    return f"<bldg:{boundary}><bldg:{kind}>{surface}</bldg:{kind}></bldg:{boundary}>"


def citygml(buildings, srs="urn:adv:crs:ETRS89_UTM32*DE_DHHN2016_NH", version="2.0"):
    """`buildings` has the content of each, by its id."""
    members = "\n".join(
        f'<cityObjectMember><bldg:Building gml:id="{uid}">{content}</bldg:Building></cityObjectMember>'
        for uid, content in buildings.items()
    )
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<CityModel xmlns="http://www.opengis.net/citygml/{version}" xmlns:xlink="http://www.w3.org/1999/xlink"
  xmlns:bldg="http://www.opengis.net/citygml/building/{version}"
  xmlns:gen="http://www.opengis.net/citygml/generics/{version}"
  xmlns:gml="http://www.opengis.net/gml{"/3.2" * (version == "3.0")}">
<gml:boundedBy><gml:Envelope srsName="{srs}"/></gml:boundedBy>
{members}
</CityModel>"""
