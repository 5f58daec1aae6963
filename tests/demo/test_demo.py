import json

import pytest
from PIL import Image

from tests.ingest.photos.make import street
from urbanloc.demo.run import run_demo


@pytest.fixture(scope="module")
def demo(workspace, tmp_path_factory):
    """Run where the user already has a region of that name."""
    mine = workspace.region("demo")
    mine.ingest_photos(street(tmp_path_factory.mktemp("mine"), 2))
    done = run_demo(workspace, seed=7, size=1)
    yield done
    done.region.remove()
    mine.remove()


def test_the_town_is_mapped_from_its_files(demo):
    assert demo.build.complete
    assert demo.cameras.posed == demo.cameras.total
    assert demo.cameras.fitted_rmse_m < 0.15
    assert demo.cameras.median_m < demo.gps_median_m
    assert demo.cameras.tilt_deg < 1
    assert demo.objects.precision >= 0.9
    assert demo.objects.recall >= 0.8
    assert demo.register.found >= 3
    with Image.open(demo.picture) as picture:
        assert len(picture.getcolors(10**7)) > 5000


def test_no_source_is_a_truth_file_and_the_users_region_is_untouched(workspace, demo):
    assert not [source for source in demo.region.sources() if "truth" in source["location"]]
    assert demo.region.name == "demo-2"
    assert [workspace.region("demo").describe()[fact] for fact in ("sources", "images", "built_at")] == [1, 2, None]


def test_a_second_run_finds_its_map_and_leaves_other_files_alone(demo, cli):
    ids = demo.region.layer("objects").id.tolist()
    (demo.folder / "notes.txt").write_text("mine")
    again = json.loads(cli("demo", "--seed", 7, "--size", 1, "--json").stdout)
    assert (again["region"], again["objects"]["hits"]) == ("demo-2", demo.objects.hits)
    assert demo.region.layer("objects").id.tolist() == ids
    assert (demo.folder / "notes.txt").read_text() == "mine"
