from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.platform.http.serving import service  # noqa: F401
from urbanloc import Region, Workspace
from urbanloc.demo.files import TownFiles
from urbanloc.demo.geodata import HEIGHTS, write_geodata
from urbanloc.demo.town import Town


@dataclass
class Flight:
    region: Region
    buildings: Path
    mask: Path
    truth: dict
    params: dict
    """A rough prior and the lens, which a `cameras.csv` beside the mask holds too."""

    def send(self, client, region=None, **params):
        path = f"/regions/{(region or self.region).name}/localize"
        return client.post(path, params=self.params | {"masks": True} | params, content=self.mask.read_bytes())


@pytest.fixture(scope="session")
def flight(new_region, tmp_path_factory):
    """A city model and a mask of its buildings, which is the cheapest thing to localize."""
    folder, town = tmp_path_factory.mktemp("flight"), Town(seed=2, size=2)
    files, region = TownFiles(folder), new_region()
    write_geodata(files, town)
    region.ingest_buildings(files.buildings, heights=HEIGHTS)
    lon, lat, alt = town.geographic(np.array([40.0, 20.0, 110.0]))[0].tolist()
    truth = {"lon": lon, "lat": lat, "alt": alt, "heading": 30.0, "pitch": -60.0, "roll": 4.0}
    lens = {"camera_model": "SIMPLE_PINHOLE", "camera_params": "700 400 300"}
    pd.DataFrame([{"name": "mask", "width": 800, "height": 600, **truth, **lens}]).to_csv(folder / "true.csv")
    (view,) = region.views(folder / "true.csv", layers=["silhouette"])
    (masks := folder / "masks").mkdir()
    Image.fromarray(view.silhouette).save(masks / "mask.png")
    params = truth | lens | {"lon": lon + 5e-5, "alt": alt - 3, "heading": 32.0, "accuracy_m": 8, "accuracy_deg": 3}
    pd.DataFrame([{"name": "mask.png", **params}]).to_csv(masks / "cameras.csv", index=False)
    return Flight(region, files.buildings, masks / "mask.png", truth, params)


@pytest.fixture
def alone(workspace, tmp_path):
    """A workspace apart, for a test that would run other tests' jobs, or leave its own."""
    with Workspace(tmp_path / "home") as opened:
        yield opened
