"""A stage whose output changes must get a new version, or users' maps keep the old output.

A tiny town is built, and each stage's output is summarized and compared with `versions.json`. To record it again:

    URBANLOC_RECORD=1 pytest tests/jobs/stages/test_versions.py
"""

import json
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image
from psycopg.rows import dict_row
from safetensors.numpy import load

from tests.jobs.stages.test_learn import drawing
from urbanloc.demo.drives import straight_street
from urbanloc.demo.files import write_survey
from urbanloc.demo.geodata import HEIGHTS, write_geodata
from urbanloc.demo.town import Town
from urbanloc.jobs.stages.pipeline import PRODUCTS, STAGES
from urbanloc.storage.blobs import unpack
from urbanloc.vision.models import hosting

RECORD = Path(__file__).with_name("versions.json")
SETTINGS = {"max_image_px": 400, "min_score": 0.02, "segmenter_views": 16}
TOLERANCES = defaultdict(lambda: 0.01, inputs=0.001, features=0.003, patches=0.003, segmenter=0.05)
"""The share by which a figure may differ. Stages that sample or train amplify the rounding of another CPU."""
IDS = ("id", "ids", "digest", "keys", "ends", "detections", "recipe", "summary.features", "word")
AFTER = {"inputs": ()} | {stage.name: ("inputs", *stage.after) for stage in STAGES}
"""The generated files count as a first stage, so that a change to the generator blames no other."""


def figures(values):
    """How many numbers there are, their mean size, their spread, and the mean step from one to the next."""
    values = np.concatenate([np.ravel(each) for each in values]).astype(float)
    values = values[np.isfinite(values)]
    values -= np.where(np.abs(values) > 1e5, values.round(-3), 0)  # Map coordinates count from the nearest kilometre.
    stats = [np.abs(values).mean(), values.std(), np.abs(np.diff(values)).mean()] if len(values) > 1 else values
    return [len(values), *(float(f"{each:.5g}") for each in stats)]


def numbers_in(name, value):
    if name == "covered.geom":
        shape = shapely.from_wkb(value)
        return [("area", shape.area * 1e10), ("perimeter", shape.length * 1e5)]  # From degrees to about metres.
    value = np.asarray(value)
    if name.endswith(IDS) or value.dtype.kind not in "biuf":
        return []
    if name in ("centers", "points") and value.ndim == 2:
        return [(f"{name}.{axis}", column) for axis, column in zip("xyz", value.T, strict=True)]
    return [(name, value)]


def outputs(stores, region):
    """Every array in a blob and every number in a row, by stage and name. Ids and hashes are left out."""
    found = defaultdict(lambda: defaultdict(list))
    cursor = stores.db.connection.cursor(row_factory=dict_row)
    tables = cursor.execute(
        "select conrelid::regclass::text as name from pg_constraint where confrelid = 'result'::regclass "
        "and conrelid <> 'unit'::regclass"
    ).fetchall()
    results = "select stage, result.* from unit join result on result.id = result_id where region_id = %s"
    for result in cursor.execute(f"{results} order by image_id, key", [region._record.id]).fetchall():
        named = [(f"summary.{name}", value) for name, value in result["summary"].items()]
        if blob := result["blob"] and stores.blobs.get(result["blob"]):
            arrays = (load if result["stage"] == "segmenter" else unpack)(blob)
            named += [(name.rpartition(".")[2], array) for name, array in sorted(arrays.items())]
        for table in (each["name"] for each in tables):
            rows = cursor.execute(f"select * from {table} where result_id = %s order by ctid", [result["id"]])
            for row in rows.fetchall():
                named += [(f"{table}.{name}", value) for name, value in row.items()]
        for name, value in named:
            for key, numbers in numbers_in(name, value):
                found[result["stage"]][key].append(numbers)
    return found


