"""`rollback`, and the view `builds`."""

import json

import pytest

from tests.ingest.rasters.samples import UTM, level, texture, write_raster
from tests.ingest.sources.make import content, ingest, write_coco, write_sources
from tests.jobs.refresh.street import SIGNS, state
from urbanloc.errors import NotFoundError

NOT_JOURNALED = {
    "build",
    "cell",
    "checkpoint",
    "input_change",
    "journal",
    "localization",
    "plan_change",
    "schedule",
    "stage_plan",
}
"""These are logs, or follow from other tables."""
KEPT_OR_REMADE = {
    "asset_shift",
    "asset_visibility",
    "addition",
    "decision",
    "deleted_photo",
    "example",
    "mount",
    "pairing",
    "review",
    "source",
    "stale_square",
    "street_position",
    "support",
    "verdict",
}


def test_every_table_of_a_region_is_journaled(stores):
    tables = stores.db.connection.execute(
        """
        with recursive child (oid) as (
            select 'region'::regclass::oid union select conrelid from pg_constraint join child on confrelid = child.oid
        )
        select relname from child join pg_class using (oid)
        where not exists (select from pg_trigger where tgrelid = child.oid and tgname = 'journal_delete')
        """
    )
    assert {name for (name,) in tables} == {"region"} | NOT_JOURNALED | KEPT_OR_REMADE


def test_it_returns_to_the_map_and_inputs_before_the_last_refresh_that_changed_them(workspace, town, street, cli):
    with pytest.raises(NotFoundError, match="no refresh to roll back"):
        town.rollback()
    states = [state(town)]
    for night in (lambda: street.drive(2, start=20, signs=range(12)), lambda: street.write_register(28, shifted=[2])):
        night()
        workspace.refresh(town.name)
        states.append(state(town))
    workspace.refresh(town.name)  # A night with nothing new.
    town.build()
    assert town.rollback().objects.removed == 0 and state(town) == states[1]
    assert json.loads(cli("rollback", town.name, "--json").stdout)["objects"]["removed"] == 4
    assert state(town) == states[0] and not any(stage.to_run for stage in town.plan().stages)
    changes = town.layer("object_changes")
    assert changes.change.tolist() == ["withdrawn"] * 4 and "rolled back" in changes.reason[0]

    builds = town.layer("builds").sort_values("id")
    assert builds.kind.tolist() == ["build", "refresh", "refresh", "refresh", "build", "rollback", "rollback"]
    assert builds.status.tolist() == ["published", *["rolled_back"] * 4, "published", "published"]
    assert builds.objects_added.tolist()[:3] == [SIGNS, 4, 0] and builds.inputs.iloc[2] == {"added": 2, "updated": 1}

    workspace.refresh(town.name)
    assert (
        state(town)["objects"] == states[2]["objects"]
        and len(town.layer("object_changes").query("change == 'withdrawn'")) == 0
    )


def test_reviews_and_sources_ingested_by_hand_are_kept(workspace, town, street, tmp_path):
    first, second, *_ = old = sorted(town.layer("objects").id)
    town.reject(first)
    street.drive(2, start=20, signs=range(12))
    street.write_register(27)
    workspace.refresh(town.name)
    found = max(town.layer("objects").id)
    town.relabel(second, "pole")
    town.confirm(found)
    street.write_register(30)
    town.ingest_assets(street.register)
    town.rollback()
    objects = town.layer("objects").set_index("id")
    assert sorted(objects.index) == [*old[1:], found] and objects["class"][second] == "pole"
    assert len(town.layer("reviews")) == 3 and town.layer("asset_matches").asset_id.count() == 30


def test_an_accepted_accident_is_undone_a_week_later(workspace, town, street, stores):
    before = state(town)
    (street.photos / "day1/cameras.csv").unlink()
    assert workspace.refresh(town.name).read.held
    workspace.refresh(town.name, accept=True)
    assert town.layer("objects").empty and len(town.layer("object_changes")) == SIGNS
    mine = "select id from unit where region_id = %(id)s"
    for statement in (
        "update checkpoint set created_at = created_at - interval '8 days' where region_id = %(id)s",
        f"update result set replaced_at = replaced_at - interval '8 days' where unit_id in ({mine})",
        "update loose_blob set since = since - interval '8 days' where prefix = %(prefix)s",
    ):
        stores.db.connection.execute(statement, vars(town._record))
    workspace.refresh(town.name, accept=True)
    town.rollback()
    assert state(town) == before and town.layer("object_changes").empty
    blobs = stores.db.connection.execute(f"select blob from result where unit_id in ({mine})", vars(town._record))
    assert all(stores.blobs.has(key) for (key,) in blobs if key)
    assert not any(stage.to_run for stage in town.plan().stages)


def test_every_kind_of_source_is_restored(new_region, tmp_path, in_process):
    region, root = new_region(crs=UTM), write_sources(tmp_path)
    ingest(region, root)
    before, sources = content(region), len(region.sources())
    write_raster(root / "ortho/tiled ü.tif", texture(44, 2200))
    write_raster(root / "dsm/new.tif", level(35))
    write_coco(root / "detections/2.json", "02.jpg")
    (root / "photos/cameras.csv").write_text("name,alt\ndrive #1/00.jpg,13.5\n")
    (root / "buildings/model.gml").write_text((root / "buildings/model.gml").read_text().replace("hall", "barn"))
    (root / "assets/lamps.csv").write_text((root / "assets/lamps.csv").read_text().replace("L1", "L2"))
    assert region.refresh().complete
    after = content(region)
    assert all(before[name] != after[name] for name in before)
    region.rollback()
    assert content(region) == before and len(region.sources()) == sources
    region.refresh()
    assert content(region) == after


def test_a_deleted_photo_is_gone_for_good(workspace, town, street, stores, service):
    def is_gone():
        stored = map(stores.blobs.get, stores.blobs.keys(town._record.prefix))
        return "day1/03.jpg" not in {*town.layer("cameras")["name"]} and not {*versions} & {*stored}

    file = street.photos / "day1/03.jpg"
    versions = [file.read_bytes() + edit for edit in (b"", b"\0", b"\0\0")]
    file.write_bytes(versions[1])
    assert workspace.refresh(town.name).read.counts["updated"] == 1
    assert town.delete_photo("day1/03.jpg") == "day1/03.jpg" and is_gone()
    town.rollback()
    assert is_gone()
    for version in versions:
        file.write_bytes(version)
        report = workspace.refresh(town.name)
        assert report.successful and report.read.complete and is_gone(), report
    assert len(town.layer("objects")) == SIGNS
    path = f"/regions/{town.name}/photos/{town.layer('cameras').id[0]}"
    assert [service.delete(path).status_code for _ in range(2)] == [204, 404]
