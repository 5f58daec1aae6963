import cv2
import numpy as np
import pytest

from urbanloc.demo.caster import render
from urbanloc.demo.drives import straight_street
from urbanloc.demo.town import Town
from urbanloc.jobs.stages.feature_io import pack_features, unpack_features
from urbanloc.storage.blobs import pack
from urbanloc.vision.features import DESCRIPTOR_LENGTH, extract
from urbanloc.vision.sift import sift


@pytest.fixture(scope="module")
def rgb():
    town = Town(13, 1)
    (shot,) = straight_street(town, frames=1)
    return render(town, shot.rig.camera, shot.rotation, shot.center).rgb


def test_keypoints_and_descriptors_are_those_of_opencv(rgb):
    detector = cv2.SIFT.create(nfeatures=1000, contrastThreshold=0.02, enable_precise_upscale=True)
    keypoints, theirs = detector.detectAndCompute(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), None)
    pixels, ours = sift(rgb, 1000)
    cosines = ours @ np.sqrt(theirs / theirs.sum(axis=1, keepdims=True)).T
    distances = np.linalg.norm(pixels - 0.5 - cv2.KeyPoint.convert(keypoints)[cosines.argmax(axis=1)], axis=1)
    assert len(pixels) == 1000
    assert np.mean(distances < 0.05) > 0.85
    assert np.median(cosines.max(axis=1)) > 0.99


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (200, 300)])
def test_a_blank_or_tiny_photo_is_stored_with_no_keypoints(shape):
    features = extract(np.zeros((*shape, 3), np.uint8), sift, 100)
    assert unpack_features(pack_features(features)).descriptors.shape == (0, 128)


def test_stored_features_take_under_half_the_bytes_and_those_of_version_1_still_open(rgb):
    features = extract(rgb, sift, 2048)
    plain, small = pack(vars(features)), pack_features(features)
    stored = unpack_features(small)
    assert len(small) < 0.42 * len(plain)
    assert np.abs((stored.positions - features.positions) * features.size).max() < 0.01
    assert np.linalg.norm(stored.descriptors - features.descriptors, axis=1).max() < 0.11 * DESCRIPTOR_LENGTH
    assert np.array_equal(unpack_features(plain).descriptors, features.descriptors)
