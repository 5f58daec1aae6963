"""The stage `instances`, and how a refresh reaches queries."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.jobs.localize.street.conftest import SETTINGS
from tests.jobs.localize.street.queries import centers, snapshot, written
from urbanloc.demo.files import write_survey
from urbanloc.jobs.localize import street_map
from urbanloc.jobs.stages import instances
from urbanloc.vision.models import weights
from urbanloc.vision.street.labels import FIRST_CLUSTER


def test_points_get_the_ids_of_the_city_model(mapped):
    found = mapped.layer("instances")
    found = found[(found.source == "model") & (found.points > 50)]
    footprints = mapped.layer("buildings").set_index("id").to_crs(found.estimate_utm_crs())
    assert found.building_id.nunique() >= 8
    gaps = footprints.geometry[found.building_id].distance(found.to_crs(footprints.crs).geometry, align=False)
    assert gaps.max() < 5  # As far as GPS leaves the map from the model.


def test_a_street_that_is_built_twice_is_refused_once_its_twin_is_mapped(
    region, town, shots, tmp_path, in_process, monkeypatch
):
    """There is no city model here, so the buildings are clusters."""
    photos = write_survey(tmp_path / "first", town, shots[:7]).photos
    region.ingest_photos(photos)
    region.configure(**SETTINGS | {"tile_m": 64})
    first = region.build("street").stages[-1].built
    folder = written(tmp_path, town, query := snapshot(town))
    (row,) = region.localize(folder).itertuples()
    assert row.status == "localized", row.reason
    listed = region.layer("instances")
    assert set(listed.source) == {"cluster"}
    assert FIRST_CLUSTER < int(row.buildings.split()[0]) in set(listed.building_id)

    twins = write_survey(
        tmp_path / "twin", town, [replace(shot, name=f"twin/{shot.name}") for shot in shots[:7]]
    ).photos
    table = pd.read_csv(twins / "cameras.csv")
    table.assign(lon=table.lon + 0.005, sequence="twin").to_csv(twins / "cameras.csv", index=False)
    region.ingest_photos(twins)
    compute, meanwhile = instances.compute, []

    def watched(task):
        meanwhile.append(region.localize(folder).status[0])
        return compute(task)

    monkeypatch.setattr(instances, "compute", watched)
    stages = {stage.stage: stage for stage in region.build("street").stages}
    assert set(meanwhile) == {"localized"}
    assert (stages["patches"].built, stages["instances"].up_to_date) == (7, first)
    assert "two places" in region.localize(folder).reason[0]

    monkeypatch.setattr(street_map, "MAX_TILES", first)  # As in a large city, the index must find both.
    assert "two places" in region.localize(folder).reason[0]

    lon, lat, _ = town.geographic(query.center)[0]
    for east, within in ((0, 30), (0.005, 30), (-0.01, 600)):  # The fix is true, spoofed to the twin, and vague.
        assert "two places" in region.localize(folder, near=(lon + east, lat), within=within).reason[0]


def test_a_map_answers_without_xfeat_and_takes_it_up_when_the_weights_arrive(
    region, town, shots, tmp_path, in_process, monkeypatch, caplog
):
    def xfeat_points():
        tiles = region.layer("tiles").query("stage == 'instances'")
        return sum(summary.get("xfeat_points", 0) for summary in tiles.summary)

    def is_localized():
        row = region.localize(folder)
        return np.linalg.norm(centers(row, town) - query.center) < 2.5 * row.sigma_m[0]

    def without_weights(patch):
        patch.delenv("URBANLOC_MODELS", raising=False)
        patch.setenv("TORCH_HOME", str(tmp_path))
        patch.setattr(weights, "_failures", {})

    folder = written(tmp_path, town, query := snapshot(town))
    region.ingest_photos(write_survey(tmp_path, town, shots[:7]).photos)
    region.configure(**SETTINGS | {"tile_m": 64})
    with monkeypatch.context() as patch:
        without_weights(patch)
        assert region.build("street").complete
        assert is_localized() and not xfeat_points()
    assert caplog.text.count("without XFeat") == 1
    if not weights.has_xfeat():
        pytest.skip("XFeat's weights are not on this machine")
    assert [stage.stage for stage in region.build("street").stages if stage.built] == ["instances"]
    assert is_localized() and xfeat_points() > 500
    without_weights(monkeypatch)
    assert is_localized()