def differences(name, before, now):
    def is_close(old, new):
        # A spread or a step of about zero is judged against the size of the numbers.
        margins = [old[0], *(max(abs(each), 1e-3) for each in old[1:])]
        return len(old) == len(new) and np.all(np.abs(np.subtract(old, new)) <= TOLERANCES[name] * np.array(margins))

    keys = sorted(before.keys() | now.keys())
    return {
        key: (before.get(key), now.get(key))
        for key in keys
        if key not in before or key not in now or not is_close(before[key], now[key])
    }


def judge(recorded, today):
    """The stages whose record is out of date, and those of them that changed by themselves with no new version."""
    outdated, blamed, disturbed = [], {}, set()
    for name, now in today.items():
        before = recorded.get(name, {"version": 0, "output": {}})
        changes = differences(name, before["output"], now["output"])
        has_new_inputs = not disturbed.isdisjoint(AFTER[name])
        if changes or now["version"] != before["version"]:
            outdated.append(name)
            if now["version"] <= before["version"] and name != "inputs" and not has_new_inputs:
                blamed[name] = changes
        if has_new_inputs or name in outdated:
            disturbed.add(name)
    return outdated, blamed


@pytest.fixture
def today(region, stores, viewer, tmp_path, in_process, monkeypatch, request):
    # Reduced precision depends on the processor, so the record is of float32 on a CPU.
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: "DEFAULT")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    hosting.unload()
    request.addfinalizer(hosting.unload)
    town = Town(21, 1)
    files = write_survey(tmp_path, town, straight_street(town, frames=10, step_m=2.5))
    write_geodata(files, town)
    coco = json.loads(files.detections.read_text())
    unlabelled = coco["images"].pop()["id"]  # This photo is left to the stage `detect`.
    coco["annotations"] = [each for each in coco["annotations"] if each["image_id"] != unlabelled]
    files.detections.write_text(json.dumps(coco))
    region.ingest_photos(files.photos)
    region.ingest_detections(files.detections)
    drawing("warning").save(tmp_path / "101.png")
    region.ingest_signs(tmp_path / "101.png")
    region.ingest_ortho(files.ortho)
    region.ingest_dsm(files.dsm)
    region.ingest_buildings(files.buildings, heights=HEIGHTS)
    region.configure(**SETTINGS)
    report = region.build(tuple(PRODUCTS))
    assert report.complete and all(stage.built for stage in report.stages), report

    found = outputs(stores, region)
    found["inputs"] = {
        "photos": [np.asarray(Image.open(path)) for path in sorted(files.photos.rglob("*.jpg"))],
        "boxes": [each["bbox"] for each in coco["annotations"]],
    }
    versions = {"inputs": 0} | {stage.name: stage.version for stage in STAGES}
    return {
        name: {"version": version, "output": {key: figures(values) for key, values in sorted(found[name].items())}}
        for name, version in versions.items()
    }


def test_a_stage_whose_output_changes_has_a_new_version(today):
    recorded = json.loads(RECORD.read_text())
    outdated, blamed = judge(recorded, today)
    assert not blamed, f"Raise the version of {', '.join(blamed)} in pipeline.py. Recorded, and today: {blamed}"
    if os.environ.get("URBANLOC_RECORD"):
        # The other records stay, so that small changes add up until they are noticed.
        text = json.dumps({name: (today if name in outdated else recorded)[name] for name in today}, indent=1)
        RECORD.write_text(text.replace("\n    ", " ").replace("\n   ]", " ]") + "\n")
    else:
        assert not outdated, f"Record {', '.join(outdated)} again: URBANLOC_RECORD=1 pytest {__file__}"


def test_only_the_first_stage_that_changes_is_blamed():
    def record(changed=(), raised=()):
        return {name: {"version": 1 + (name in raised), "output": {"x": [9, 1 + (name in changed)]}} for name in AFTER}

    changed = ["match", "align", "references"]
    assert list(judge(record(), record(changed))[1]) == ["match", "references"]
    assert judge(record(), record(changed, raised=["match", "references"])) == (changed, {})
    assert not judge(record(), record(["inputs", *changed]))[1]
