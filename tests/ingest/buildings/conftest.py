import json

import numpy as np
import pytest

from urbanloc.geo.tiles import Bounds
from urbanloc.storage.buildings import read_triangles


@pytest.fixture
def save(tmp_path):
    def write(content, name="model.gml", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding)
        return path

    return write


@pytest.fixture
def triangles(stores):
    return lambda region: read_triangles(stores.db, region._record, Bounds(-1e9, -1e9, 1e9, 1e9))[0]


@pytest.fixture
def surface_m2(triangles):
    def area(region):
        a, b, c = triangles(region).transpose(1, 0, 2)
        return np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2

    return area
