import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from urbanloc.ingest.classes import CLASSES
from urbanloc.jobs.settings import RegionSettings
from urbanloc.jobs.stages import detect, pipeline
from urbanloc.vision.camera import Camera
from urbanloc.vision.detection import panorama
from urbanloc.vision.detection.found import Found, distinct, in_mask
from urbanloc.vision.models import hosting

LABELS = {0: "sky", 1: "Street Light", 2: "stop sign", 3: "street sign"}


@pytest.fixture
def photos(tmp_path, region, in_process, monkeypatch):
    """Three located photos in a region whose build is `detect` alone."""
    monkeypatch.setitem(pipeline.PRODUCTS, "objects", ("detect",))
    monkeypatch.setattr(pipeline, "STAGES", [replace(stage, after=()) for stage in pipeline.STAGES])
    folder, generator = tmp_path / "photos", np.random.default_rng(0)
    folder.mkdir()
    for name in "abc":
        Image.fromarray(generator.integers(0, 255, (6, 8, 3), np.uint8)).resize((128, 96)).save(folder / f"{name}.png")
    rows = (f"{name}.png,11.5,{48 + step * 1e-5}" for step, name in enumerate("abc"))
    (folder / "cameras.csv").write_text("\n".join(["name,lon,lat", *rows]))
    region.ingest_photos(folder)
    return folder


def tiny_model(kind, folder):
    """Real architectures with random weights: enough to show that each kind is loaded, run and decoded."""
    import torch
    import transformers as t

    torch.manual_seed(0)
    backbone = t.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[1, 2, 3, 4])
    layers = {"encoder_layers": 1, "decoder_layers": 2, "num_queries": 6, "backbone_config": backbone}
    size = {"size": {"shortest_edge": 96, "longest_edge": 160}}
    if kind == "boxes":
        config = t.DetrConfig(d_model=32, encoder_ffn_dim=8, decoder_ffn_dim=8, id2label=LABELS, **layers)
        model, processor = t.DetrForObjectDetection(config), t.DetrImageProcessor(**size)
        bias = model.class_labels_classifier.bias
    elif kind == "instances":
        sizes = dict.fromkeys(("feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward"), 32)
        config = t.Mask2FormerConfig(id2label=LABELS, **sizes, **layers | {"num_queries": 1})
        model, processor = t.Mask2FormerForUniversalSegmentation(config), t.Mask2FormerImageProcessor(**size)
        bias = model.class_predictor.bias
        model.model.pixel_level_module.decoder.mask_projection.weight.data *= 1000
    elif kind == "semantic":
        config = t.SegformerConfig(depths=[1] * 4, id2label=LABELS)
        model, processor = t.SegformerForSemanticSegmentation(config), t.SegformerImageProcessor(size=96)
        bias = model.decode_head.classifier.bias
    else:
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "street", "light", "traffic", "sign"]
        tokenizer = t.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
        text = t.BertConfig(vocab_size=16, hidden_size=16, num_hidden_layers=1, num_attention_heads=1)
        config = t.GroundingDinoConfig(text_config=text, d_model=32, **layers)
        model, bias = t.GroundingDinoForObjectDetection(config), torch.zeros(2)
        processor = t.GroundingDinoProcessor(t.GroundingDinoImageProcessor(**size), tokenizer)
    bias.data[1] = 50
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def stored(region, stores):
    statement = "select name, class as kind, box, outline from current_detection join image on image.id = image_id"
    return stores.db.connection.execute(f"{statement} where region_id = %s", [region._record.id]).fetchall()


@pytest.mark.parametrize("kind", ["boxes", "instances", "semantic"])
def test_each_kind_of_model_runs_from_a_folder(region, photos, stores, tmp_path, kind):
    region.configure(detector=tiny_model(kind, tmp_path / "model"))
    report = region.build("objects")
    rows = stored(region, stores)
    assert report.complete and {(row[0], row[1]) for row in rows} == {(f"{n}.png", "street_light") for n in "abc"}
    assert all(min(row.box) >= 0 and max(row.box) <= 1 for row in rows)
    assert any(row.outline for row in rows) == (kind != "boxes")
    (told,) = (finding.message for finding in report.findings)
    assert "cannot see: traffic_sign (except stop sign), traffic_light, pole," in told and "detector=" in told
    assert not region.build("objects").stages[0].stale


def test_new_weights_in_the_detectors_folder_are_run(region, photos, stores, tmp_path):
    region.configure(detector=tiny_model("boxes", tmp_path / "model"))
    region.build("objects")
    assert not any(row.outline for row in stored(region, stores))
    tiny_model("semantic", tmp_path / "model")
    assert region.plan("objects").stages[0].stale == {"weights changed": 3}
    assert region.build("objects").stages[0].built == 3
    assert all(row.outline for row in stored(region, stores))


