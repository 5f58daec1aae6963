import hashlib
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from urbanloc.errors import ModelError
from urbanloc.jobs.settings import RegionSettings
from urbanloc.jobs.stages.pipeline import STAGES
from urbanloc.vision.models import weights
from urbanloc.vision.models.backbone import backbone
from urbanloc.vision.models.learned import aliked
from urbanloc.vision.models.weights import ALIKED, DINOV2, Weights, detector_weights

LEARNED = RegionSettings(features="aliked", matcher="lightglue")


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.setenv("URBANLOC_MODELS", str(tmp_path))
    return tmp_path


def naming_weights(settings):
    """Two stages are left out. Their models are newer than the first release, so their weights are always named."""
    return {stage.name for stage in STAGES if "weights" in stage.constants(settings)} - {"instances", "verify"}


def test_the_first_releases_weights_leave_its_fingerprints_as_they_were():
    assert not naming_weights(RegionSettings()) and not naming_weights(LEARNED)


@pytest.mark.parametrize(
    ("file", "stages"),
    [
        ("aliked-n16rot.pth", {"features"}),
        ("aliked_lightglue.pth", {"match"}),
        ("google/owlvit-base-patch32/model.safetensors", {"detect", "blur"}),
        ("dinov2-small/model.safetensors", {"learn", "redetect", "patches", "references", "segmenter"}),
    ],
)
def test_other_weights_change_only_the_stages_that_load_them(models, file, stages):
    (models / file).parent.mkdir(parents=True, exist_ok=True)
    (models / file).write_bytes(b"other")
    assert naming_weights(LEARNED) == stages
    assert not naming_weights(RegionSettings()) & {"features", "match"}
    for stage in (stage for stage in STAGES if stage.name in stages):
        stage.check_weights(LEARNED, hashlib.sha256(b"other").hexdigest())
        with pytest.raises(ModelError, match="A worker has other weights"):
            stage.check_weights(LEARNED, None)


def test_a_copy_of_the_published_weights_is_loaded_and_changes_nothing(models, data):
    shutil.copy(data / "weights" / ALIKED.name, models)
    assert ALIKED.file() == models / ALIKED.name and not naming_weights(LEARNED)
    pixels, descriptors = aliked("")(np.random.default_rng(0).integers(0, 255, (96, 96, 3), np.uint8), 20)
    assert len(pixels) and descriptors.shape == (len(pixels), 128)


def test_a_loaded_model_follows_its_weights(models):
    image, shown = np.random.default_rng(0).integers(0, 255, (28, 28, 3), np.uint8), np.ones((2, 2), bool)
    before, tensors = backbone().features(image, shown), load_file(DINOV2.file())
    assert backbone().model is backbone().model
    tensors["embeddings.position_embeddings"] *= 2
    (models / "dinov2-small").mkdir()
    save_file(tensors, models / "dinov2-small/model.safetensors")
    assert not np.allclose(backbone().features(image, shown), before)


def test_a_download_that_is_not_the_pinned_one_is_refused():
    with pytest.raises(ModelError, match="does not have the published SHA-256"):
        replace(DINOV2, sha256="0" * 64).file()


def test_a_folder_of_models_that_is_missing_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("URBANLOC_MODELS", str(tmp_path / "absent"))
    with pytest.raises(ModelError, match="absent, which is not a folder"):
        DINOV2.identity()


def test_a_file_is_hashed_once(tmp_path, monkeypatch):
    (tmp_path / "mine.pth").write_bytes(b"mine")
    Weights(str(tmp_path / "mine.pth")).identity()
    weights._remembered_sha256.cache_clear()
    monkeypatch.delattr(hashlib, "file_digest")
    assert Weights(str(tmp_path / "mine.pth")).identity() == hashlib.sha256(b"mine").hexdigest()


def test_a_model_named_on_the_hub_is_known_by_its_cached_commit(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("The Hub was asked."))
    repository = tmp_path / "models--some--detector"
    (repository / "refs").mkdir(parents=True)
    for commit in ("a" * 40, "b" * 40):
        (repository / "snapshots" / commit).mkdir(parents=True)
        (repository / "snapshots" / commit / "config.json").write_text("{}")
        (repository / "refs/main").write_text(commit)
        assert detector_weights("some/detector").identity() == commit
    assert detector_weights("some/detector@" + "a" * 40).identity() == "a" * 40
    assert detector_weights("some/detector").at("a" * 40).identity() == "a" * 40


def test_planning_loads_no_model_library_and_vision_needs_few(tmp_path):
    script = (
        "import json, sys\n"
        "from urbanloc.jobs.settings import RegionSettings\n"
        "from urbanloc.jobs.stages.pipeline import STAGES\n"
        "[stage.constants(RegionSettings(detector=sys.argv[1])) for stage in STAGES]\n"
        "print(json.dumps(list(sys.modules)))\n"
        "sys.modules.update(torchvision=None, timm=None)\n"
        "import urbanloc.vision.detection.models, urbanloc.vision.models.learned"
    )
    (tmp_path / "config.json").write_text("{}")
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert not {"torch", "transformers", "kornia"} & set(json.loads(done.stdout))
