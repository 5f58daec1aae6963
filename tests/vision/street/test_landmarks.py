import numpy as np
import pytest

from urbanloc.storage.blobs import pack, unpack
from urbanloc.vision.features import DESCRIPTOR_LENGTH, quantized
from urbanloc.vision.street.landmarks import XFEAT_COLUMNS, Landmarks, Points
from urbanloc.vision.street.vectors import unit


@pytest.mark.parametrize("xfeat_share", [0, 0.5])
def test_stored_landmarks_are_small_and_keep_what_matching_needs(xfeat_share):
    random, count, origin = np.random.default_rng(0), 2000, np.array([5e5, 6e6, 100])
    is_xfeat, descriptors = random.random(count) < xfeat_share, random.normal(size=(count, 128))
    descriptors[is_xfeat, XFEAT_COLUMNS:] = 0
    xyz, roots = origin + random.uniform(-500, 500, (count, 3)), np.float16(random.random((count, 3, 3)))
    points = Points(xyz, roots, quantized(unit(descriptors)), np.arange(count) // 100, is_xfeat)
    seen_in, seen_point = np.nonzero(random.random((5, count)) < 0.5)
    landmarks = Landmarks(
        points, origin + np.eye(5, 3), np.ones(5), seen_in, seen_point, np.zeros((5, 3, 3)), np.zeros((5, 15))
    )
    blob = pack(landmarks.to_arrays(), compress=True)
    read = Landmarks.from_arrays(unpack(blob))
    assert len(blob) < 100 * count
    assert np.abs(read.points.xyz - xyz).max() < 1e-4
    assert (read.points.descriptors.astype(int) * points.descriptors).sum(axis=1).mean() > 0.99 * DESCRIPTOR_LENGTH**2
    for reference in range(5):
        assert np.array_equal(read.seen_from(np.array([reference])), seen_point[seen_in == reference])