def test_grounding_dino_answers_with_whole_prompts(tmp_path):
    detector = detect.load_detector(tiny_model("phrases", tmp_path), ("street_light", "traffic_sign"))
    detector.labels |= set(detector._names.values())
    (found,) = detector.detect([np.zeros((96, 128, 3), np.uint8)], min_score=0)
    assert found and {each.label for each in found} <= detector.labels


def label(region, path, category):
    """Lists a.png, with one box, and b.png, with none."""
    coco = {
        "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "b.png"}],
        "categories": [{"id": 1, "name": category}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 20]}],
    }
    path.write_text(json.dumps(coco))
    region.ingest_detections(path)


@pytest.mark.parametrize("built_first", [True, False])
def test_a_label_file_speaks_only_for_its_own_categories(region, photos, stores, tmp_path, built_first):
    def found():
        return {(row.name, row.kind) for row in stored(region, stores)}

    lamps = {(f"{name}.png", "street_light") for name in "abc"}
    region.configure(detector=tiny_model("boxes", tmp_path / "model"), detect_classes="street_light,bench,pole")
    if built_first:
        region.build("objects")
    label(region, tmp_path / "benches.json", "bench")
    assert region.build("objects").stages[0].to_run == (2 if built_first else 3)
    assert found() == lamps | {("a.png", "bench")}

    label(region, tmp_path / "lamps.json", "lamp")
    region.build("objects")
    assert found() == lamps - {("b.png", "street_light")} | {("a.png", "bench")}
    assert sum(row.name == "a.png" for row in stored(region, stores)) == 2

    label(region, tmp_path / "poles.json", "pole")
    assert region.plan("objects").stages[0].stale == {"no longer needed": 2}


def test_a_model_that_cannot_be_loaded_fails_once(region, photos, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    region.configure(detector=str(tmp_path))
    (failure,) = region.build("objects").failures
    assert "Cannot load the detector" in failure.cause and "detector=none" in failure.cause
    region.configure(detector="none")
    assert region.build("objects").complete


@pytest.mark.parametrize(("stages", "needed"), [("detect", {"cv2"}), ("align, coverage, objects", set())])
def test_stages_import_only_the_heavy_libraries_that_they_need(stages, needed):
    script = f"import sys; from urbanloc.jobs.stages import {stages}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"torch", "transformers", "kornia", "pycolmap", "cv2"} & set(loaded) == needed


def test_the_default_model_finds_a_bin_in_a_real_panorama(data):
    path = min((data / "street/panoramas").glob("*.jpg"))
    photo = detect.Photo(path.read_bytes(), Camera.from_colmap("EQUIRECTANGULAR", [], *Image.open(path).size))
    detector = detect.load_detector(RegionSettings().detector, CLASSES)
    found, damaged = detect.detect(detector, [photo, photo._replace(data=b"no pixels")], 0.1, 1)
    hosting.unload()
    assert found[0].label == "trash can" and found[0].box == pytest.approx([0.005, 0.635, 0.078, 0.78], abs=0.015)
    assert len(detector.labels) == len(CLASSES) and isinstance(damaged, Exception)


@pytest.mark.parametrize(
    ("params", "width", "columns", "expected"),
    [
        ([], 1000, np.r_[300:330], (0.30, 0.33)),
        ([], 1000, np.r_[612:638], (0.612, 0.638)),
        ([], 1000, np.r_[980:1000, 0:10], (0.98, 1.01)),
        ([1000, 500, 400, 0], 500, np.r_[100:130], (0.20, 0.26)),
    ],
    ids=["plain", "between views", "on the seam", "partial"],
)
def test_a_panoramas_views_give_each_thing_once_and_in_its_place(params, width, columns, expected):
    camera, pixels = Camera.from_colmap("EQUIRECTANGULAR", params, width, 500), np.zeros((500, width, 3), np.uint8)
    pixels[200:230, columns] = 255
    views = panorama.cut(pixels, camera, 400).items()
    parts = [panorama.restore(in_mask(view[..., 0] > 127, "sign", 1), camera, yaw) for yaw, view in views]
    (found,) = distinct([each for part in parts for each in part])
    assert found.box == pytest.approx([expected[0], 0.4, expected[1], 0.46], abs=0.008)


def test_two_signs_on_a_pole_stay_two():
    boxes = [
        ("sign", 0.9, [0.1, 0.1, 0.2, 0.2]),
        ("sign", 0.8, [0.1, 0.2, 0.2, 0.3]),
        ("pole", 0.7, [0.14, 0.1, 0.16, 0.8]),
    ]
    found = [Found(label, score, np.array(box)) for label, score, box in boxes]
    assert [each.score for each in distinct([*found, Found("sign", 0.5, np.array([0.1, 0.1, 0.2, 0.3]))])] == [
        0.9,
        0.8,
        0.7,
    ]
