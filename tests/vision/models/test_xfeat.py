import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import cv2
import numpy as np
import pytest
import torch

from urbanloc.vision.models import weights
from urbanloc.vision.models.xfeat import MatchOptions, lighterglue, xfeat


@pytest.fixture(scope="module")
def views(data):
    """Two crops of one photo, the second 40 px to the right and 16 px down, and a blank one."""
    photo = cv2.imread(str(min((data / "street/lund").rglob("*.jpg"))))
    photo = cv2.resize(photo, (400, 300), interpolation=cv2.INTER_AREA)
    return xfeat()([photo[:256, :320], photo[16:272, 40:360], np.zeros((64, 96, 3), np.uint8)], 300)


@pytest.mark.parametrize("layers", [3, 6])
def test_matches_find_a_shift(views, layers):
    (matches,) = lighterglue()([views[:2]], MatchOptions(layers=layers))
    shifts = views[0].pixels[matches.indices[:, 0]] - views[1].pixels[matches.indices[:, 1]]
    assert len(shifts) > 120 and np.mean(np.abs(shifts - (40, 16)).max(axis=1) < 3) > 0.9


def test_a_batch_gives_each_pair_what_kornia_gives_it_alone(views):
    first, second, blank = views
    pairs = [(first, second), (second[:100], first[:220]), (first, blank[:0])]
    found = lighterglue()(pairs)
    assert not len(found[2].indices) and not len(lighterglue()([(blank[:0], blank[:0])])[0].indices)
    for pair, matches in zip(pairs[:2], found, strict=False):
        arrays = [{"keypoints": each.pixels, "descriptors": each.descriptors, "image_size": each.size} for each in pair]
        inputs = [{name: torch.tensor(array[None]) for name, array in each.items()} for each in arrays]
        expected = lighterglue()._model.cpu()({"image0": inputs[0], "image1": inputs[1]})["matches"][0].tolist()
        assert len({*map(tuple, expected)} ^ {*map(tuple, matches.indices.tolist())}) <= 2 < len(expected)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder that a server on loopback publishes in place of the weights' own site."""
    (folder := tmp_path / "site").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    for name in ("XFEAT", "LIGHTERGLUE"):
        url = f"http://127.0.0.1:{server.server_port}/{name}"
        pinned = replace(getattr(weights, name), url=url, sha256=hashlib.sha256(b"weights").hexdigest())
        monkeypatch.setattr(weights, name, pinned)
    monkeypatch.setattr(weights, "_failures", {})
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("URBANLOC_MODELS", raising=False)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    yield folder
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(("served", "cause"), [(None, "404"), (b"a proxy's page", "published SHA-256")])
def test_a_failed_download_is_told_once_and_tried_again_later(site, monkeypatch, caplog, served, cause):
    if served:
        (site / "XFEAT").write_bytes(served)
    assert not weights.has_xfeat()
    for name in ("XFEAT", "LIGHTERGLUE"):
        (site / name).write_bytes(b"weights")
    assert not weights.has_xfeat()
    monkeypatch.setattr(weights, "RETRY_S", 0)
    assert weights.has_xfeat() and weights.LIGHTERGLUE.file().read_bytes() == b"weights"
    (warning,) = (record.message for record in caplog.records if record.levelname == "WARNING")
    assert cause in warning and "URBANLOC_MODELS" in warning


def test_nothing_is_downloaded_offline(site, monkeypatch, caplog):
    for name in ("XFEAT", "LIGHTERGLUE"):
        (site / name).write_bytes(b"weights")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert not weights.has_xfeat() and "HF_HUB_OFFLINE is set" in caplog.text
