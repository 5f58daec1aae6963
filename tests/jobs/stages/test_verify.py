"""The stages `detect`, `verify` and `objects` together, with the default models."""

import shutil

from urbanloc.demo.drives import straight_street
from urbanloc.demo.files import write_survey
from urbanloc.demo.town import Town
from urbanloc.jobs.stages import verify


def built(report):
    return {stage.stage: stage.built + stage.kept for stage in report.stages}


def test_real_photos_give_a_lamp_and_a_cover_with_no_labels(region, data, tmp_path, in_process, stores, monkeypatch):
    for number in range(8, 13):
        shutil.copy(data / f"street/lund/{number:02}.jpg", tmp_path)
    region.ingest_photos(tmp_path)
    assert region.build("objects").complete
    objects = region.layer("objects")
    lamp, cover = (objects[objects["class"] == name].nlargest(1, "confidence") for name in ("street_light", "manhole"))
    assert 2.5 < lamp.above_ground_m.item() < 5 and 0.4 < cover.width_m.item() < 1.1
    assert not any(built(region.build("objects")).values())

    stores.db.connection.execute(
        "update unit set built_from = null where stage = 'verify' and region_id = %s", [region._record.id]
    )
    with monkeypatch.context() as patch:
        patch.delattr(verify, "load_verifier")  # The looks of the last result are enough.
        (again,) = (stage for stage in region.build("objects").stages if stage.stage == "verify")
    assert again.kept and not again.built + again.failed

    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    region.configure(verifier=str(tmp_path))
    report = region.build("objects")
    assert "verifier=none" in report.failures[0].cause and len(region.layer("objects")) == len(objects)
    region.configure(verifier="none")
    assert built(report := region.build("objects"))["detect"] == 0 and report.complete
    assert len(region.layer("objects")) < len(objects)


def test_a_photo_that_adds_no_view_is_not_searched(region, tmp_path, in_process):
    town = Town(21, 1)
    region.ingest_photos(write_survey(tmp_path, town, straight_street(town, frames=10, step_m=0.8)).photos)
    region.configure(max_image_px=400)
    region.build("poses")

    def searched(spacing_m):
        region.configure(detect_spacing_m=spacing_m)
        return next(stage.to_run for stage in region.plan("objects").stages if stage.stage == "detect")

    assert searched(0) == 10 and 3 <= searched(2) <= 7
